"""Sub-pixel registration of a burst, with the motion model chosen by an information criterion."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from mssr_stats.frames.align import motion, spline
from mssr_stats.frames.align.flow import FLOW, local_motion
from mssr_stats.frames.align.fourier import register_fourier
from mssr_stats.frames.align.pyramids import (
    PYRAMIDS,
    Fit,
    Pyramid,
    Template,
    detail,
    sign_agreement,
    smooth,
)
from mssr_stats.frames.io.clip import ClipOptions, Frames, open_clip
from mssr_stats.frames.io.images import to_grey
from mssr_stats.frames.io.regions import Box, box_slices
from mssr_stats.runtime import checkpoint, require_memory, thread_map
from mssr_stats.selection import Candidate, Selection, candidate_table, winning

MODELS = (*motion.MODELS, "flow", "auto")
METHODS = ("spline", "fourier")


@dataclass(eq=False, repr=False)
class Registration(motion.Motion):
    """A `Motion` that may also bend, with the scores that chose its model.

    Attributes:
        local: For the model `"flow"`: what each pixel moves beyond its frame's matrix. Shape (T, H,
            W, 2), or None.
        error: The standard error of a pixel's position, as a root mean square over the region's
            corners. Shape (T,), or None.
        scores: SBC of each model that was tried, less the best one's.
    """

    local: np.ndarray | None = None
    error: np.ndarray | None = None
    scores: dict[str, float] = field(default_factory=dict)

    @property
    def selection(self) -> Selection[str]:
        """The choice among the motion models, whose `best()` is the winner's name."""
        bends = (
            0 if self.local is None else np.count_nonzero(self.local) // (len(self) * FLOW.span**2)
        )
        counts = {name: len(names) for name, names in motion.PARAMETERS.items()}
        rows = [
            Candidate((name,), counts.get(name, 8 + int(bends)), scores={"SBC": score})
            for name, score in self.scores.items()
        ]
        columns: dict[str, Any] = {"keys": ["model"], "criteria": ["SBC"]}
        table = candidate_table(rows, **columns)
        return Selection(
            table, list(self.scores), criterion="SBC", title="Motion models", **columns
        )

    @property
    def flow(self) -> np.ndarray:
        """The move from each pixel to its place in the reference frame, shape (T, H, W, 2)."""
        if self.local is None:
            raise ValueError(f'A {self.model} motion has only matrices. Use model="flow".')
        height, width = self.local.shape[1:3]
        moved = [self.positions(t, (0, 0, width, height)) for t in range(len(self))]
        return np.stack(moved) - spline.pixel_grid((height, width))

    def positions(self, index: int, box: Box) -> np.ndarray:
        """Return where a box of one frame's pixels lies in the reference frame, shape (h, w, 2)."""
        moved = positions_under(self.matrices[index], box)
        return moved if self.local is None else moved + self.local[index][box_slices(box)]


def positions_under(matrix: np.ndarray, box: Box) -> np.ndarray:
    """Move the pixels of a box by a matrix: shape (h, w, 2), float32."""
    x, y = np.arange(box[0], box[2]), np.arange(box[1], box[3])[:, None]
    u, v, depth = (a * x + (b * y + c) for a, b, c in matrix)
    return np.stack([u / depth, v / depth], axis=-1, dtype=np.float32)


