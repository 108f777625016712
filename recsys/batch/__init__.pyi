from .baseline import fit_batch as fit_batch
from .low_rank import LowRankMatrix as LowRankMatrix
from .native import solve as solve
from .problem import Problem as Problem
from .problem import Solution as Solution
from .result import BatchFit as BatchFit
from .result import BatchScore as BatchScore
