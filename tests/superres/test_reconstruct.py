import pickle

import cv2
import joblib
import numpy as np
import pytest
from scipy.ndimage import gaussian_filter, map_coordinates

from mssr_stats.datasets import picture, simulate_burst
from mssr_stats.frames.align.motion import motion_error
from mssr_stats.superres import reconstruct, register
from mssr_stats.superres.imaging import tiles

CROP = np.s_[64:256, 160:352]  # frames of 48 x 48 at scale 2


def psnr(image, truth):
    return -10 * np.log10(np.mean((image - truth)[6:-6, 6:-6] ** 2))


def bicubic(frame):
    return cv2.resize(frame, None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC)


@pytest.fixture(scope="module")
def burst():
    return simulate_burst(picture("camera")[CROP])


@pytest.fixture(scope="module")
def post(burst):
    return reconstruct(burst.frames, psf=0.4)


def test_the_simulator_follows_the_protocol():
    burst = simulate_burst("camera")
    error = (bicubic(burst.frames[0]) - burst.truth)[8:-8, 8:-8]
    assert -10 * np.log10(np.mean(error**2)) == pytest.approx(28.199, abs=1e-3)


def test_it_recovers_image_noise_and_motion(burst, post):
    assert psnr(post.image, burst.truth) > psnr(bicubic(burst.frames[0]), burst.truth) + 6
    assert post.noise == pytest.approx(2 / 255, rel=0.1)
    refined, first = (
        motion_error(m.matrices, burst.matrices, (48, 48)).mean()
        for m in (post.motion, register(burst.frames))
    )
    assert refined < min(first, 0.01)
    assert np.nanstd(post.residuals) < post.noise
    assert np.nanstd(post.predict(burst.matrices) - burst.frames) < 1.5 * post.noise


def test_intervals_cover_the_truth():
    burst = simulate_burst("camera")
    low, high = reconstruct(burst.frames, psf=0.4).interval(0.95)
    held, edges = (low < burst.truth) & (burst.truth < high), np.hypot(*np.gradient(burst.truth))
    assert 0.92 < held.mean() < 0.98
    assert held[edges > np.quantile(edges, 0.9)].mean() > 0.88


@pytest.mark.parametrize("psf", [0.35, 0.7])
def test_the_blur_is_estimated(psf):
    burst = simulate_burst(picture("camera")[CROP], psf=psf)
    assert reconstruct(burst.frames).psf == pytest.approx(psf, rel=0.15)


@pytest.mark.parametrize(
    "options", [{"prior": "matern"}, {"prior": "squared_exponential"}, {"order": "warp-blur"}]
)
def test_other_priors_and_the_other_order_beat_bicubic(burst, options):
    found = reconstruct(burst.frames, psf=0.4, **options)
    assert psnr(found.image, burst.truth) > psnr(bicubic(burst.frames[0]), burst.truth) + 3


@pytest.mark.parametrize("given", [False, True])
def test_one_unrelated_frame_costs_under_a_decibel(burst, post, given):
    frames = burst.frames.copy()
    frames[4] = simulate_burst(picture("gravel")[CROP]).frames[0]
    found = reconstruct(frames, psf=0.4, motion=burst.matrices if given else None)
    assert psnr(found.image, burst.truth) > psnr(post.image, burst.truth) - 1
    assert ("mostly disagree: 4" if given else "did not register: 4") in found.summary()


def test_occlusions_lose_their_weight(burst, post):
    frames = burst.frames.copy()
    frames[2, 10:22, 10:22], frames[5, 24:36, 20:32] = 1.0, 0.0
    found = reconstruct(frames, psf=0.4, motion="rigid")
    assert psnr(found.image, burst.truth) > psnr(post.image, burst.truth) - 0.5
    assert np.median(found.weights[2, 10:22, 10:22]) < 0.01 < 0.99 < np.median(found.weights[3])


