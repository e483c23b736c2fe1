"""Super-resolution of real clips that are shrunk and compressed, so that the original is the truth.

    python -m benchmarks.compressed [SECTION ...] [design | held] [reconstruct | enhance]

The sections are h264, arrays, codecs, scales and calibrate. The methods' constants were chosen on
the design clips alone.
"""

import sys
import tempfile
import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from unittest import mock

import av
import cv2
import numpy as np
import pandas as pd

import mssr_stats as ms
from benchmarks.common import CLIPS

HALVES = {
    "design": ("HumanBody2", "highway", "traffic", "illumination", "vid4_city"),
    "held": ("HallAndMonitor", "Snellen", "fall", "zoom", "vid4_calendar"),
}
CALLS = ("reconstruct", "enhance")
LUMA = np.array([0.299, 0.587, 0.114])
INNER = np.s_[8:-8, 8:-8]
CONTEXT, BURST = 16, 4  # frames on each side that are encoded, and that `reconstruct` is given


@cache
def excerpt(name: str) -> tuple[np.ndarray, np.ndarray | None]:
    """Return frames round the first one past a clip's middle that has objects, and their mask."""
    if not (CLIPS / name / "groundtruth").is_dir():
        return np.asarray(ms.video.read(CLIPS / name)), None
    files = sorted((CLIPS / name / "groundtruth").iterdir())
    for at in range(len(files) // 2, len(files)):
        if (mask := cv2.imread(str(files[at]), cv2.IMREAD_GRAYSCALE) == 255).sum() >= 200:
            break
    return np.asarray(ms.video.read(CLIPS / name / "input", at - CONTEXT, at + CONTEXT + 1)), mask


def compress(frames: np.ndarray, path: Path, codec: str, level: int, scale: int) -> np.ndarray:
    """Write frames shrunk by `scale`, and return them at full size, cut to what was written."""
    height, width = (size - size % (2 * scale) for size in frames.shape[1:3])
    options = {"qmin": str(level), "qmax": str(level)} if codec == "mjpeg" else {"crf": str(level)}
    options |= {"threads": "1", "x265-params": "log-level=none:pools=none"}
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, 25, options)
        stream.height, stream.width = height // scale, width // scale
        stream.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        for frame in frames[:, :height, :width]:
            small = cv2.resize(frame, (stream.width, stream.height), interpolation=cv2.INTER_AREA)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(small, "rgb24")))
        container.mux(stream.encode())
    return frames[:, :height, :width]


def results(
    name: str, codec: str, level: int, scale: int, calls: str, array: bool, side: int | None = None
) -> Iterator:
    """Yield each call's name, result, processor seconds, decoded frame and truth.

    `side` keeps only a square in the middle of the frames.
    """
    frames = excerpt(name)[0]
    if side:
        top, left = (np.array(frames.shape[1:3]) - side) // 2
        frames = frames[:, top : top + side, left : left + side]
    middle = len(frames) // 2
    first = max(middle - BURST, 0)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "clip.mkv")
        truth = compress(frames, path, codec, level, scale)[middle]
        decoded = np.array(ms.video.read(path))
        source, quiet = decoded if array else path, {"n_jobs": 1, "progress": False}
        for call in calls.split():
            began = time.process_time()
            if call == "enhance":
                out = ms.video.enhance(source, scale, middle, **quiet)
            else:
                part = {"start": first, "stop": middle + BURST + 1, "reference": middle - first}
                out = ms.superres.reconstruct(source, scale, **part, **quiet)
            assert out.sd is not None
            yield call, out, time.process_time() - began, decoded[middle], truth


