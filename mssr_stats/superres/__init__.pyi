from .operator import ImagingOperator as ImagingOperator
from .posterior import Posterior as Posterior
from .reconstruction import Registration as Registration
from .reconstruction import reconstruct as reconstruct
from .reconstruction import register as register
from .result import Reconstruction as Reconstruction
