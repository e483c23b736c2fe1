from .clip import Clip as Clip
from .clip import open_clip as open_clip
from .clip import read as read
from .motion import Motion as Motion
from .write import write_image as write_image
from .write import write_video as write_video