def test_frames_with_their_own_blur_are_discounted():
    soft = gaussian_filter(picture("camera")[CROP] / 255, 2.5)
    burst = simulate_burst(soft, noise=0.001)
    frames, widths = burst.frames, np.random.default_rng(0).uniform(0, 1.2, (8, 2))
    frames[1:] = [gaussian_filter(f, w) for f, w in zip(frames[1:], widths, strict=False)]
    found = reconstruct(frames, psf=0.4)
    assert psnr(found.image, burst.truth) > psnr(bicubic(frames[0]), burst.truth)
    assert "differ by more than their noise" in found.summary()


def test_a_single_frame_and_copies_of_it_are_equally_uncertain(burst, post):
    single = reconstruct(burst.frames[:1], psf=0.4)
    assert psnr(single.image, burst.truth) > psnr(bicubic(burst.frames[0]), burst.truth) + 1
    assert single.sd.mean() > 1.3 * post.sd.mean()
    copies = burst.frames[[0] * 6]
    copies[3:] += np.random.default_rng(0).normal(0, 5e-4, copies[3:].shape)  # as if re-encoded
    repeated = reconstruct(copies, psf=0.4)
    np.testing.assert_allclose(repeated.sd, single.sd, rtol=1e-3)
    assert "extra frames added nothing" in repeated.summary()


def test_doubled_frames_and_copied_blocks_do_not_narrow_the_intervals(burst):
    order = [0, 0, 1, 1, 2, 2]
    once = reconstruct(burst.frames[:3], psf=0.4, motion=burst.matrices[:3])
    frames = burst.frames[order]
    assert reconstruct(frames, psf=0.4).frames == [0, 2, 4]
    frames[1::2, :8] += np.random.default_rng(0).normal(0, 0.02, (3, 8, 48))  # only these are new
    twice = reconstruct(frames, psf=0.4, motion=burst.matrices[order])
    assert twice.sd[30:].mean() > 0.97 * once.sd[30:].mean()


def test_a_still_camera_lowers_only_the_noise():
    clean = simulate_burst(picture("camera")[CROP], n_frames=1, noise=0).frames
    found = reconstruct(clean + np.random.default_rng(0).normal(0, 0.01, (6, 48, 48)), psf=0.4)
    assert len(found.frames) == 6
    assert "added nothing to the resolution" in found.summary()


def test_a_lone_noisy_frame_is_not_sharpened_into_noise():
    burst = simulate_burst(picture("camera")[CROP], n_frames=1, noise=0.05)
    found = reconstruct(burst.frames)
    assert psnr(found.image, burst.truth) > psnr(bicubic(burst.frames[0]), burst.truth)


@pytest.mark.parametrize("level", [0, 200])
def test_a_flat_scene_stays_flat(level):
    found = reconstruct(np.full((3, 12, 16), level, np.uint8), scale=3)
    np.testing.assert_allclose(found.image, np.full((36, 48), level), atol=1e-6)
    assert np.all(np.isfinite(found.sd) & (found.sd > 0))


def test_masked_pixels_are_never_read_and_leave_wide_intervals(burst, post):
    mask = np.ones((48, 48), bool)
    mask[16:32, 16:32] = False
    first, second = (
        reconstruct(np.where(mask, burst.frames, fill), psf=0.4, motion=burst.matrices, mask=mask)
        for fill in (0, 1e6)
    )
    np.testing.assert_array_equal(first.image, second.image)
    hole = np.s_[40:56, 40:56]
    assert first.sd[hole].mean() > 2 * post.sd[hole].mean()


def test_units_and_dtype_do_not_matter(burst):
    frames = np.rint(255 * burst.frames[:4, 8:40, 8:40].clip(0, 1)).astype(np.uint8)
    base = reconstruct(frames)
    for other, unit, zero in (
        (frames.astype(np.uint16) * 257, 257, 0),
        ((frames / 255).astype(np.float32), 1 / 255, 0),
        (frames * 1e-12 - 1e-9, 1e-12, -1e-9),
    ):
        found = reconstruct(other)
        np.testing.assert_allclose((found.image - zero) / unit, base.image, atol=0.1)
        assert (found.noise / unit, found.psf) == pytest.approx((base.noise, base.psf), rel=1e-3)
    np.testing.assert_allclose(found.sd / unit, base.sd, rtol=1e-2)


