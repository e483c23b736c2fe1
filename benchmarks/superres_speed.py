"""Super-resolution: time and memory, beside a plain sparse-matrix solve."""

import tempfile
from pathlib import Path

import cv2
import numpy as np
from scipy import ndimage, sparse
from scipy.sparse.linalg import LinearOperator, cg

import mssr_stats as ms
from benchmarks.common import measure_python, show, timed
from benchmarks.superres import PROTOCOL, bicubic, psnr, scene


def imaging_matrix(
    matrices: np.ndarray, size: int, sigma: float
) -> tuple[sparse.csr_array, np.ndarray]:
    """Return the Gaussian weights of Cristani et al.'s eqs. 3 and 4 at x2, and the rows kept."""
    y, x = np.mgrid[:size, :size].reshape(2, -1)
    centres = (
        2 * np.concatenate((matrices @ np.stack([x, y, np.ones_like(x)]))[:, :2], axis=1) + 0.5
    )
    kept = ((centres > -0.5) & (centres < 2 * size - 0.5)).all(axis=0)
    taps = np.floor(centres[:, kept, None]).astype(np.int32) + np.arange(-2, 4, dtype=np.int32)
    weights = np.exp(-((taps - centres[:, kept, None]) ** 2) / (2 * sigma**2))
    weights /= weights.sum(axis=2, keepdims=True)
    taps = taps.clip(0, 2 * size - 1)
    values = (weights[1][:, :, None] * weights[0][:, None]).ravel()
    columns = (taps[1][:, :, None] * 2 * size + taps[0][:, None]).ravel()
    starts = np.arange(0, len(values) + 1, 36, dtype=np.int32)
    return sparse.csr_array((values, columns, starts), (kept.sum(), 4 * size**2)), kept


def sparse_solve(
    frames: np.ndarray, post: ms.superres.Posterior, rounds: int, steps: int
) -> np.ndarray:
    """Solve with the edge prior by SciPy's CG. Motion, noise and strength come from `post`."""
    size = 2 * frames.shape[1]
    imaging, kept = imaging_matrix(post.motion.matrices, frames.shape[1], np.sqrt(0.8**2 - 1 / 12))
    right = imaging.T @ frames.ravel()[kept]
    step, mean = (
        sparse.diags_array(d, offsets=(0, 1), shape=(size - 1, size))
        for d in ((-1.0, 1.0), (0.5, 0.5))
    )
    across, down, twist = (
        sparse.kron(*p, "csr") for p in ((mean, step), (step, mean), (step, step / 2))
    )
    cells = sparse.vstack([across, down, twist], "csr")
    image = bicubic(frames[0], 2).ravel()
    for _ in range(rounds):
        gx, gy = ((d @ image).reshape(size - 1, -1) for d in (across, down))
        xx, xy, yy = (ndimage.gaussian_filter(p, 0.8).ravel() for p in (gx * gx, gx * gy, gy * gy))
        floor = 0.05 * np.mean(xx + yy)
        xx, yy = xx + floor, yy + floor
        factor = post.strength * post.noise**2 / (xx * yy - xy**2)
        a, b, c, k = (sparse.diags_array(factor * v) for v in (yy, -xy, xx, xx + yy - 2 * abs(xy)))
        prior = cells.T @ sparse.block_array([[a, b, None], [b, c, None], [None, None, k]]) @ cells
        system = LinearOperator(
            prior.shape, lambda x, q=prior: imaging.T @ (imaging @ x) + q @ x, dtype=float
        )
        image = cg(system, right, image, rtol=1e-9, maxiter=steps)[0]
    return image.reshape(size, size)


def protocol() -> None:
    budgets = ((2, 10), (3, 10), (3, 15), (4, 15), (4, 25), (6, 30))  # rounds and steps, rising
    own, plain, blind, spread, gaps, bare = [], [], [], [], [], []
    for name in PROTOCOL:
        burst = ms.datasets.simulate_burst(scene(name))
        frames = burst.frames
        seconds, post = timed(lambda f=frames: ms.superres.reconstruct(f, psf=0.4), repeats=2)
        own.append(seconds)
        known = {"motion": post.motion, "noise": post.noise, "strength": post.strength}
        bare.append(timed(lambda f=frames, k=known: ms.superres.reconstruct(f, psf=0.4, **k))[0])
        blind.append(timed(lambda f=frames: ms.superres.reconstruct(f))[0])
        spread.append(timed(lambda p=post: p.sd)[0])
        for budget in budgets:
            seconds, image = timed(lambda f=frames, p=post, b=budget: sparse_solve(f, p, *b))
            if (gap := psnr(post.image, burst.truth) - psnr(image, burst.truth)) < 0.1:
                break
        plain.append(seconds)
        gaps.append(gap)
    mean, ratio = np.mean(own), np.sum(plain) / np.sum(own)
    show("x2 protocol, mean image with registration", f"{mean:.2f} s", "about 2 s", mean <= 2)
    show("The same with the PSF estimated", f"{np.mean(blind):.2f} s")
    show("The standard deviation, 64 draws", f"{np.mean(spread):.2f} s")
    measured = f"{ratio:.1f} times ({np.mean(plain):.2f} s, {np.mean(gaps):.2f} dB short)"
    show(
        "Ours in full, against a SciPy sparse solve that is given the rest",
        measured,
        ">= 2",
        ratio >= 2,
    )
    ratio = np.sum(plain) / np.sum(bare)
    measured = f"{ratio:.1f} times ({np.mean(bare):.2f} s)"
    show("The same, with both given motion, noise and strength", measured, ">= 2", ratio >= 2)


def large_frames() -> None:
    mosaic = np.block([[scene(PROTOCOL[(i + j) % 4]) for i in range(3)] for j in range(2)])
    picture = cv2.resize(mosaic, (2560, 1440), interpolation=cv2.INTER_CUBIC)
    rng, frames = np.random.default_rng(0), []
    for index in range(8):
        matrix = cv2.getRotationMatrix2D((1280, 720), rng.uniform(-0.2, 0.2) * (index > 0), 1)
        matrix[:, 2] += rng.uniform(-3, 3, 2) * (index > 0)
        moved = cv2.warpAffine(
            picture, matrix, (2560, 1440), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT
        )
        frames.append(cv2.resize(moved, (1280, 720), interpolation=cv2.INTER_AREA))
    noisy = np.rint(255 * np.array(frames) + rng.normal(0, 2, (8, 720, 1280))).clip(0, 255)
    with tempfile.TemporaryDirectory() as folder:
        for width, height in ((640, 360), (1280, 720)):
            path = Path(folder, "frames.npy")
            np.save(path, noisy[:, :height, :width].astype(np.uint8))
            code = f"import mssr_stats as ms; ms.superres.reconstruct({str(path)!r}, psf=0.35)"
            seconds, peak = measure_python(code)
            rate = seconds / width / height * 1e6
            measured = f"{peak:.0f} MB, {seconds:.1f} s ({rate:.0f} s a megapixel)"
            show(
                f"8 frames of {width} x {height} at x2", measured, "< 4000 MB, linear", peak < 4000
            )


def main() -> None:
    protocol()
    large_frames()


if __name__ == "__main__":
    main()
