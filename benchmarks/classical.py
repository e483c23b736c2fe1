"""The seven classical super-resolution methods, and Fourier registration, on the test protocol."""

import numpy as np
import pandas as pd

import mssr_stats as ms
from benchmarks.common import show, timed
from benchmarks.superres import FRAMES, PROTOCOL, ecc, psnr, scene
from mssr_stats.frames.align.motion import motion_error
from mssr_stats.superres.classical.methods import METHODS


def methods(bursts: list[ms.datasets.SimulatedBurst], scale: int) -> None:
    found = [
        ms.superres.compare_methods(b.frames, scale, b.truth, METHODS, 0.4, progress=False)
        for b in bursts
    ]
    tables = pd.concat([one.table for one in found]).groupby("method", sort=False)
    least_gain = (
        pd.concat([one.table["psnr"] - one.table.at["bicubic", "psnr"] for one in found])
        .groupby("method")
        .min()
    )
    for name, row in tables.mean().iterrows():
        measured = f"{row['psnr']:.2f} dB, SSIM {row['ssim']:.3f}"
        if name == "bicubic":
            show(f"x{scale}, bicubic", measured)
        else:
            measured += f", {tables['seconds'].median()[name]:.2f} s"
            show(
                f"x{scale}, {name}", measured, "over bicubic on every picture", least_gain[name] > 0
            )
    best = [
        max(
            psnr(
                ms.superres.reconstruct(
                    b.frames,
                    scale,
                    "back_projection",
                    0.4,
                    one.results["pocs"].motion,
                    iterations=n,
                ).image,
                b.truth,
            )
            for n in (8, 12, 16, 24, 32, 48, 64, 96, 128)
        )
        for b, one in zip(bursts, found, strict=True)
    ]
    show(f"x{scale}, back_projection stopped by the truth", f"{np.mean(best):.2f} dB")


def registration(bursts: list[ms.datasets.SimulatedBurst], scale: int) -> None:
    ways = {
        "Fourier registration": lambda f: (
            ms.superres.register(f, "rigid", method="fourier").matrices
        ),
        "OpenCV ECC": ecc,
    }
    for name, way in ways.items():
        seconds, found = timed(lambda way=way: [way(burst.frames) for burst in bursts])
        errors = [
            motion_error(matrices, b.matrices, b.frames.shape[1:])[1:]
            for matrices, b in zip(found, bursts, strict=True)
        ]
        show(
            f"x{scale}, {name}: RMS error",
            f"{np.sqrt(np.mean(np.square(errors))):.3f} pixels, {seconds / len(bursts):.2f} s",
        )


def main() -> None:
    for scale in (2, 4):
        bursts = [
            ms.datasets.simulate_burst(scene(name), scale, FRAMES[scale]) for name in PROTOCOL
        ]
        methods(bursts, scale)
        registration(bursts, scale)
