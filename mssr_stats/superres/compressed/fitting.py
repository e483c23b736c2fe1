"""One tile under the codec model: fuse its brightness, correct it by patches, and add colour."""

from dataclasses import replace

import numpy as np

from mssr_stats.frames.align.pyramids import smooth
from mssr_stats.superres.bayes.channel import ChannelFit
from mssr_stats.superres.bayes.settings import BayesOptions, CodecSettings
from mssr_stats.superres.compressed.blending import anchored, linear, weighed
from mssr_stats.superres.compressed.errors import CodecErrors
from mssr_stats.superres.compressed.fusion import Fusion, fuse
from mssr_stats.superres.compressed.patches import Patches, at_scale, detail_sizes, trained_mixture
from mssr_stats.superres.imaging.burst import TileData
from mssr_stats.superres.imaging.observations import Observations


def fuse_tile(
    cut: TileData, errors: CodecErrors, options: BayesOptions, start: np.ndarray | None = None
) -> Fusion:
    """Fuse a tile's brightness, in 8-bit levels."""
    levels = np.float32(errors.levels)
    data = replace(cut.channels[0], values=cut.channels[0].values * levels)
    first = None if start is None else start[0] * levels
    return fuse(data, errors.quantisers[cut.frames], errors.noise, errors.doubt, options, first)


def fit_compressed(
    errors: CodecErrors, options: BayesOptions, job: tuple[TileData, np.ndarray | None]
) -> list[ChannelFit]:
    """Return each channel's mean and standard deviation."""
    cut, settings, levels = job[0], options.settings.codec, np.float32(errors.levels)
    fusion = fuse_tile(cut, errors, options, job[1])
    data, patches = fusion.data, Patches.of(fusion)
    mean, variance = trained_mixture().predict(patches.known)
    # Without any detail there is nothing to correct, whatever the mixture expects on average.
    correction = settings.patch_weight * patches.assemble(patches.detail * mean, 1)
    correction = at_scale(correction, data.shape, data.scale)

    def doubted(compressed: np.ndarray, exact: np.ndarray, own: Observations) -> np.ndarray:
        if errors.doubt == 1:
            return compressed
        exact = anchored(own, exact, errors.grain, settings.shrinkage)
        return exact + errors.doubt * (compressed - exact)

    image = weighed(fusion, correction, patches.image, settings)
    images = [doubted(image, fusion.image + correction, data)]
    spread = np.sqrt(patches.assemble(variance, 2))
    logs = [linear(brightness_terms(fusion, patches.image, spread), settings.brightness_sd)]
    channels = [data]
    for channel in cut.channels[1:]:
        channels.append(replace(channel, values=channel.values * levels, positions=data.positions))
        image = _colour(channels[-1], fusion, images[0], settings)
        images.append(doubted(image, image, channels[-1]))
    if len(images) > 1:
        logs += [
            linear(colour_terms(fusion, own, images[1:], spread), settings.colour_sd)
            for own in images[1:]
        ]

    unseen, fits = data.unseen(), []
    wider = settings.unknown_quantiser if errors.source in ("a decoder", "unknown") else 1.0
    for own, mean, log_sd in zip(channels, images, logs, strict=True):
        usual = own.values[own.weights > 0].std() if own.weights.any() else levels
        sd = np.hypot(wider * np.exp(at_scale(log_sd, data.shape, data.scale)), usual * unseen)
        fits.append(
            ChannelFit(
                replace(own, values=own.values / levels),
                fusion.trust,
                fusion.agreement,
                mean / levels,
                errors.noise / errors.levels,
                settings.strength * (2 / data.scale) ** 2,
                options,
                sd=sd / levels,
                smeared=fusion.smeared,
            )
        )
    return fits


def brightness_terms(fusion: Fusion, image: np.ndarray, spread: np.ndarray) -> list[np.ndarray]:
    """Return what the log standard deviation of the brightness is linear in, at half-pixels.

    `spread` is the mixture's own, which knows only generated video and only one patch.
    """
    shape = fusion.data.shape
    around = [
        np.subtract(*detail_sizes(image, fusion.noise, 12.0)),
        np.log(smooth(at_scale(spread, shape, 1), 4.0)),
        np.sqrt(fusion.news),
    ]
    return [np.log(spread), *(at_scale(term, shape, 2) for term in around), *fusion.overall()]


def colour_terms(
    fusion: Fusion, own: np.ndarray, both: list[np.ndarray], spread: np.ndarray
) -> list[np.ndarray]:
    """Return the same for one of `both` colour differences, from their local variation."""
    shape = fusion.data.shape

    def variation(image: np.ndarray) -> np.ndarray:
        coarse = at_scale(image, shape, 1)
        return smooth((coarse - smooth(coarse, 2.0)) ** 2, 2.0) + 0.1

    around = [variation(own), smooth(variation(both[0]) + variation(both[1]), 8.0)]
    logs = [at_scale(np.log(term) / 2, shape, 2) for term in around]
    return [np.log(spread), *logs, *fusion.overall()]


def _colour(
    data: Observations, fusion: Fusion, brightness: np.ndarray, settings: CodecSettings
) -> np.ndarray:
    """Average a colour difference over the frames, and give it the edges of the brightness.

    Codecs store colour at half the resolution, so its samples hold no aliased detail to recover.
    Locally it is taken to be linear in the brightness (the guided filter of He, Sun and Tang).
    """
    image, operator, scale = data.enlarged(), replace(data, psf=0.0).operator(), data.scale
    gaps = (data.values - operator.forward(image)).clip(-fusion.noise, fusion.noise)
    mean_gap = fusion.on_image(fusion.trust * gaps) / (fusion.on_image(fusion.trust) + 1e-3)
    image = image + at_scale(mean_gap, data.shape, scale)

    soft = smooth(brightness, settings.colour_blur * scale)
    x, y = (at_scale(each, data.shape, 1) for each in (soft, image))
    mx, my, xx, xy = (smooth(each, settings.colour_window) for each in (x, y, x * x, x * y))
    slope = (xy - mx * my) / ((xx - mx * mx).clip(0) + fusion.noise**2)
    return image + at_scale(smooth(slope, 1.0), data.shape, scale) * (brightness - soft)