def register(
    frames: Frames,
    model: str = "auto",
    reference: int = 0,
    mask: ArrayLike | None = None,
    *,
    method: str = "spline",
    initial: ArrayLike | None = None,
    n_jobs: int = -1,
    **options: Unpack[ClipOptions],
) -> Registration:
    """Find how each frame lies on the reference frame, to a small fraction of a pixel.

    Args:
        frames: An array `(T, H, W)` or `(T, H, W, 3)`, a video file or a folder of images.
        model: `"translation"`, `"rigid"`, `"similarity"`, `"affine"`, `"projective"`, `"flow"` (a
            displacement for each pixel), or `"auto"` for the one with the least SBC.
        reference: The position of the frame that the others are aligned to.
        mask: The pixels to align, in a region of any shape: `(H, W)` in the reference frame, or
            `(T, H, W)` in each frame.
        method: `"spline"` for Thévenaz's pyramid, or `"fourier"` for Vandewalle's method, which
            finds translation and rigid motion of whole frames.
        initial: Matrices `(T, 3, 3)` to start from, such as a tracker's.
        **options: `start`, `stop`, `step`, `span`, `roi` and `ignore` choose frames and pixels.

    >>> from scipy.ndimage import gaussian_filter
    >>> scene = gaussian_filter(np.random.default_rng(0).random((70, 70)), 2)
    >>> found = register([scene[:64, :64], scene[2:66, 3:67]])
    >>> found.model, found.matrices[1, :2, 2].round(2)
    ('translation', array([3., 2.]))
    """
    clip = open_clip(frames, **options)
    count, height, width = clip.shape[:3]
    reference = motion.check_reference(reference, count)
    candidates = _candidates(model, method, mask)
    masks = None if mask is None else check_mask(mask, (count, height, width))
    region = None if masks is None else masks[reference]
    own = masks if np.ndim(mask) == 3 else None  # type: ignore[arg-type]
    if clip.ignore is not None:
        region = ~clip.ignore if region is None else region & ~clip.ignore
        own = np.broadcast_to(~clip.ignore, clip.shape[:3]) if own is None else own & ~clip.ignore
    if region is not None and not region.any():
        raise ValueError(
            "The mask holds no pixel of the reference frame, so nothing can be aligned."
        )
    starts = None if initial is None else check_matrices(initial, count)

    burst = _Burst(clip.read(), reference, region, own, n_jobs)
    fits = burst.fourier(candidates) if method == "fourier" else burst.fit(candidates, starts)
    flags = burst.flags(fits[candidates[-1]])
    scores = _scores(fits, flags, reference)

    def best_of(models: tuple[str, ...]) -> Registration:
        best = models[winning([scores[m] for m in models], list(map(motion.n_parameters, models)))]
        matrices = np.stack([burst.template.to_matrix(fit.warp) for fit in fits[best]])
        matrices[reference] = np.eye(3)
        errors, error = burst.standard_errors(fits[best], best)
        return Registration(matrices, best, reference, errors, flags, clip.numbers, error=error)

    found = best_of(candidates)
    if model == "flow" or (model == "auto" and method == "spline" and count > 1):
        # A projective transform that is bent to parallax strays at the edges, past flow's reach.
        base = best_of(candidates[:-1]) if found.model == "projective" else found
        local, change, bent = burst.flow(base, fits[base.model], flags, model == "flow")
        scores["flow"] = scores[base.model] + change
        if model == "flow" or scores["flow"] < scores[found.model]:
            errors = burst.standard_errors(fits[base.model], "projective")[0]
            found = replace(
                base, model="flow", local=local, registered=bent, standard_errors=errors
            )
    found.scores = {name: score - min(scores.values()) for name, score in scores.items()}
    return found


