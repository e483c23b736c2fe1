"""Segmentation: masks and time beside OpenCV's subtractors, and memory on 1080p video."""

import tempfile
from functools import partial
from pathlib import Path

import cv2
import numpy as np

import mssr_stats as ms
from benchmarks.common import CLIPS, measure_mssr, show, timed

LABELLED = ("highway", "traffic", "fall", "HallAndMonitor")
PEERS = {"MOG2": cv2.createBackgroundSubtractorMOG2, "KNN": cv2.createBackgroundSubtractorKNN}
LONG_FRAMES = (289, 867)  # one full window, and three


def run_peer(create, frames):
    """Return the seconds and masks of a second pass, without shadows and specks."""
    cv2.setRNGSeed(0)
    model = create()
    for frame in frames:
        model.apply(frame)
    seconds, labels = timed(lambda: [model.apply(frame) for frame in frames])
    return seconds, np.stack([cv2.medianBlur(np.uint8(each == 255), 5) for each in labels])


def labelled_clips():
    ms.video.segment(ms.datasets.road_scene(8).frames)
    scores = {}
    for name in LABELLED:
        frames = ms.video.read(CLIPS / name / "input")
        truth = ms.video.read(CLIPS / name / "groundtruth")
        runs = {peer: run_peer(create, frames) for peer, create in PEERS.items()}
        runs["ours"] = timed(partial(ms.video.segment, frames))
        runs["ours with SBC"] = timed(partial(ms.video.segment, frames, criterion="SBC"))
        f = {who: ms.video.score_masks(masks, truth).F for who, (_, masks) in runs.items()}
        scores[name] = f
        show(f"F, {name}", _beside_peers(f), "at least 0.78", f["ours"] >= 0.78)
        ours, mog2 = (1e3 * runs[who][0] / len(frames) for who in ("ours", "MOG2"))
        figure = f"{ours / mog2:.0f} times ({ours:.1f} against {mog2:.2f} ms a frame)"
        show(f"Time over MOG2's, {name}", figure, "at most 50 times", ours <= 50 * mog2)
    mean = {who: np.mean([clip[who] for clip in scores.values()]) for who in f}
    show("Mean F", _beside_peers(mean), "at least 0.90", mean["ours"] >= 0.9)


def _beside_peers(f):
    others = ", ".join(f"{who} {score:.3f}" for who, score in f.items() if who != "ours")
    return f"{f['ours']:.3f} ({others})"


def long_video():
    street = cv2.resize(ms.datasets.picture("coffee"), (1920, 1080))

    def frames(count):
        for t in range(count):
            frame, left = street.copy(), 17 * t % 1700
            frame[500:700, left : left + 200] = (40, 90, 220)
            yield frame

    with tempfile.TemporaryDirectory() as folder:
        video = Path(folder, "long.mp4")
        ms.video.write_video(video, frames(max(LONG_FRAMES)))
        for count in LONG_FRAMES:
            seconds, peak = measure_mssr(
                "segment", video, "--stop", count, "--out", Path(folder, "masks.mp4")
            )
            figure = f"{peak:,.0f} MB ({1e3 * seconds / count:.0f} ms a frame)"
            show(f"`mssr segment`, {count:,} frames of 1080p", figure, "under 2 GB", peak < 2000)


def main():
    if not CLIPS.is_dir():
        raise SystemExit(f"There are no clips at {CLIPS}. Name their folder in MSSR_CLIPS.")
    labelled_clips()
    long_video()


if __name__ == "__main__":
    main()
