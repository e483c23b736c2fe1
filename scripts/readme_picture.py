"""Draw the README's picture: two photographs, moving, through H.264 and back.

python -m scripts.readme_picture
"""

import tempfile
from pathlib import Path

import av
import cv2
import numpy as np

import mssr_stats as ms
from mssr_stats.report import new_figure
from mssr_stats.superres.imaging.operator import bicubic
from mssr_stats.superres.panels import show_picture

OUTPUT = Path(__file__).parents[1] / "docs" / "images" / "before-after.png"
SIZE, REFERENCE = (360, 240), 10


def sharp_frames() -> np.ndarray:
    """Return a hand-held view of a cup of coffee, with a portrait that slides across it."""
    table, portrait = (
        ms.datasets.picture("coffee"),
        ms.datasets.picture("astronaut")[20:220, 140:310],
    )
    frames = []
    for time, (x, y) in enumerate(np.random.default_rng(0).integers(0, 10, (21, 2))):
        view = table.copy()
        view[90 + time : 290 + time, 200 + 9 * time : 370 + 9 * time] = portrait
        frames.append(
            cv2.resize(view[y + 10 : y + 370, x : x + 540], SIZE, interpolation=cv2.INTER_AREA)
        )
    return np.array(frames)


def main() -> None:
    frames = sharp_frames()
    with tempfile.TemporaryDirectory() as folder:
        with av.open(path := Path(folder, "clip.mp4"), "w") as container:
            stream = container.add_stream("libx264", 25, {"crf": "23", "threads": "1"})
            stream.width, stream.height = SIZE[0] // 2, SIZE[1] // 2
            for frame in frames:
                small = cv2.resize(frame, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
                container.mux(stream.encode(av.VideoFrame.from_ndarray(small, "rgb24")))
            container.mux(stream.encode())
        out = ms.video.enhance(path, 2, REFERENCE)

    truth = frames[REFERENCE]
    panels = {"Bicubic": bicubic(out.frame, 2), "mssr enhance": out.image}
    figure = new_figure(11, 4.1)
    for ax, (title, image) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        score = ms.superres.psnr(image.clip(0, 255), truth, 255)
        show_picture(ax, image, (0, 255), f"{title}, {score:.1f} dB")
    figure.suptitle("Photographs set in motion, halved, and compressed by H.264 at CRF 23")
    figure.savefig(OUTPUT, dpi=90)


if __name__ == "__main__":
    main()
