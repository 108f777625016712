from .export import write_predictions as write_predictions
from .read import read_ratings as read_ratings
from .scale import Scale as Scale
from .slices import top as top
from .table import Ratings as Ratings
from .table import Rounds as Rounds
