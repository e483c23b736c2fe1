"""How an iterative method chooses its stopping point: by the error on held-out pixels."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from mssr_stats.runtime import checkpoint
from mssr_stats.superres.classical.settings import DEFAULTS, ClassicalSettings
from mssr_stats.superres.imaging.observations import Estimate, Observations
from mssr_stats.superres.imaging.operator import ImagingOperator

MOST_ASKED = 10_000

Iteration = Callable[[Observations], Iterator[np.ndarray]]
"""Yields the starting image, and then the image after each step."""


@dataclass(frozen=True)
class HoldOut:
    """Observations split at random into those to fit and those to test on."""

    kept: Observations
    values: np.ndarray
    camera: ImagingOperator
    settings: ClassicalSettings

    @classmethod
    def of(
        cls,
        data: Observations,
        psf: float,
        random_state: int,
        settings: ClassicalSettings = DEFAULTS,
    ) -> "HoldOut":
        """Split `data`. An image is tested after a blur of `psf`."""
        seen = np.flatnonzero(data.weights)
        count = min(int(settings.held_share * len(seen)), settings.most_held)
        held = np.sort(np.random.default_rng(random_state).choice(seen, count, replace=False))
        weights = data.weights.copy()
        weights.flat[held] = 0
        positions = data.positions.reshape(1, 1, -1, 2)[:, :, held]
        camera = ImagingOperator(positions, data.shape, data.scale, psf)
        return cls(replace(data, weights=weights), data.values.ravel()[held], camera, settings)

    def error(self, image: np.ndarray) -> float:
        """Return the mean absolute error of the predictions, which a few outliers cannot rule."""
        if not len(self.values):
            return 0.0
        return float(np.mean(np.abs(self.camera.forward(image).ravel() - self.values)))

    def best_step(self, iteration: Iteration) -> tuple[int, float]:
        """Return the number of steps after which the error stops falling, and that error."""
        best, least = 0, np.inf
        for step, image in enumerate(
            islice(iteration(self.kept), self.settings.most_iterations + 1)
        ):
            checkpoint()
            if (error := self.error(image)) < (1 - self.settings.least_progress) * least:
                best, least = step, error
            if step >= 1.25 * best + 4:
                break
        return best, least


def iterate(
    iteration: Iteration,
    data: Observations,
    iterations: int | None,
    random_state: int,
    settings: ClassicalSettings,
) -> Estimate:
    """Run on all observations for `iterations` steps, or for as many as a hold-out favours."""
    check_iterations(iterations)
    if iterations is None:
        iterations, _ = HoldOut.of(data, data.psf, random_state, settings).best_step(iteration)
    steps = iteration(data)
    for _ in range(iterations + 1):
        checkpoint()
        image = next(steps)
    return Estimate(image, details={"Iterations": iterations})


def check_iterations(iterations: int | None) -> None:
    """Refuse a number of iterations that is neither None nor a reasonable whole number."""
    if iterations is not None and not (
        isinstance(iterations, int | np.integer) and 0 <= iterations <= MOST_ASKED
    ):
        raise ValueError(
            f"iterations must be a whole number from 0 to {MOST_ASKED:,}, or None to choose it; "
            f"got {iterations!r}."
        )
