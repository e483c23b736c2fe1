"""Stabilisation against OpenCV, and the cost of reading and streaming video."""

import tempfile
from itertools import pairwise
from pathlib import Path

import av
import cv2
import numpy as np

import mssr_stats as ms
from benchmarks.common import measure_mssr, show, timed
from mssr_stats.frames.align.motion import motion_error


def chained_features(grey):
    """OpenCV's usual recipe: corners tracked from frame to frame, and a RANSAC similarity."""
    matrices = [np.eye(3)]
    for before, after in pairwise(grey):
        points = cv2.goodFeaturesToTrack(before, 200, 0.01, 8)
        moved, found, _ = cv2.calcOpticalFlowPyrLK(before, after, points, None)
        kept = found.ravel() == 1
        step = cv2.estimateAffinePartial2D(moved[kept], points[kept], ransacReprojThreshold=1)[0]
        matrices.append(matrices[-1] @ np.vstack([step, [0, 0, 1]]))
    return np.array(matrices)


def ecc_to_first(grey):
    matrices, warp = [], np.eye(2, 3, dtype=np.float32)
    for frame in grey:
        warp = cv2.findTransformECC(grey[0], frame, warp, cv2.MOTION_EUCLIDEAN)[1]
        matrices.append(np.linalg.inv(np.vstack([warp, [0, 0, 1]])))
    return np.array(matrices)


def accuracy():
    scene = ms.datasets.road_scene(300, (240, 320), overlay=True, colour=False, random_state=7)
    methods = {
        "ours": lambda grey: ms.video.camera_motion(grey, progress=False).matrices,
        "OpenCV, chained corners": chained_features,
        "OpenCV, ECC to frame 0": ecc_to_first,
    }
    ms.video.camera_motion(scene.frames[:2])
    for name, method in methods.items():
        seconds, matrices = timed(lambda method=method: method(scene.frames))
        error = motion_error(matrices, scene.matrices, (240, 320))
        ours = name == "ours"
        show(
            f"Motion error over 300 frames, {name}: largest; mean of the first and last 100",
            f"{error.max():.3f}; {error[:100].mean():.3f}, {error[200:].mean():.3f} px "
            f"({seconds / 0.3:.1f} ms a frame)",
            "under 0.1, not growing" if ours else "",
            bool(error.max() < 0.1 and error[200:].mean() < error[:100].mean() + 0.005)
            if ours
            else None,
        )
    pan = ms.datasets.road_scene(161, (240, 320), pan=6, colour=False, random_state=7)
    motion = ms.video.camera_motion(pan.frames, progress=False)
    error = motion_error(motion.matrices, pan.matrices, (240, 320))
    anchors = len(set(motion.anchors))
    show("Largest error in a pan of three frame widths", f"{error.max():.2f} px, {anchors} anchors")


def streaming(folder):
    picture = cv2.resize(ms.datasets.picture("coffee"), (1940, 1100))
    for count in (30, 120):
        path = folder / f"{count}.mp4"
        shifts = np.random.default_rng(0).integers(0, 20, (count, 2))
        ms.video.write_video(path, (picture[y : y + 1080, x : x + 1920] for x, y in shifts))
        seconds, peak = measure_mssr("stabilize", path, "--out", folder / "steady.mp4")
        show(f"mssr stabilize, {count} frames of 1080p", f"{seconds:.1f} s, {peak:.0f} MB")

    def plain():
        with av.open(str(path)) as container:
            return sum(1 for f in container.decode(video=0) if f.to_ndarray(format="rgb24").size)

    ours, _ = timed(lambda: sum(1 for _ in ms.video.open_clip(path)))
    theirs, _ = timed(plain)
    show(
        "Reading 1080p H.264, ours and plain PyAV", f"{count / ours:.0f}, {count / theirs:.0f} fps"
    )


def main():
    accuracy()
    with tempfile.TemporaryDirectory() as folder:
        streaming(Path(folder))


if __name__ == "__main__":
    main()