def test_colour_beats_three_separate_channels():
    burst = simulate_burst(picture("astronaut")[32:192, 128:288])
    known = {"psf": 0.4, "motion": burst.matrices}
    found = reconstruct(burst.frames, **known)
    apart = np.dstack([reconstruct(burst.frames[..., c], **known).image for c in range(3)])
    assert psnr(found.image, burst.truth) > psnr(apart, burst.truth)
    assert found.noise == pytest.approx(2 / 255, rel=0.1)
    assert 0.92 < np.mean(np.abs(found.image - burst.truth) < 1.96 * found.sd) < 0.99
    assert found.sample(2).shape == (2, 80, 80, 3)


def test_grey_stored_as_colour_gives_the_grey_result(burst, post):
    found = reconstruct(np.stack([burst.frames] * 3, axis=-1), psf=0.4)
    np.testing.assert_allclose(found.image, np.dstack([post.image] * 3), atol=1e-3)
    assert found.noise == pytest.approx(post.noise, rel=1e-3)


def test_tiles_leave_no_seams_on_any_backend(burst, post, monkeypatch):
    monkeypatch.setattr(tiles, "TILE", 48)
    tiled = reconstruct(burst.frames, psf=0.4, n_jobs=1)
    assert psnr(tiled.image, burst.truth) > psnr(post.image, burst.truth) - 0.2
    seam = np.zeros((96, 96), bool)
    seam[44:52], seam[:, 44:52] = True, True
    errors = [np.std((found.image - burst.truth)[seam]) for found in (tiled, post)]
    assert errors[0] < 1.05 * errors[1]
    spread = (tiled.sample(32) - tiled.image).std(axis=0) / tiled.standard_deviation(32)
    assert spread[seam].mean() == pytest.approx(spread[~seam].mean(), rel=0.05)
    assert motion_error(tiled.motion.matrices, burst.matrices, (48, 48)).max() < 0.03
    with joblib.parallel_config(backend="loky"):
        np.testing.assert_array_equal(
            reconstruct(burst.frames, psf=0.4, n_jobs=2).image, tiled.image
        )


def test_a_tile_that_no_frame_sees_stays_finite_and_uncertain(burst, monkeypatch):
    monkeypatch.setattr(tiles, "TILE", 48)
    mask = np.zeros((48, 48), bool)
    mask[:, :14] = True
    found = reconstruct(burst.frames[:4], psf=0.4, mask=mask)
    sd = found.standard_deviation(8)
    assert np.abs(found.image - 0.5).max() < 1
    assert 3 * sd[:, :24].mean() < sd[:, 64:].mean() < 1


def test_flow_restores_a_scene_that_bends():
    scene = gaussian_filter(picture("gravel")[:192, :192] / 255, 1.6)
    y, x = np.mgrid[:48, :48]
    rng, frames = np.random.default_rng(0), []
    for t in range(6):
        a, b = rng.uniform(-1.2, 1.2, 2) * (t > 0)
        where = 4 * np.stack([y + a * np.sin(x / 9 + t), x + b * np.sin(y / 9 - t)]) + 1.5
        frames.append(map_coordinates(scene, where, mode="reflect") + rng.normal(0, 0.004, x.shape))
    truth = cv2.resize(picture("gravel")[:192, :192] / 255, (96, 96), interpolation=cv2.INTER_AREA)
    found, single = reconstruct(frames, psf=0.4), reconstruct(frames[:1], psf=0.4)
    assert found.motion.model == "flow"
    assert psnr(found.image, truth) > psnr(single.image, truth) + 1.5
    with pytest.raises(ValueError, match="reference=0"):
        reconstruct(frames, motion=found.motion, reference=1)


