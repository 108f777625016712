from ._utils.resources import sample_path as sample_path
from .batch.baseline import fit_batch as fit_batch
from .errors import InputError as InputError
from .errors import RecsysError as RecsysError
from .errors import SolverError as SolverError
from .evaluation.compare.grid import compare as compare
from .evaluation.holdout import evaluate as evaluate
from .evaluation.replay_runner import replay as replay
from .evaluation.replay_runner import resume as resume
from .forecasters.base import Forecaster as Forecaster
from .game import Game as Game
from .ratings.options import ReadOptions as ReadOptions
from .ratings.read import read_ratings as read_ratings
from .ratings.table import Ratings as Ratings
from .recommender.recommender import Recommender as Recommender
from .settings import Options as Options
from .settings import Rules as Rules

__version__: str
