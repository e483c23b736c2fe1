from . import criteria as criteria
from . import datasets as datasets
from . import geostat as geostat
from . import mixture as mixture
from . import regression as regression
from . import superres as superres
from . import video as video
from .geostat import kriging as kriging
from .geostat import variogram as variogram
from .mixture import MixtureClassifier as MixtureClassifier
from .mixture import MixtureModel as MixtureModel
from .mixture import cluster as cluster
from .mixture import criterion_stability as criterion_stability
from .mixture import criterion_study as criterion_study
from .mixture import select_discriminant as select_discriminant
from .mixture import select_mixture as select_mixture
from .mixture import select_variables as select_variables
from .regression import compare as compare
from .regression import select_regression as select_regression
from .selection import Selection as Selection
from .storage import load as load
from .tables import read_table as read_table

__version__: str
