from .bundled import load as load
from .bundled import names as names
from .groups import FOUR_GROUPS as FOUR_GROUPS
from .groups import four_groups as four_groups
