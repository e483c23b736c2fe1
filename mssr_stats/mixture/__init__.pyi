from .families import FAMILIES as FAMILIES
from .model import MixtureModel as MixtureModel
from .select import select_mixture as select_mixture
