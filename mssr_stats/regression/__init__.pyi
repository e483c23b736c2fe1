from .averaging import AveragedRegression as AveragedRegression
from .comparison import compare as compare
from .select import RegressionSelection as RegressionSelection
from .select import select_regression as select_regression
from .stability import TermStability as TermStability