def score(out, frame: np.ndarray, truth: np.ndarray, mask: np.ndarray | None) -> dict[str, float]:
    """Return the luma's gain over bicubic in dB, and the percentage of RGB values in intervals."""
    plain = cv2.resize(np.float32(frame), truth.shape[1::-1], interpolation=cv2.INTER_CUBIC)
    theirs, ours = (((x.clip(0, 255) - truth) @ LUMA)[INNER] ** 2 for x in (plain, out.image))
    held = (np.abs(out.image - truth) <= 1.96 * out.sd)[INNER]
    parts = {"": np.s_[:]}
    if mask is not None:
        parts["object "] = mask[: len(truth), : truth.shape[1]][INNER]
    row = {}
    for label, where in parts.items():
        row[f"{label}gain"] = 10 * np.log10(theirs[where].mean() / ours[where].mean())
        row[f"{label}coverage"] = 100 * held[where].mean()
    return row


def table(names, codec: str, level: int, scale=2, calls="reconstruct enhance", array=False) -> None:
    rows = {
        (call, name): score(out, frame, truth, excerpt(name)[1]) | {"seconds": seconds}
        for name in names
        for call, out, seconds, frame, truth in results(name, codec, level, scale, calls, array)
    }
    for call in calls.split():
        own = pd.DataFrame({name: rows[call, name] for name in names}).T
        print(f"\n{call}, x{scale}, {codec} at {level}, from {'an array' if array else 'the file'}")
        print(pd.concat([own, own.agg(["mean", "min"])]).round(2).to_string(), flush=True)


def calibrate() -> None:
    """Print the slopes of `CodecSettings`, from a regression for the errors' 95% quantile."""
    from statsmodels.regression.quantile_regression import QuantReg

    from mssr_stats.superres.compressed import fitting

    conditions = [("libx264", crf, 2, False) for crf in (19, 25, 33)]
    conditions += [("libx265", 26, 2, True), ("mjpeg", 6, 2, False)]
    conditions += [("libx264", 23, 4, False)]
    channels = np.array([LUMA, [-0.169, -0.331, 0.5], [0.5, -0.419, -0.081]])
    rng, samples = np.random.default_rng(0), ([], [])
    for name in HALVES["design"]:
        for codec, level, scale, array in conditions:
            with mock.patch.object(fitting, "calibrated", wraps=fitting.calibrated) as seen:
                _, out, _, _, truth = next(
                    results(name, codec, level, scale, "reconstruct", array, 208)
                )
            tile, errors = out._tiles[0], (out.image - truth) @ channels.T
            y, x = rng.integers(8, scale * np.array(tile.core[:1:-1]) - 8, (3000, 2)).T
            at = (2 * y // scale - 2 * tile.grid[1], 2 * x // scale - 2 * tile.grid[0])
            for channel, call in enumerate(seen.call_args_list[:3]):
                terms = [term[at] for term in np.broadcast_arrays(*call.args[0])]
                sizes = np.log(np.abs(errors[y, x, channel]) / 1.96 + 1e-3)
                samples[channel > 0].append(np.column_stack([sizes, *terms]))
    for field, rows in zip(("brightness_sd", "colour_sd"), map(np.vstack, samples), strict=True):
        print(
            field, QuantReg(rows[:, 0], rows[:, 1:]).fit(0.95, p_tol=1e-3).params.round(2).tolist()
        )


def main() -> None:
    if not CLIPS.is_dir():
        raise SystemExit(f"This benchmark needs the clips at {CLIPS}.")
    asked = set(sys.argv[1:])
    calls = " ".join(call for call in CALLS if call in asked) or " ".join(CALLS)
    sections = asked - {*HALVES, *CALLS} or {"h264", "arrays", "codecs", "scales"}
    if "calibrate" in sections:
        calibrate()
    for half in [half for half in HALVES if half in asked] or HALVES:
        names = HALVES[half]
        if "h264" in sections:
            table(names, "libx264", 23, calls=calls)
            table(names, "libx264", 28, calls=calls)
        if "arrays" in sections:
            table(names, "libx264", 23, 2, calls, array=True)
        if "codecs" in sections:
            table(names, "libx265", 28, calls=calls)
            table(names, "mjpeg", 6, calls=calls)
        if "scales" in sections:
            table(names, "libx264", 23, 3, calls)
            table(names, "libx264", 23, 4, calls)


if __name__ == "__main__":
    main()
