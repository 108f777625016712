from .closed_form import ClosedFormR2 as ClosedFormR2
from .limit import LimitR2 as LimitR2
