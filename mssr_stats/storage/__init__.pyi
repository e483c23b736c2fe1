from .loading import load as load
from .saving import Saveable as Saveable
from .saving import check_model_output as check_model_output
