"""A simulated road, filmed by a shaking camera, with every truth known."""

from __future__ import annotations

from dataclasses import dataclass, field

import cv2
import numpy as np

from mssr_stats.datasets.road_paint import paint_street, paint_vehicle
from mssr_stats.frames.align.motion import corners, scale_matrix, shift_matrix, to_matrix, transform
from mssr_stats.frames.io.images import cast, to_grey
from mssr_stats.frames.io.regions import Box, box_slices
from mssr_stats.runtime import require_memory

_FPS = 25


@dataclass(eq=False)
class _Vehicle:
    paint: np.ndarray  # (h, w, 4) on the drawing grid: colour and opacity
    poses: np.ndarray  # (T, 3, 3): paint pixels -> frame 0


@dataclass(eq=False)
class _World:
    """The street and its vehicles, drawn `density` times as finely as the frames."""

    street: np.ndarray
    to_street: np.ndarray  # (T, 3, 3): frame t -> street pixels
    matrices: np.ndarray
    vehicles: list[_Vehicle]
    density: int

    def draw(self, index: int, box: Box) -> tuple[np.ndarray, np.ndarray]:
        """Return a box of a frame on the drawing grid, and the vehicle seen at each pixel."""
        size = (self.density * (box[2] - box[0]), self.density * (box[3] - box[1]))
        to_frame = shift_matrix(*box[:2]) @ scale_matrix(1 / self.density)
        picture = _sample(self.street, self.to_street[index] @ to_frame, size)
        labels = np.zeros(size[::-1], np.uint8)
        for label, vehicle in enumerate(self.vehicles, 1):
            to_paint = np.linalg.solve(vehicle.poses[index], self.matrices[index] @ to_frame)
            layer = _sample(vehicle.paint, to_paint, size)
            opacity = layer[..., 3:].clip(0, 1)
            picture += opacity * (layer[..., :3] - picture)
            labels[opacity[..., 0] > 0.5] = label
        return picture, labels

    def boxes(self, index: int, shape: tuple[int, int], margin: int) -> list[Box]:
        """Return the box of each vehicle that a frame shows."""
        boxes = []
        for vehicle in self.vehicles:
            to_frame = np.linalg.solve(self.matrices[index], vehicle.poses[index])
            outline = transform(to_frame, corners(vehicle.paint.shape))
            edges = [*(outline.min(axis=0) - margin), *(outline.max(axis=0) + margin + 1)]
            x0, y0, x1, y1 = np.clip(edges, 0, shape[::-1] * 2).astype(int).tolist()
            if x1 > x0 and y1 > y0:
                boxes.append((x0, y0, x1, y1))
        return boxes


