from .loading import load as load
from .saving import Saveable as Saveable
