import io

import av
import cv2
import numpy as np
import pytest

from mssr_stats.datasets import picture, simulate_burst
from mssr_stats.superres import psnr, reconstruct

CROP = np.s_[64:256, 160:352]  # frames of 48 x 48 at scale 2


def h264(frames, crf):
    stream = io.BytesIO()
    with av.open(stream, "w", format="matroska") as container:
        video = container.add_stream("libx264", 25, {"crf": str(crf), "threads": "1"})
        video.height, video.width = frames.shape[1:]
        for frame in frames:
            container.mux(video.encode(av.VideoFrame.from_ndarray(frame, "gray")))
        container.mux(video.encode())
    stream.seek(0)
    with av.open(stream) as container:
        return np.stack([frame.to_ndarray(format="gray") for frame in container.decode()])


def jpeg(frames, quality):
    files = (cv2.imencode(".jpg", f, [cv2.IMWRITE_JPEG_QUALITY, quality])[1] for f in frames)
    return np.stack([cv2.imdecode(file, cv2.IMREAD_UNCHANGED) for file in files])


def recorded(burst):
    return np.rint(255 * burst.frames.clip(0, 1)).astype(np.uint8)


def gain(post, frames, truth):
    plain = cv2.resize(frames[0] / 255, None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC)
    inner = np.s_[6:-6, 6:-6]
    return psnr(post.image[inner] / 255, truth[inner]) - psnr(plain[inner], truth[inner])


@pytest.mark.parametrize("name", ["camera", "gravel"])
@pytest.mark.parametrize(("codec", "level"), [(h264, 23), (h264, 28), (jpeg, 50)])
def test_the_default_beats_bicubic_on_compressed_frames(name, codec, level):
    burst = simulate_burst(picture(name)[CROP])
    frames = codec(recorded(burst), level)
    post = reconstruct(frames)
    assert post.psf == pytest.approx(0.4, rel=0.1)
    assert gain(post, frames, burst.truth) > 0


def test_the_noise_includes_the_errors_that_a_codec_shares_between_frames():
    burst = simulate_burst(picture("camera")[CROP], noise=0)
    frames = h264(recorded(burst), 23)
    post = reconstruct(frames)
    assert post.noise == pytest.approx(np.std(frames - 255 * burst.frames), rel=0.4)
    assert "as with compression" in post.summary()
    bold = reconstruct(frames, cautious=False)
    assert bold.noise < post.noise / 2
    assert bold.psf > post.psf


def test_a_wide_blur_is_still_undone_in_compressed_frames():
    burst = simulate_burst(picture("camera")[CROP], psf=1.3)
    frames = jpeg(recorded(burst), 90)
    assert gain(reconstruct(frames), frames, burst.truth) > 1


def test_an_occlusion_is_not_taken_for_compression():
    frames = simulate_burst(picture("camera")[CROP], psf=0.6).frames
    frames[2, 10:22, 10:22] = 1.0
    post = reconstruct(frames, motion="rigid")
    assert (post.psf, post.noise) == pytest.approx((0.6, 2 / 255), rel=0.15)