@dataclass(eq=False, repr=False)
class RoadScene:
    """A simulated clip and its truth. Values run from 0 to 255.

    Attributes:
        frames: Shape (T, H, W, 3) or (T, H, W).
        labels: 0 on the background, and 1, 2, ... on the objects, in each frame's own coordinates.
            Shape (T, H, W).
        background: Frame 0 without objects, noise or overlay. Shape (H, W, 3) or (H, W).
        matrices: The camera's motion: frame t's `(x, y, 1)` to frame 0's. Shape (T, 3, 3).
        overlay: The burnt-in clock.
    """

    frames: np.ndarray
    labels: np.ndarray
    background: np.ndarray
    matrices: np.ndarray
    overlay: Box | None
    scale: int
    psf: float
    _world: _World = field(repr=False)

    def __repr__(self) -> str:
        return f"<RoadScene: frames {self.frames.shape}, {len(self._world.vehicles)} objects>"

    @property
    def masks(self) -> np.ndarray:
        """True on the objects, shape (T, H, W)."""
        return self.labels > 0

    def truth(self, index: int) -> np.ndarray:
        """Return a frame at `scale` times the resolution, without blur, noise or overlay."""
        picture = cv2.resize(self._draw(index)[0], None, None, 0.5, 0.5, cv2.INTER_AREA)
        return picture if self.frames.ndim == 4 else to_grey(picture)

    def truth_labels(self, index: int) -> np.ndarray:
        """Return a frame's `labels` on the grid of `truth`."""
        return self._draw(index)[1][::2, ::2]

    def object_matrices(self, label: int, reference: int = 0) -> np.ndarray:
        """Return the matrices (T, 3, 3) that take an object from each frame to `reference`."""
        to_frames = np.linalg.solve(self.matrices, self._world.vehicles[label - 1].poses)
        return to_frames[reference] @ np.linalg.inv(to_frames)

    def _draw(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        height, width = self.frames.shape[1:3]
        return self._world.draw(index, (0, 0, width, height))


def road_scene(
    n_frames: int = 40,
    shape: tuple[int, int] = (120, 160),
    *,
    n_objects: int = 2,
    speed: tuple[float, float] = (3.0, 8.0),
    crossing: bool = False,
    growth: float = 0.0,
    standing: float = 0.0,
    shake: float = 1.5,
    pan: float = 0.0,
    overlay: bool = False,
    colour: bool = True,
    scale: int = 2,
    psf: float = 0.4,
    noise: float = 2.0,
    random_state: int | None = 0,
) -> RoadScene:
    """Simulate textured vehicles on a road, filmed by a shaking camera.

    The scene is drawn at twice `scale` times the frames' resolution, then blurred, sampled, given
    noise and rounded, so that the frames owe nothing to the package's own imaging operator. All
    objects are in view in the middle frame. One that leaves comes round again.

    Args:
        n_frames, shape: The number of frames, and their height and width.
        n_objects: Vehicles, in two lanes that run opposite ways.
        speed: The range of their speeds, in pixels a frame.
        crossing: Let the lanes overlap, so that object 2 passes in front of object 1 in the middle
            frame.
        growth: The objects' relative growth a frame, such as 0.01.
        standing: The share of the clip, around its middle, for which object 1 stands still.
        shake: The camera's largest shift in pixels. It also turns by up to a fifth as many degrees.
        pan: The camera's steady motion to the right, in pixels a frame.
        overlay: Burn in a running clock that stays fixed in the frame.
        colour: RGB or grey frames.
        scale: The enlargement of `RoadScene.truth`.
        psf, noise: Standard deviations of the blur, in pixels, and of the noise, in grey levels of
            255.

    >>> scene = road_scene(10, (60, 80))
    >>> scene.frames.shape, scene.truth(5).shape, np.unique(scene.labels[5]).tolist()
    ((10, 60, 80, 3), (120, 160, 3), [0, 1, 2])
    """
    height, width = shape = (int(shape[0]), int(shape[1]))
    if n_frames < 1 or min(shape) < 32 or scale < 1 or not 0 <= n_objects <= 255:
        raise ValueError(
            "A road scene needs at least 1 frame of 32 x 32, a scale of at least 1 and 0 to 255 "
            f"objects; got {n_frames} frames of {width} x {height}, scale {scale} and {n_objects}."
        )
    if min(shake, psf, noise, speed[0]) < 0 or not 0 <= standing <= 1:
        raise ValueError("shake, psf, noise and speed cannot be negative, and standing is 0 to 1.")
    density = 2 * scale
    require_memory(
        int(height * (4 * n_frames * width + 40 * density**2 * (width + abs(pan) * n_frames))),
        f"A road scene of {n_frames:,} frames of {width} x {height}",
        "Ask for fewer or smaller frames.",
    )
    camera_rng, street_rng, vehicle_rng, noise_rng = np.random.default_rng(random_state).spawn(4)
    matrices = _camera_path(n_frames, shape, shake, pan, camera_rng)
    seen = transform(matrices, corners(shape)).reshape(-1, 2)
    margin = 3 + int(np.ceil(4 * psf))
    low, high = np.floor(seen.min(axis=0)) - 2 * margin, np.ceil(seen.max(axis=0)) + 2 * margin
    extent = (density * (high - low)).astype(int)
    top = int(-low[1] * density)
    street = paint_street((extent[1], extent[0]), top, height * density, street_rng)

    def vehicle(number: int) -> _Vehicle:
        """Paint one vehicle and plan its drive."""
        lane, place = number % 2, number // 2
        in_lane = (n_objects + 1 - lane) // 2
        length = min(vehicle_rng.uniform(0.24, 0.3), 0.7 / in_lane) * width
        tall = vehicle_rng.uniform(0.19, 0.22) * height
        paint = paint_vehicle((round(tall * density), round(length * density)), number, vehicle_rng)

        frames = np.arange(n_frames)
        time = frames - n_frames // 2.0
        time = np.sign(time) * np.maximum(np.abs(time) - (number == 0) * standing * n_frames / 2, 0)
        velocity = vehicle_rng.uniform(*speed) * (1 - 2 * lane)
        start = width * (place + 0.5) / in_lane
        if not crossing:
            start += width * (0.12 if lane else -0.12) / in_lane
        lap = width + 3 * length
        x = (start + velocity * time + 1.5 * length) % lap - 1.5 * length
        age = (x - start) / (velocity or 1)  # frames since it last passed `start`
        y = height * ((0.58, 0.68) if crossing else (0.485, 0.765))[lane]
        sway = (
            0.015
            * height
            * np.sin(vehicle_rng.uniform(0.15, 0.25) * age + vehicle_rng.uniform(0, 2 * np.pi))
        )
        angle = vehicle_rng.uniform(-0.001, 0.001) * age
        size = np.clip(growth * age, -0.7, 0.7) - np.log(density)
        centre = shift_matrix(-(paint.shape[1] - 1) / 2, -(paint.shape[0] - 1) / 2)
        poses = np.column_stack([x + pan * frames, y + sway, angle, size])
        return _Vehicle(paint, np.array([to_matrix("similarity", pose) for pose in poses]) @ centre)

    to_street = scale_matrix(density) @ shift_matrix(*-low) @ matrices
    world = _World(street, to_street, matrices, [*map(vehicle, range(n_objects))], density)

    blurred_street = _blur(street, psf * density)
    frames = np.empty((n_frames, *shape, 3) if colour else (n_frames, *shape), np.uint8)
    labels = np.zeros((n_frames, *shape), np.uint8)
    clock = None
    for index in range(n_frames):
        picture = _sample(blurred_street, to_street[index], (width, height))
        for box in world.boxes(index, shape, margin):
            at = box_slices(box)
            picture[at], labels[index][at] = _film(world, index, box, psf, margin)
        picture = picture if colour else to_grey(picture)
        picture += noise * noise_rng.standard_normal(picture.shape, np.float32)
        frames[index] = cast(picture, np.uint8)
        if overlay:
            clock = _burn_clock(frames[index], index)
    background = _sample(blurred_street, to_street[0], (width, height))
    background = background if colour else to_grey(background)
    return RoadScene(frames, labels, background, matrices, clock, scale, psf, world)


def _camera_path(
    n_frames: int, shape: tuple[int, int], shake: float, pan: float, rng: np.random.Generator
) -> np.ndarray:
    centre = shift_matrix((shape[1] - 1) / 2, (shape[0] - 1) / 2)
    jolts = rng.uniform(-shake, shake, (n_frames, 3)) * [1, 1, np.radians(0.2)]
    jolts[0] = 0
    jolts[:, 0] += pan * np.arange(n_frames)
    return centre @ np.array([to_matrix("rigid", jolt) for jolt in jolts]) @ np.linalg.inv(centre)


def _film(
    world: _World, index: int, box: Box, psf: float, margin: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the blurred and sampled picture of a box, and its labels."""
    x0, y0, x1, y1 = box
    density = world.density
    picture, labels = world.draw(index, (x0 - margin, y0 - margin, x1 + margin, y1 + margin))
    to_drawing = scale_matrix(density) @ shift_matrix(margin, margin)
    centres = slice(margin * density + density // 2, -margin * density, density)
    sampled = _sample(_blur(picture, psf * density), to_drawing, (x1 - x0, y1 - y0))
    return sampled, labels[centres, centres]


def _burn_clock(frame: np.ndarray, index: int) -> Box:
    height, width = frame.shape[:2]
    box = (2, 2, width * 2 // 5, max(height // 9, 10))
    plate = np.zeros((24, 120), np.uint8)
    text = f"12:{index // (60 * _FPS) % 60:02d}:{index // _FPS % 60:02d}"
    cv2.putText(plate, text, (6, 19), cv2.FONT_HERSHEY_SIMPLEX, 0.7, 255, 2, cv2.LINE_AA)
    small = cv2.resize(plate, (box[2] - box[0], box[3] - box[1]), interpolation=cv2.INTER_AREA)
    frame[box_slices(box)] = small if frame.ndim == 2 else small[..., None]
    return box


def _sample(picture: np.ndarray, matrix: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    flags = cv2.INTER_LANCZOS4 | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(picture, matrix[:2], size, flags=flags)


def _blur(picture: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(picture, (0, 0), sigma) if sigma > 0 else picture
