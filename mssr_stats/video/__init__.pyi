from .files import Clip as Clip
from .files import open_clip as open_clip
from .files import read as read
from .files import write_image as write_image
from .files import write_video as write_video
