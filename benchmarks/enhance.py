"""`enhance` against bicubic interpolation and one global motion, and its speed."""

import sys
import tempfile
from itertools import islice
from pathlib import Path
from time import process_time

import av
import cv2
import numpy as np

import mssr_stats as ms
from benchmarks.common import CLIPS, measure_mssr, show, timed

SCENES = (
    {"random_state": 11},
    {"random_state": 12, "crossing": True},
    {"random_state": 13, "growth": 0.01},
)
REAL_FRAMES = 101  # the whole of traffic, and the first third of highway
VIDEO_FRAMES = 37  # of those, enlarged as a video


def bicubic(frame):
    return cv2.resize(frame.astype(np.float32), None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC)


def gain(image, rival, truth, where=np.s_[...]):
    """Return the decibels by which an image beats a rival."""
    worse, better = (np.mean((x - truth)[where] ** 2) for x in (rival, image))
    return float(10 * np.log10(worse / better))


def show_gain(measure, values, least):
    text = f"{np.mean(values):.1f} dB (least {min(values):.1f})"
    show(measure, text, f"at least {least} dB", bool(np.mean(values) >= least))


def simulated():
    gains = []
    for options in SCENES:
        scene = ms.datasets.road_scene(**options)
        truth, inside = scene.truth(20), scene.truth_labels(20) > 0
        image = ms.video.enhance(scene.frames, 2, 20, progress=False).image
        plain = bicubic(scene.frames[20])
        single = ms.superres.reconstruct(
            scene.frames[12:29], 2, motion="rigid", reference=8, progress=False
        ).image
        pairs = ((plain, inside), (plain, np.s_[...]), (single, inside))
        gains.append([gain(image, rival, truth, where) for rival, where in pairs])
    names = (
        "objects, over bicubic",
        "whole frame, over bicubic",
        "objects, over one global motion",
    )
    for name, values in zip(names, np.transpose(gains), strict=True):
        show_gain(f"Simulated roads: {name}", values, 3)


def halved(name, blur):
    """Return a clip's frames, and those blurred, halved and rounded."""
    truths = ms.video.read(CLIPS / name / "input", stop=REAL_FRAMES)
    blurred = (cv2.GaussianBlur(truth.astype(np.float32), (0, 0), blur) for truth in truths)
    small = [cv2.resize(x, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA) for x in blurred]
    return truths, np.rint(small).astype(np.uint8)


def real(name):
    truths, frames = halved(name, 0.8)
    labels = ms.video.read(CLIPS / name / "groundtruth", stop=REAL_FRAMES)
    inside = labels.reshape(*truths.shape[:3], -1)[..., 0] == 255
    busy = np.flatnonzero(inside.sum(axis=(1, 2)) >= 200)
    stills = busy[len(busy) // 6 :: len(busy) // 3][:3]
    stream = ms.video.iter_enhance(frames, progress=False)
    results = {
        "video": ((f.number, f.image) for f in islice(stream, VIDEO_FRAMES)),
        "3 stills": ((t, ms.video.enhance(frames, 2, t, progress=False).image) for t in stills),
    }
    for kind, images in results.items():
        objects, whole = [], []
        for t, image in images:
            whole.append(gain(image, bicubic(frames[t]), truths[t]))
            if t in busy:
                objects.append(gain(image, bicubic(frames[t]), truths[t], inside[t]))
        show_gain(f"{name}, {kind}: labelled objects, over bicubic", objects, 1)
        worst = f"{min(whole):.1f} dB (mean {np.mean(whole):.1f})"
        show(f"{name}, {kind}: worst frame, over bicubic", worst, "at least 0", min(whole) >= 0)


def speed(frames):
    seconds, _ = timed(lambda: ms.video.enhance(frames, progress=False))
    show("One frame of 100, 320 x 240 colour", f"{seconds:.1f} s", "about 20 s", seconds < 22)
    stream = ms.video.iter_enhance(frames, progress=False)
    next(stream)
    seconds, _ = timed(lambda: [next(stream).number for _ in range(24)])
    stream.close()
    show("Each further frame of the video", f"{seconds / 24:.2f} s", "about 1 s", seconds < 26.4)


def write_ten_minutes(path, road):
    """Encode 4 s of 1080p at 4 Mbit/s with the road in it, and repeat its packets 150 times."""
    street = cv2.resize(ms.datasets.picture("rocket"), (1920, 1080))
    rng = np.random.default_rng(0)
    short = path.with_stem("short")
    with av.open(str(short), "w") as container:
        options = {"g": "50", "preset": "veryfast", "b": "4M"}
        stream = container.add_stream("libx264", 25, options, width=1920, height=1080)
        for frame in road:
            picture = cv2.add(street, rng.integers(0, 5, street.shape, np.uint8))
            picture[600:840, 800:1120] = frame
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, format="rgb24")))
        container.mux(stream.encode())
    with av.open(str(path), "w") as container:
        for repeat in range(150):
            with av.open(str(short)) as source:
                original = source.streams.video[0]
                if repeat == 0:
                    copy = container.add_stream_from_template(original)
                for packet in source.demux(original):
                    if packet.size:
                        shift = int(4 * repeat / original.time_base)
                        packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
                        packet.stream = copy
                        container.mux(packet)


def number_plate(folder, frames):
    path = folder / "long.mp4"
    write_ten_minutes(path, frames)
    part = ("--span", "03:08", "03:12", "--roi", 840, 680, 1080, 750)
    seconds, peak = measure_mssr("enhance", path, *part, "--out", folder / "plate")
    show(
        f"A plate from ten minutes of 1080p ({path.stat().st_size / 1e6:.0f} MB), with report",
        f"{seconds:.1f} s, {peak:.0f} MB",
        "under 30 s",
        seconds < 30,
    )


def real_clips():
    for name in ("highway", "traffic"):
        real(name)


def times():
    frames = ms.datasets.road_scene(100, (240, 320)).frames
    speed(frames)
    with tempfile.TemporaryDirectory() as folder:
        number_plate(Path(folder), frames)


def processor_times():
    """Time `enhance` with its standard deviations on one thread, on clean and compressed frames."""
    quiet = {"n_jobs": 1, "progress": False}
    assert ms.video.enhance(ms.datasets.road_scene(8, (64, 96)).frames, **quiet).sd is not None
    with tempfile.TemporaryDirectory() as folder:
        ms.video.write_video(path := Path(folder, "clip.mp4"), halved("highway", 0.01)[1][:33])
        for name, source in (
            ("33 compressed frames of highway, 160 x 120", path),
            ("100 simulated frames of 160 x 120", ms.datasets.road_scene(100, (120, 160)).frames),
        ):
            seconds, _ = timed(lambda s=source: ms.video.enhance(s, **quiet).sd, 1, process_time)
            show(name, f"{seconds:.1f} s")


def main():
    """Run the sections that are named on the command line, or all."""
    for section in (simulated, real_clips, processor_times, times):
        if not sys.argv[1:] or section.__name__ in sys.argv:
            section()


if __name__ == "__main__":
    main()
