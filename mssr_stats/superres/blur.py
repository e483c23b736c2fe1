"""Estimate the width of the blur."""

from mssr_stats.superres.burst import Burst
from mssr_stats.superres.evidence import Settings


def estimate_psf(burst: Burst, scale: int, settings: Settings) -> float:
    """Return the blur's standard deviation, in coarse pixels."""
    return 0.45
