"""`segment` and `iter_segment`: the masks of a video's moving objects."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from mssr_stats import runtime
from mssr_stats.frames.io.clip import ClipOptions, FrameArray, Frames, open_clip
from mssr_stats.frames.io.feeds import TIMEOUT, Feed, is_recording
from mssr_stats.video.background.methods import CRITERION
from mssr_stats.video.live.segmenter import LiveSettings, segment_live
from mssr_stats.video.segmentation.recorded import segment_recording
from mssr_stats.video.segmentation.request import Request


def segment(
    frames: Frames,
    method: str = "mixture",
    *,
    probabilities: bool = False,
    sensitivity: float = 1.0,
    min_size: int | None = None,
    live: bool = False,
    stabilize: bool | None = None,
    criterion: str = CRITERION,
    **options: Any,
) -> FrameArray:
    """Find the moving objects in every frame.

    The frames are aligned if the camera moves. Each pixel gets the mixture that a criterion
    selects, and its background is the component that is still and continues its neighbours. Each
    frame is then scored against that background, allowing for shadows and changes of light.

    Args:
        frames: An array, a video file, a folder of images or a `Clip`.
        method: One of the methods of `fit_background`.
        probabilities: Return each pixel's probability of showing an object. The mask is where it
            exceeds 1/2. For the classical methods it is the changed share of the pixel's
            neighbourhood.
        sensitivity: Differences from the background count this many times. 2 finds objects half as
            distinct, with more false alarms; 0.5 does the reverse.
        min_size: The fewest pixels of an object. The default is 8.
        live: Give each frame the mask that the frames up to it support, as `iter_segment` does for
            a camera. By default a window of up to 400 frames is seen at once.
        stabilize: Align the frames always or never. By default they are aligned where that helps.
        criterion: The criterion that selects the mixtures.
        **options: `start`, `stop`, `step`, `span`, `roi`, `ignore` and `fps`, as in `open_clip`.
            `motion`, the camera's, if `stabilize` has found it already. `learning_rate`, for
            `"running_average"` (0.05) and `"stauffer_grimson"` (0.01). `settings`, a
            `SegmentSettings` with the method's constants. `n_jobs`, the threads, and `progress`.

    Returns:
        An array (T, H, W) of bool, or of float32 for probabilities, in each input frame's own
        coordinates. Its `numbers` are the frames' numbers in the source.

    Raises:
        ValueError: If the clip shows no background, so that no object can be told from it.

    >>> frames = np.random.default_rng(0).normal(100, 2, (12, 40, 80)).round()
    >>> for t in range(12):
    ...     frames[t, 10:22, 6 * t : 6 * t + 12] = 200
    >>> masks = segment(frames)
    >>> masks.shape, bool(masks[5, 16, 36]), bool(masks[5, 16, 60])
    ((12, 40, 80), True, False)
    """
    options |= {"sensitivity": sensitivity, "min_size": min_size}
    options |= {"stabilize": stabilize, "criterion": criterion}
    if not is_recording(frames):
        stream = iter_segment(frames, method, probabilities=probabilities, live=live, **options)
        return np.stack(list(stream)).view(FrameArray)
    choice = {name: options.pop(name) for name in ClipOptions.__annotations__ if name in options}
    clip = open_clip(frames, min_frames=2, **choice)
    count, height, width = clip.shape[:3]
    dtype = np.dtype(np.float32 if probabilities else bool)
    runtime.require_memory(
        count * height * width * dtype.itemsize,
        f"Holding the masks of {count:,} frames of {width} x {height}",
        "Use iter_segment or `mssr segment`, which stream, or choose fewer frames (start, stop, "
        "step or span) or a region (roi).",
    )
    stream = iter_segment(clip, method, probabilities=probabilities, live=live, **options)
    masks = np.empty((count, height, width), dtype)
    for t, mask in enumerate(stream):
        masks[t] = mask
    return clip.label(masks)


def iter_segment(
    frames: Any,
    method: str = "mixture",
    *,
    probabilities: bool = False,
    live: bool = False,
    timeout: float = TIMEOUT,
    **options: Any,
) -> Iterator[np.ndarray]:
    """Yield the masks of `segment` one by one, in memory that does not grow with the video.

    With `live=True`, each frame's mask comes before the next frame is read. `frames` may then also
    be any iterable of frames, a camera's number, a stream's URL, a pipe (a named one, a binary file
    object, or `"-"` for the standard input), or a `Feed`. The other arguments are `segment`'s.

    Raises:
        FeedError: If a camera, stream or pipe breaks off, or sends no frame for `timeout` seconds.

    >>> def feed():
    ...     for t in range(10):
    ...         frame = np.random.default_rng(t).integers(98, 103, (40, 80), np.uint8)
    ...         frame[10:22, 6 * t : 6 * t + 12] += 100 * (t > 6)
    ...         yield frame
    >>> [bool(mask.any()) for mask in iter_segment(feed(), live=True)][5:]
    [False, False, True, True, True]
    """
    settings = options.pop("settings", LiveSettings()) if live else None
    request, choice = Request.split({"method": method, **options})
    if not live:
        if not is_recording(frames):
            raise ValueError(
                "A camera, stream, pipe or generator can be read only once, as it comes. Give "
                "live=True (--live), or save the frames to a file first."
            )
        results = segment_recording(open_clip(frames, min_frames=2, **choice), request)
        maps: Iterator[np.ndarray] = (each.chance for each in results)
    elif (
        method != "mixture" or request.motion is not None or not isinstance(settings, LiveSettings)
    ):
        raise ValueError(
            'live=True takes only the method "mixture", no motion, and a LiveSettings as settings.'
        )
    else:
        feed = frames if isinstance(frames, Feed) else Feed(frames, timeout, **choice)
        maps = segment_live(feed, request, settings)
    return maps if probabilities else (chance > 0.5 for chance in maps)
