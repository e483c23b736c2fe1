from .families import FAMILIES as FAMILIES
from .intervals import Bootstrap as Bootstrap
from .intervals import Inference as Inference
from .intervals import Information as Information
from .model import MixtureModel as MixtureModel
from .ratio import RatioTest as RatioTest
from .select import select_mixture as select_mixture
