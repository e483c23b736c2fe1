from .bundled import load as load
from .bundled import names as names
from .groups import FOUR_GROUPS as FOUR_GROUPS
from .groups import four_groups as four_groups
from .pictures import picture as picture
from .road import RoadScene as RoadScene
from .road import road_scene as road_scene
