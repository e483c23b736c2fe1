"""Refine the motion against the reconstruction, which unlike any frame is free of aliasing."""

from dataclasses import replace

import numpy as np

from mssr_stats.frames.align import motion
from mssr_stats.frames.align.pyramids import smooth
from mssr_stats.superres.bayes.settings import BayesSettings
from mssr_stats.superres.imaging.observations import Observations


def refined(
    data: Observations,
    model: str,
    residuals: np.ndarray,
    slopes: np.ndarray,
    precisions: np.ndarray,
    settings: BayesSettings,
) -> Observations:
    """Take one Gauss-Newton step in each frame's motion and exposure.

    `slopes` is the predicted frames' gradient, shape (2, T, h, w). The reference frame gets a step
    too, which is then taken off all the others, so that it anchors the result.
    """
    transform = "affine" if model == "flow" else model
    count = motion.n_parameters(transform)
    radius = max(data.shape) / 2
    centre = np.array(data.shape[::-1], np.float32) / 2
    generators = motion.matrix_derivatives(transform, np.zeros(count))
    in_full = generators.reshape(count, 9)[:, :8]
    to_model = np.block([[in_full, np.zeros((count, 2))], [np.zeros((2, 8)), np.eye(2)]])
    damping = np.diag([settings.shift_sd**-2] * count + [settings.exposure_sd**-2] * 2)

    steps = np.zeros((len(residuals), count + 2))
    for t, step in enumerate(steps):
        x, y = np.moveaxis((data.positions[t] - centre) / radius, -1, 0)
        gx, gy = slopes[:, t]
        outward, predicted = -(gx * x + gy * y), data.values[t] - residuals[t]
        columns = [gx * x, gx * y, gx, gy * x, gy * y, gy, outward * x, outward * y, predicted]
        design = np.stack([*columns, np.ones_like(x), residuals[t]]).reshape(11, -1)
        sums = to_model @ ((design[:10] * precisions[t].ravel()) @ design.T)
        step[:] = np.linalg.solve(sums[:, :10] @ to_model.T + damping, sums[:, 10])
    steps -= steps[data.reference]

    to_unit = np.diag([1 / radius, 1 / radius, 1]) @ motion.shift_matrix(*-centre)
    positions, values = data.positions.copy(), data.values.copy()
    for t, step in enumerate(steps):
        if t == data.reference:
            continue
        matrix = np.linalg.solve(
            to_unit, motion.to_matrix(transform, step[:count] / radius) @ to_unit
        )
        positions[t] = motion.transform(matrix, positions[t].reshape(-1, 2)).reshape(
            positions[t].shape
        )
        values[t] = (values[t] - step[-1]) / np.clip(1 + step[-2], 0.8, 1.25)
        if model == "flow":
            moved = positions[t] - data.positions[t]
            left = residuals[t] - moved[..., 0] * slopes[0, t] - moved[..., 1] * slopes[1, t]
            positions[t] += _local_step(
                left + values[t] - data.values[t], slopes[:, t], precisions[t], settings
            )
    return replace(data, positions=positions, values=values)


def _local_step(
    residuals: np.ndarray, slopes: np.ndarray, precisions: np.ndarray, settings: BayesSettings
) -> np.ndarray:
    """Return a damped Lucas-Kanade step for each pixel, shape (h, w, 2)."""
    gx, gy = slopes
    xx, xy, yy, rx, ry = (
        smooth(precisions * a * b, settings.flow_window)
        for a, b in ((gx, gx), (gx, gy), (gy, gy), (gx, residuals), (gy, residuals))
    )
    damping = 1 / (4 * np.pi * settings.flow_window**2 * settings.flow_sd**2) + 0.02 * (xx + yy)
    xx, yy = xx + damping, yy + damping
    step = (
        np.stack([yy * rx - xy * ry, xx * ry - xy * rx], axis=-1) / (xx * yy - xy * xy)[..., None]
    )
    return step.clip(-0.5, 0.5)
