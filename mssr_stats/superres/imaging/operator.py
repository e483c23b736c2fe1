"""The imaging operator: how a sharp image becomes blurred, moved, coarse frames."""

from collections.abc import Callable
from functools import cached_property

import cv2
import numpy as np

from mssr_stats.arguments import check_choice
from mssr_stats.frames.align import spline

ORDERS = ("blur-warp", "warp-blur")
PIXEL_VARIANCE = 1 / 12  # of a uniform square pixel, along one axis

LinearMap = Callable[[np.ndarray], np.ndarray]


def to_fine(positions: np.ndarray, scale: int) -> np.ndarray:
    """Convert coarse positions to fine ones, on the grid of `cv2.resize`."""
    return (positions + 0.5) * scale - 0.5


def to_coarse(positions: np.ndarray, scale: int) -> np.ndarray:
    """Convert fine positions to coarse ones."""
    return (positions + 0.5) / scale - 0.5


def bicubic(frame: np.ndarray, scale: int) -> np.ndarray:
    """Enlarge a frame by bicubic interpolation, in floating point."""
    values = frame if frame.dtype == np.float32 else frame.astype(float)
    return cv2.resize(values, None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC)


class ImagingOperator:
    """The matrix-free map A from one fine image to all coarse frames, and its exact adjoint.

    ``order="blur-warp"`` is g = D M B f (dissertation, eq. 5.9): blur the image, then read it
    where each coarse pixel lies. ``"warp-blur"`` is g = D V W f (eq. 5.8): move the image onto
    each frame's fine grid, then blur and decimate. They differ where the motion changes the
    size of things. Images and frames are float32 or float64, and results keep the type.

    Args:
        positions: Shape (T, h, w, 2): the (x, y) of every frame's pixels, in coarse pixels of the
            image.
        shape: The image's height and width in coarse pixels.
        scale: Fine pixels to one coarse pixel.
        psf: Standard deviation of the whole Gaussian blur, in coarse pixels. A fine pixel is
            already the mean over its own area, so that share of the blur is not applied again.

    Examples:
        >>> operator = ImagingOperator(spline.pixel_grid((4, 4))[None], (4, 4), scale=3, psf=0.4)
        >>> operator.forward(np.full((12, 12), 7.0))[0, 0].round(6)
        array([7., 7., 7., 7.])
    """

    def __init__(
        self,
        positions: np.ndarray,
        shape: tuple[int, int],
        scale: int,
        psf: float,
        order: str = "blur-warp",
    ) -> None:
        check_choice("order", order, ORDERS)
        self.positions = np.asarray(positions, np.float32)
        self.shape, self.scale, self.psf, self.order = shape, scale, psf, order
        self.fine_shape = (shape[0] * scale, shape[1] * scale)
        self.blur_variance = max((psf * scale) ** 2 - PIXEL_VARIANCE, 0.0)  # fine pixels squared
        self._points = to_fine(self.positions, scale)
        self._blur_to_spline = _filter(self.blur_variance, to_spline=True)

    @cached_property
    def inside(self) -> np.ndarray:
        """Which coarse pixels fall on the image, shape (T, h, w). The others repeat its edge."""
        return spline.within(self.positions, self.shape)

    def frame(self, index: int) -> "ImagingOperator":
        """Return the operator of one frame, whose frames have shape (1, h, w)."""
        return ImagingOperator(
            self.positions[index][None], self.shape, self.scale, self.psf, self.order
        )

    def blur(self, image: np.ndarray) -> np.ndarray:
        """Apply the blur alone, which is its own adjoint."""
        return _filter(self.blur_variance, to_spline=False)(image)

    def forward(self, image: np.ndarray) -> np.ndarray:
        """Return the frames A x, shape (T, h, w)."""
        if self.order == "blur-warp":
            return spline.sample(spline.pad(self._blur_to_spline(image)), self._points)
        sharp = spline.pad(_filter(0.0, to_spline=True)(image))
        warped = (spline.sample(sharp, points) for points in self._warps)
        return np.stack([self._camera.forward(view)[0] for view in warped])

    def forward_channels(self, image: np.ndarray) -> np.ndarray:
        """Return the frames of a grey or colour image, shape (T, h, w, channels)."""
        planes = np.moveaxis(np.atleast_3d(image), 2, 0)
        return np.stack([self.forward(np.ascontiguousarray(plane)) for plane in planes], axis=-1)

    def adjoint(self, frames: np.ndarray) -> np.ndarray:
        """Return the image A' y."""
        if self.order == "blur-warp":
            return self._blur_to_spline(
                spline.fold(spline.spread(frames, self._points, self.fine_shape))
            )
        views = np.stack([self._camera.adjoint(frame[None]) for frame in frames])
        return _filter(0.0, to_spline=True)(
            spline.fold(spline.spread(views, self._warps, self.fine_shape))
        )

    def normal(self, weights: np.ndarray) -> LinearMap:
        """Return the map x -> A' diag(weights) A x, for images of the type of `weights`.

        In the blur-warp order the frames are summed once into a local stencil, so that each use
        costs the same for any number of frames.
        """
        if self.order == "warp-blur":
            return lambda image: self.adjoint(weights * self.forward(image))
        stencil, blur = spline.gram(weights, self._points, self.fine_shape), self._blur_to_spline
        return lambda image: blur(spline.fold(spline.apply_gram(stencil, spline.pad(blur(image)))))

    def gradient(self, image: np.ndarray) -> np.ndarray:
        """Return the blurred image's x and y slopes at each coarse pixel, shape (2, T, h, w)."""
        padded = spline.pad(self._blur_to_spline(image))
        return spline.sample_with_gradient(padded, self._points)[1:] * self.scale

    @cached_property
    def _camera(self) -> "ImagingOperator":
        """Blur and decimation in a frame's own coordinates."""
        height, width = self.positions.shape[1:3]
        return ImagingOperator(
            spline.pixel_grid((height, width))[None], (height, width), self.scale, self.psf
        )

    @cached_property
    def _warps(self) -> np.ndarray:
        """Where each frame's fine pixels lie on the image, shape (T, h q, w q, 2)."""
        q = self.scale
        extended = np.pad(
            self._points, ((0, 0), (1, 1), (1, 1), (0, 0)), "reflect", reflect_type="odd"
        )
        return np.stack([cv2.resize(points, None, fx=q, fy=q)[q:-q, q:-q] for points in extended])


def _filter(variance: float, to_spline: bool) -> LinearMap:
    """Return a Gaussian blur with mirrored edges, and if asked on to B-spline coefficients.

    The taps come from the transfer function, because a sampled Gaussian under about half a pixel
    wide blurs too little.
    """
    radius = int(np.ceil(2.5 * np.sqrt(variance))) + 5
    frequency = 2 * np.pi * np.fft.rfftfreq(8 * radius)
    transfer = np.exp(-0.5 * variance * frequency**2)
    if to_spline:
        transfer *= 3 / (2 + np.cos(frequency))
    half = np.fft.irfft(transfer)[: radius + 1]
    half[-1] /= 2  # halving the last tap cancels the ripple of an alternating tail
    taps = np.concatenate([half[:0:-1], half])
    taps /= taps.sum()
    return lambda image: cv2.sepFilter2D(image, -1, taps, taps, borderType=cv2.BORDER_REFLECT)
