from .bounds import theorem_2_bound as theorem_2_bound
from .bounds import theorem_3_bound as theorem_3_bound
from .classifier import TransductiveClassifier as TransductiveClassifier
from .complexity import exact_rademacher as exact_rademacher
from .complexity import rademacher as rademacher
from .minimax import MFStar as MFStar
from .minimax import Minimax as Minimax
from .r2 import R2 as R2
