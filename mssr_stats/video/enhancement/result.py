"""What `enhance` returns: the enlarged frame, and its objects."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from mssr_stats.frames.io.depths import picture_format
from mssr_stats.frames.io.write import write_image
from mssr_stats.report import Reported, Section, Summary
from mssr_stats.runtime import atomic_output
from mssr_stats.video.enhancement.objects import EnlargedFrame, MovingObject
from mssr_stats.video.enhancement.views import before_and_after, sections, summarise


class Enhanced(EnlargedFrame, Reported):
    """An enlarged frame and its objects, in the input's units.

    Attributes:
        image: (scale H, scale W) or (scale H, scale W, 3) float array.
        objects: List of MovingObject. Largest first.
        frame: The reference frame as it came.
        reference, number: Its position among the chosen frames, and its number in the source.
        mask: (H, W) bool array. What segmentation found moving in it.
        background: Posterior or Reconstruction. The scene without its objects; the picture is
            ``background.image``.
        motion: The camera's motion in the frames around the reference.
        errors: The model of the frames' errors, "sensor" or "codec"; None for a classical method.
        n_frames: The number of frames that the background's part of `image` comes from.
        scale, method, psf: As given or estimated.
    """

    libraries = ("av", "opencv-python-headless")

    def summary(self) -> Summary:
        """Describe the frame, the background and the objects."""
        return summarise(self)

    def plot(self) -> Any:
        """Show the frame and its largest objects, before and after."""
        return before_and_after(self)

    def sections(self, sd: bool = True) -> list[Section]:
        """Return the before and after pictures and each stage's result, with or without `sd`."""
        return sections(self, sd)

    def _heading(self) -> str:
        return f"Frame {self.number}, enlarged {self.scale} times"

    def save(
        self,
        folder: str | os.PathLike[str],
        *,
        sd: bool = True,
        call: str = "",
        inputs: Iterable[object] = (),
    ) -> None:
        """Write the pictures, their standard deviations, the table and the report into a folder.

        The files are ``enhanced.png``, ``background.png``, ``object_1.png``, ..., ``objects.csv``
        and ``report.html``, and with `sd` also ``enhanced_sd.npy``, ``object_1_sd.npy``, ...
        Values that PNG cannot hold go into TIFF files.
        """
        check_folder(folder)
        ending, white = picture_format([self.frame])
        parts: dict[str, Enhanced | MovingObject] = {"enhanced": self}
        parts |= {f"object_{label}": found for label, found in enumerate(self.objects, 1)}
        with atomic_output(folder, [*inputs, self.name], folder=True) as draft:
            write_image(draft / f"background{ending}", self.background.image, white)
            for name, part in parts.items():
                write_image(draft / f"{name}{ending}", part.image, white)
                if sd and part.sd is not None:
                    write_image(draft / f"{name}_sd.npy", part.sd.astype(np.float32))
            self.table.to_csv(draft / "objects.csv", index=False)
            self.report(draft / "report.html", sd=sd, call=call)


def check_folder(folder: str | os.PathLike[str]) -> None:
    """Refuse a folder with an earlier result, whose objects would be mixed with the new ones."""
    if any(Path(folder).expanduser().glob("enhanced.*")):
        raise ValueError(f"{folder} holds an earlier result. Remove it, or choose another folder.")
