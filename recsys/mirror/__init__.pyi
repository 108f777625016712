from .ball import NormBall as NormBall
from .descent import TwistedMirrorDescent as TwistedMirrorDescent
from .geometry import Geometry as Geometry
from .matrices import TraceBoundedMatrices as TraceBoundedMatrices
from .regret import Run as Run
from .simplex import Simplex as Simplex
