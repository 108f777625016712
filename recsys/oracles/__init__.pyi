from .base import Oracle as Oracle
from .cvxpy_ball import CvxpyBall as CvxpyBall
from .finite import FiniteClass as FiniteClass
from .native_ball import NativeBall as NativeBall
from .native_box import NativeBox as NativeBox
from .thresholds import Thresholds as Thresholds
