from .align.motion import Motion as Motion
from .io.clip import Clip as Clip
from .io.clip import open_clip as open_clip
from .io.clip import read as read
from .io.write import write_image as write_image
from .io.write import write_video as write_video
