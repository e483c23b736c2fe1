"""The options of a segmentation, declared once for masks and for tracks."""

from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np

from mssr_stats.arguments import check_count
from mssr_stats.criteria import criterion_name
from mssr_stats.frames.io.clip import ClipOptions
from mssr_stats.video.background.methods import CRITERION, check_method
from mssr_stats.video.camera import CameraMotion
from mssr_stats.video.scene.images import regions_of
from mssr_stats.video.segmentation.masks import SegmentSettings

_SMALLEST = 8  # pixels of an object, unless `min_size` is given


@dataclass(frozen=True)
class Request:
    """The options that `segment` describes."""

    method: str = "mixture"
    sensitivity: float = 1.0
    min_size: int | None = None
    stabilize: bool | None = None
    motion: CameraMotion | None = None
    criterion: str = CRITERION
    learning_rate: float | None = None
    settings: SegmentSettings = field(default_factory=SegmentSettings)
    n_jobs: int = -1
    progress: bool = True

    @classmethod
    def split(cls, options: dict[str, Any]) -> tuple[Self, dict[str, Any]]:
        """Return the checked request in `options`, and the options that choose the frames."""
        names = [each.name for each in fields(cls)]
        choice = {name: value for name, value in options.items() if name not in names}
        if unknown := choice.keys() - ClipOptions.__annotations__.keys():
            known = ", ".join([*names, *ClipOptions.__annotations__])
            raise TypeError(f"There is no option {min(unknown)!r}. Those of the masks are {known}.")
        given = cls(**{name: options[name] for name in names if name in options})
        check_method(given.method, given.stabilize, given.learning_rate)
        if not (
            isinstance(given.sensitivity, int | float | np.number)
            and 0.05 <= given.sensitivity <= 20
        ):
            raise ValueError(
                f"sensitivity is {given.sensitivity!r}. Give a number from 0.05 to 20: the default "
                "is 1, 2 finds fainter objects, and 0.5 raises fewer false alarms."
            )
        if given.min_size is not None:
            check_count("min_size", given.min_size, 1)
        return replace(given, criterion=criterion_name(given.criterion)), choice

    def finish(self, chance: np.ndarray, ignore: np.ndarray | None) -> np.ndarray:
        """Clear the ignored pixels and the small regions of a frame's probabilities."""
        if ignore is not None:
            chance[ignore] = 0
        count, labels = regions_of(mask := chance > 0.5)
        region = labels[mask]
        small = np.bincount(region, minlength=count) < (self.min_size or _SMALLEST)
        chance[mask] *= np.where(small[region], 0.1, 1)
        return chance