def check_mask(mask: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    """Return a boolean mask for each frame, given one for each or one for all."""
    values = np.asarray(mask)
    if values.shape not in (shape, shape[1:]):
        raise ValueError(f"mask must have shape {shape[1:]} or {shape}; got {values.shape}.")
    return np.broadcast_to(np.ascontiguousarray(values, bool), shape)


def check_matrices(matrices: ArrayLike, count: int) -> np.ndarray:
    """Return one finite, invertible 3 x 3 matrix for each frame."""
    values = np.asarray(matrices, float)
    if values.shape != (count, 3, 3):
        raise ValueError(
            f"The motion of {count} frames needs matrices of shape ({count}, 3, 3); "
            f"got {values.shape}."
        )
    if not np.isfinite(values).all() or np.any(np.abs(np.linalg.det(values)) < 1e-12):
        raise ValueError("Every motion matrix must be finite and invertible.")
    return values


def _candidates(model: str, method: str, mask: ArrayLike | None) -> tuple[str, ...]:
    """Return the transforms to fit, simplest first."""
    if model not in MODELS:
        raise ValueError(f"Unknown motion model {model!r}. Choose from {', '.join(MODELS)}.")
    if method not in METHODS:
        raise ValueError(f"Unknown registration method {method!r}. Choose spline or fourier.")
    known = motion.MODELS if method == "spline" else ("translation", "rigid")
    if method == "fourier" and (mask is not None or model not in (*known, "auto")):
        raise ValueError(
            "The Fourier method finds the translation or rigid motion of whole frames. "
            'For a mask or another model, use method="spline".'
        )
    return (model,) if model in known else known


def _scores(fits: dict[str, list[Fit]], flags: np.ndarray, reference: int) -> dict[str, float]:
    """Return SBC = n log(loss) + k log(n), summed over frames; n counts independent residuals."""
    scores = dict.fromkeys(fits, 0.0)
    for index in np.flatnonzero(flags):
        own = {model: fits[model][index] for model in fits}
        scale = min(fit.scale for fit in own.values())
        n = max(min(fit.valid.sum() for fit in own.values()) / PYRAMIDS.correlated_pixels, 3)
        for model, fit in own.items():
            if index != reference:
                loss = fit.loss(scale) + 0.01  # an exact copy has no loss under any model
                scores[model] += float(n * np.log(loss) + motion.n_parameters(model) * np.log(n))
    return scores


class _Burst:
    """The frames of one registration, in grey and in units of the reference region's spread."""

    def __init__(
        self,
        frames: np.ndarray,
        reference: int,
        region: np.ndarray | None,
        masks: np.ndarray | None,
        n_jobs: int,
    ) -> None:
        count, height, width = frames.shape[:3]
        require_memory(
            40 * count * height * width,
            f"Registering {count:,} frames of {width} x {height}",
            "Choose fewer frames (start, stop, step or span) or a region (roi).",
        )
        self.reference, self.region, self.masks, self.n_jobs = reference, region, masks, n_jobs
        seen = frames[reference] if region is None else frames[reference][region]
        centre, spread = seen.mean(dtype=float), seen.std(dtype=float) or 1.0
        self.grey = [to_grey((frame - centre) / spread) for frame in frames]
        self.template = Template(self.grey[reference], region)
        self.pyramids: dict[int, Pyramid] = {}

    def fit(self, models: tuple[str, ...], starts: np.ndarray | None) -> dict[str, list[Fit]]:
        """Fit each model to each frame, outwards from the reference: neighbours give starts."""
        template, count = self.template, len(self.grey)
        leading = "affine" if len(models) > 1 else models[0]
        given = None if starts is None else np.linalg.inv(starts[self.reference]) @ starts
        rough: dict[int, Fit] = {}
        for run in (range(self.reference, count), range(self.reference, -1, -1)):
            last = np.eye(3)
            for index in run:
                checkpoint()
                guess = last if given is None else given[index]
                frame = self._pyramid(index, guess)
                warps = [template.to_warp(guess)]
                if starts is None and index != self.reference:
                    warps += [template.to_warp(np.eye(3)), template.search(frame)]
                rough[index] = fit = template.align(frame, warps, leading)
                if starts is None and template.has_registered(frame, fit):
                    last = template.to_matrix(fit.warp)

        def polish(model: str) -> list[Fit]:
            return [
                fit if t == self.reference else template.polish(self.pyramids[t], fit.warp, model)
                for t, fit in sorted(rough.items())
            ]

        return dict(zip(models, thread_map(polish, models, self.n_jobs), strict=True))

    def fourier(self, models: tuple[str, ...]) -> dict[str, list[Fit]]:
        """Fit each model by Vandewalle's method, and measure the fit as for the splines."""
        template, fits = self.template, {}
        for model in models:
            matrices = enumerate(register_fourier(np.stack(self.grey), self.reference, model))
            fits[model] = [
                template.evaluate(self._pyramid(t, m), template.to_warp(m)) for t, m in matrices
            ]
        return fits

    def flags(self, fits: list[Fit]) -> np.ndarray:
        """Say which frames have registered."""
        found = [self.template.has_registered(self.pyramids[t], fit) for t, fit in enumerate(fits)]
        return np.array(found) | (np.arange(len(fits)) == self.reference)

    def standard_errors(self, fits: list[Fit], model: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the standard errors of the parameters, and of the position of a corner."""
        template, nudges = self.template, 1e-7 * np.eye(motion.n_parameters(model))
        corner = motion.jacobian(model, np.zeros(len(nudges)), template.corners)
        errors, error = np.zeros((len(fits), len(nudges))), np.zeros(len(fits))
        for index, fit in enumerate(fits):
            if index != self.reference:
                covariance = template.covariance(fit, model)
                nudged = [template.to_matrix(fit.warp @ motion.to_matrix(model, n)) for n in nudges]
                here = motion.to_parameters(model, template.to_matrix(fit.warp))
                slope = (motion.to_parameters(model, nudged) - here).T / 1e-7
                errors[index] = np.sqrt(np.abs(np.diag(slope @ covariance @ slope.T)))
                error[index] = np.sqrt(abs(np.einsum("nap,pq,naq", corner, covariance, corner)) / 4)
        return errors, error

    def flow(
        self, found: Registration, fits: list[Fit], flags: np.ndarray, required: bool
    ) -> tuple[np.ndarray, float, np.ndarray]:
        """Return the local motion, its change to SBC, and the frames that have registered."""
        shape = self.grey[0].shape
        local = np.zeros((len(fits), *shape, 2), np.float32)
        reference = spline.coefficients(self.grey[self.reference])

        def bend(index: int) -> tuple[float, bool]:
            box = self.template.around(found.matrices[index], 16)
            frame, rigid = self.grey[index][box_slices(box)], found.positions(index, box)
            gain, offset = fits[index].exposure.astype(np.float32)
            counted = spline.within(rigid, shape, border=2)
            aligned = np.where(counted, gain * spline.sample(reference, rigid) + offset, frame)
            bent = local_motion(frame, aligned)
            pixels = spline.pixel_grid(frame.shape) + box[:2] + bent.shifts
            moved = motion.transform(found.matrices[index], pixels.reshape(-1, 2))
            moved = moved.reshape(rigid.shape)
            local[index][box_slices(box)] = moved - rigid
            if self.region is not None:
                x, y = np.rint(rigid[counted]).astype(int).T
                counted[counted] = self.region[y, x]
            if self.masks is not None:
                counted &= self.masks[index][box_slices(box)]
            n = max(counted.sum() / PYRAMIDS.correlated_pixels, 3)
            change = bent.parameters[counted].sum() * np.log(n)
            change -= bent.gain[counted].sum() / PYRAMIDS.correlated_pixels
            views = (
                smooth(v, PYRAMIDS.smoothing) for v in (frame, spline.sample(reference, moved))
            )
            matched = sign_agreement(*(detail(view)[counted] for view in views))
            usable = bool(flags[index]) or matched > FLOW.agreement
            return (float(change) + np.log(n) if usable else 0.0), usable

        # Flow is tried first on the frames that one transform fits worst. If it does not help
        # there, it is not tried on the rest.
        others = [t for t in range(len(fits)) if t != self.reference]
        registered = [t for t in others if flags[t]] or others
        scale = min((fits[t].scale for t in registered), default=1.0)
        worst = sorted(registered, key=lambda t: -fits[t].loss(scale))[: FLOW.trial_frames]
        results = dict(zip(worst, thread_map(bend, worst, self.n_jobs), strict=True))
        changes = [change for change, _ in results.values()]
        if changes and min(changes) >= 0 and not required:
            return local, float(np.mean(changes)) * len(registered), flags
        rest = [t for t in others if t not in results]
        results.update(zip(rest, thread_map(bend, rest, self.n_jobs), strict=True))
        usable = [t == self.reference or results[t][1] for t in range(len(fits))]
        return local, sum(change for change, _ in results.values()), np.array(usable)

    def _pyramid(self, index: int, near: np.ndarray) -> Pyramid:
        usable = None if self.masks is None else self.masks[index]
        self.pyramids[index] = self.template.surroundings(self.grey[index], usable, near)
        return self.pyramids[index]
