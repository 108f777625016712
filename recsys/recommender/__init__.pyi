from .recommender import Recommender as Recommender
from .results import Contribution as Contribution
from .results import Prediction as Prediction
from .results import Recommendation as Recommendation
from .results import SimilarItem as SimilarItem
