from .grid import compare as compare
from .report import write_report as write_report
from .results import Comparison as Comparison
from .results import Summary as Summary
from .results import Trial as Trial
