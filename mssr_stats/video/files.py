"""The readers and writers of `mssr_stats.frames`, under the name where users look for them."""

from mssr_stats.frames.io.clip import Clip, open_clip, read
from mssr_stats.frames.io.feeds import Feed, FeedError
from mssr_stats.frames.io.write import write_image, write_video

__all__ = ["Clip", "Feed", "FeedError", "open_clip", "read", "write_image", "write_video"]
