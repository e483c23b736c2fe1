"""The constants of `enhance`. Pixels are those of the frames."""

from dataclasses import dataclass


@dataclass(frozen=True)
class FollowSettings:
    """How the reference frame's objects are told apart and followed."""

    most_regions: int = 32  # of the reference frame's mask
    least_area: int = 24  # pixels of an object
    least_part: float = 0.1  # share of a region that can be an object of its own
    most_parts: int = 4  # objects in one region
    agreement: float = 0.45  # of fine detail, from -1 to 1, for an object where it was expected
    surprise_agreement: float = 0.6  # the same for one found elsewhere
    repeat: float = 0.1  # share of the largest change between frames under which one is a repeat
    leeway: float = 3.0  # pixels from where an object was expected, beyond one frame's travel
    most_misses: int = 6  # frames in a row, while something passes in front
    slack: float = 0.35  # pixels by which a motion may be off and still explain a pixel
    distinct_speed: float = 1.0  # pixels a frame between the motions of two objects


@dataclass(frozen=True)
class EnhanceSettings:
    """Change one through ``enhance(..., settings=...)``."""

    reach: int = 12  # frames on each side that may show an object or the background
    compressed_reach: int = 5  # the same in compressed video, where far frames add little
    video_reach: int = 3  # and when every frame of that is enlarged
    context: int = 150  # frames from which the background model is learned
    background_pixels: float = 8e6  # in all the frames that the background is made from
    rounds: int = 3  # of reweighting a layer; more change little
    # Layers
    margin: int = 6  # pixels of its surroundings that are reconstructed with an object
    blur_reach: int = 2  # pixels beyond its mask that an object tints
    least_fit: float = 0.3  # share of an object's pixels that must fit for a frame to be used
    few_frames: int = 4  # with fewer, an object's residuals cannot measure the noise
    rigid_fit: float = 0.75  # share that must fit in the nearest frames, or the object may bend
    aliasing_shift: float = 0.3  # pixels; aliasing parts well aligned frames as such a shift would
    blur_frames: int = 5  # on each side, from which the blur is estimated
    blur_caution: float = 0.95  # factor on that estimate
    steady_blur: float = 1.05  # the most that frames differ, over their noise, if it is steady
    camera_blur: float = 0.45  # pixels: a sensor's own pixel and a good lens
    same_blur: float = 0.85  # two estimates of one blur seldom differ by more than this factor
    least_blur: float = 0.26  # pixels: less than a sensor's own pixel gives
    # Composition
    least_belief: float = 0.4  # from 0 to 1; below it a pixel does not come from the background
    most_patches: int = 12  # boxes that are reconstructed from the reference frame alone
    background_shift: float = 0.08  # pixels by which the background may be off and still fit
    usual_square: float = 2.5  # a local mean square, in variances, that noise seldom passes
    hidden_error: float = 8.0  # the error beyond the frame's band, over that at its top
    following: FollowSettings = FollowSettings()