def test_a_box_and_another_reference(burst, post):
    order = [3, 1, 2, 0, 4, 5, 6, 7]
    found = reconstruct(burst.frames[order], psf=0.4, reference=3, box=(10, 14, 40, 38))
    truth, whole = burst.truth[28:76, 20:80], post.image[28:76, 20:80]
    assert psnr(found.image, truth) > psnr(whole, truth) - 0.3


def test_a_warm_start_reaches_the_same_image(burst, post):
    known = {"noise": post.noise, "strength": post.strength, "motion": post.motion}
    warm = reconstruct(burst.frames, psf=0.4, initial=post.image, rounds=1, **known)
    assert psnr(warm.image, burst.truth) == pytest.approx(psnr(post.image, burst.truth), abs=0.1)
    assert (warm.noise, warm.strength) == pytest.approx((post.noise, post.strength))


def test_draws_follow_the_seed_and_not_the_threads(burst, post):
    alone = pickle.loads(pickle.dumps(reconstruct(burst.frames, psf=0.4, n_jobs=1)))
    np.testing.assert_array_equal(alone.sample(3), post.sample(3))
    assert not np.allclose(post.sample(1, random_state=1), post.sample(1))


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_arviz_summarises_and_plots(burst, post):
    import arviz as az

    data = post.to_arviz(198, box=(20, 20, 23, 22))
    assert dict(data.posterior.sizes) == {"chain": 4, "draw": 50, "y": 4, "x": 6}
    table = az.summary(data, var_names=["image"], round_to=5)
    mean, sd = post.image[40:44, 40:46].ravel(), post.sd[40:44, 40:46].ravel()
    assert np.abs((table["mean"].to_numpy(float) - mean) / sd).max() < 0.35
    assert table["r_hat"].to_numpy(float).max() < 1.1

    labels = tuple(data.constant_data[name].values for name in ("frame", "row", "column"))
    observed, again = data.observed_data["frames"], data.posterior_predictive["frames"]
    np.testing.assert_allclose(observed, burst.frames[labels], atol=2e-3)
    assert (
        0.3
        < float(((observed - again.mean(("chain", "draw"))) / again.std(("chain", "draw"))).std())
        < 1.2
    )
    az.plot_forest(data, coords={"y": [40]}, combined=True)
    (az.plot_ppc if az.__version__.startswith("0.") else az.plot_ppc_dist)(data)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scale": 1.5}, "whole number"),
        ({"scale": 99}, "from 1 to 16"),
        ({"method": "magic"}, "Unknown method"),
        ({"psf": -1}, "psf"),
        ({"psf": np.nan}, "psf"),
        ({"prior": "flat"}, "prior must be"),
        ({"noise": 0}, "positive"),
        ({"length": 2}, "no length"),
        ({"sharpness": 3}, "no option 'sharpness'"),
        ({"method": "pocs", "prior": "edge"}, "no option 'prior'"),
        ({"method": "pocs", "variances": np.ones((8, 8))}, "belong to"),
        ({"variances": np.zeros((8, 8))}, "positive"),
        ({"motion": np.ones((5, 3, 3))}, "shape"),
        ({"mask": np.zeros((8, 8))}, "no pixel"),
        ({"box": (20, 20, 30, 30)}, "no pixel"),
        ({"initial": np.zeros((8, 8))}, "initial"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        reconstruct(np.random.default_rng(0).random((2, 8, 8)), **options)


def test_too_large_a_job_is_refused_at_once():
    with pytest.raises(ValueError, match="at most 1,000"):
        reconstruct(np.zeros((1001, 8, 8), np.uint8))
    with pytest.raises(ValueError, match="GB"):
        reconstruct(np.broadcast_to(np.uint8(0), (900, 20_000, 20_000)), scale=16)
