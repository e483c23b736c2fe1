from dataclasses import replace
from functools import cache
from itertools import islice

import cv2
import numpy as np
import pytest
from scipy import ndimage

from mssr_stats.datasets import picture, simulate_burst
from mssr_stats.frames.align.spline import pixel_grid
from mssr_stats.superres import psnr, reconstruct
from mssr_stats.superres.classical import back_projection, samples
from mssr_stats.superres.classical.interpolation import interpolation
from mssr_stats.superres.classical.methods import METHODS
from mssr_stats.superres.classical.normalized_convolution import normalized_convolution
from mssr_stats.superres.classical.papoulis_gerchberg import papoulis_gerchberg
from mssr_stats.superres.classical.pocs import pocs
from mssr_stats.superres.imaging.observations import Observations

QUICK = {"kriging": {"models": ["Exponential"]}}
INNER = np.s_[8:-8, 8:-8]


@cache
def burst(scale=2):
    return simulate_burst(picture("camera")[64:224, 176:336], scale, n_frames=4 * scale)


def run(frames, method, scale=2, **options):
    options = {"psf": 0.4, "motion": burst(scale).matrices[: len(frames)]} | options
    return reconstruct(frames, scale, method, **options)


def score(image, scale=2):
    return psnr(image[INNER], burst(scale).truth[INNER])


def bicubic(scale=2):
    return cv2.resize(
        burst(scale).frames[0], None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC
    )


def sampled(function, count=8, size=12):
    """Observations of a known function, and its values on the fine grid."""
    shifts = np.random.default_rng(1).uniform(-0.5, 0.5, (count, 1, 1, 2))
    shifts[0] = 0
    positions = (pixel_grid((size, size)) + shifts).astype(np.float32)
    values = function(*np.moveaxis(positions, -1, 0)).astype(np.float32)
    data = Observations(values, np.ones_like(values), positions, (size, size), 2, 0.4)
    return data, function(*samples.fine_centres(data).T).reshape(data.fine_shape)


@pytest.mark.parametrize("scale", [2, 4])
@pytest.mark.parametrize("method", METHODS)
def test_each_method_beats_bicubic_on_the_protocol(method, scale):
    found = run(burst(scale).frames, method, scale, motion="rigid")
    least = 2.0 if METHODS[method] and method != "robust" else 0.5
    assert score(found.image, scale) > score(bicubic(scale), scale) + least
    assert (found.sd is not None) == (method == "kriging")


@pytest.mark.parametrize("method", METHODS)
def test_little_information_gives_a_sound_image(method):
    frames = burst().frames[:, :16, :20]
    still = np.tile(np.eye(3), (3, 1, 1))
    one = run(frames[:1], method, **QUICK.get(method, {})).image
    assert psnr(one[4:-4, 4:-4], bicubic()[4:28, 4:36]) > 25
    repeated = run(frames[[0, 0, 0]], method, motion=still, **QUICK.get(method, {})).image
    np.testing.assert_allclose(repeated, one, atol=1e-5)
    np.testing.assert_allclose(run(np.full((3, 4, 4), 7.0), method).image, 7.0)


@pytest.mark.parametrize("method", METHODS)
def test_masked_pixels_and_units_do_not_matter(method):
    frames = burst().frames[:, :16, :20]
    mask = np.ones(frames.shape, bool)
    mask[::2, 4:9, 6:14] = False
    plain = run(frames, method, mask=mask, **QUICK.get(method, {})).image
    other = run(np.where(mask, 1e3 * frames - 50, 1e6), method, mask=mask, **QUICK.get(method, {}))
    np.testing.assert_allclose((other.image + 50) / 1e3, plain, atol=2e-3)


@pytest.mark.parametrize("method", [interpolation, normalized_convolution])
def test_a_plane_is_reproduced(method):
    data, truth = sampled(lambda x, y: 0.3 * x - 0.2 * y)
    np.testing.assert_allclose(method(data).image[3:-3, 3:-3], truth[3:-3, 3:-3], atol=0.02)


def test_papoulis_gerchberg_recovers_a_wave_that_each_frame_aliases():
    data, truth = sampled(lambda x, y: np.cos(np.pi * 15 * (x + 0.5) / 12), count=16)
    found = papoulis_gerchberg(data)
    assert found.details["Bandwidth"] >= 1.5
    assert np.std(found.image - truth) < 0.1 < 0.5 < np.std(data.enlarged() - truth)


def test_back_projection_converges_on_the_observations():
    data, truth = sampled(lambda x, y: np.sin(x) * np.cos(0.7 * y))
    operator = data.operator()
    data = replace(data, values=operator.forward(truth.astype(np.float32)))
    misfits = [
        np.std(operator.forward(image) - data.values)
        for image in islice(back_projection.steps(data), 60)
    ]
    assert np.all(np.diff(misfits) < 0) and misfits[-1] < 0.03 * misfits[0]


@pytest.mark.parametrize("noise", [0.004, 0.04])
def test_the_chosen_stop_is_near_the_best_one(noise):
    frames = burst().frames + np.random.default_rng(0).normal(0, noise, burst().frames.shape)
    best = max(score(run(frames, "back_projection", iterations=n).image) for n in 2 ** np.arange(8))
    assert score(run(frames, "back_projection").image) > best - 0.4


def test_pocs_ends_inside_its_sets():
    data, truth = sampled(lambda x, y: np.sin(x) * np.cos(0.7 * y), count=3)
    data = replace(data, values=data.operator().forward(truth.astype(np.float32)))
    image = pocs(data, bound=0, iterations=60).image
    assert np.abs(data.operator().forward(image) - data.values).max() < 0.005


@pytest.mark.parametrize(
    ("sturdy", "plain"),
    [("robust", "back_projection"), ("normalized_convolution", "interpolation")],
)
def test_the_robust_methods_ignore_a_passing_object(sturdy, plain):
    frames = burst().frames.copy()
    frames[3, 12:24, 12:24] = 1.0
    place = np.s_[28:44, 28:44]
    damage = {
        method: np.abs(run(frames, method).image - run(burst().frames, method).image)[place].mean()
        for method in (sturdy, plain)
    }
    assert damage[sturdy] < damage[plain] / 3


def test_kriging_errors_cover_the_blurred_scene_and_grow_in_a_gap():
    rng = np.random.default_rng(0)
    scene = ndimage.gaussian_filter(rng.normal(size=(96, 96)), 3)
    made = simulate_burst(scene / scene.std(), n_frames=6, psf=0.0, noise=0.1)
    mask = np.ones((24, 24), bool)
    mask[8:14, 8:14] = False
    found = reconstruct(made.frames, 2, "kriging", motion=made.matrices, mask=mask)
    assert 0.88 < np.mean(np.abs(found.image - made.truth) < 1.96 * found.sd) < 0.995
    assert found.sd[22, 22] > 3 * np.median(found.sd)


@pytest.mark.parametrize(
    ("method", "option", "value"),
    [
        ("interpolation", "kind", "spline"),
        ("papoulis_gerchberg", "bandwidth", 5),
        ("back_projection", "iterations", -1),
        ("robust", "iterations", 2.5),
        ("pocs", "bound", -1),
        ("normalized_convolution", "support", 0),
    ],
)
def test_a_bad_option_is_named(method, option, value):
    with pytest.raises(ValueError, match=option):
        run(burst().frames, method, **{option: value})
