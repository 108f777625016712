from .ranker import Ranker as Ranker
from .ranker import Shortlists as Shortlists
