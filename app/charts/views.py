"""Selection of a page's view by the type of its result."""

from collections.abc import Callable, Mapping
from typing import Any

from recsys.errors import InputError

from ..computations.batch import BatchResult
from ..computations.inside import InsideResult
from ..computations.recommend import RecommenderSession
from ..computations.replay import ReplayResult
from ..computations.tastes import TastesResult
from ..jobs import JobStatus
from . import batch, inside, recommend, replay, tastes
from .blocks import Json

_VIEW_BUILDERS: dict[type, Callable[[Any, bool], Json]] = {
    ReplayResult: replay.build_view,
    InsideResult: inside.build_view,
    TastesResult: tastes.build_view,
    BatchResult: batch.build_view,
    RecommenderSession: recommend.build_view,
}


def build_view(status: JobStatus[Any]) -> Json | None:
    """Return the view of the job's latest result, or `None` if it has none."""
    builder = _VIEW_BUILDERS.get(type(status.result))
    return builder(status.result, status.state == "running") if builder else None


def build_frame(status: JobStatus[Any], round_number: int, parameters: Mapping[str, str]) -> Json:
    """Return the blocks of the job's latest result that depend on the round, counted from 1."""
    if isinstance(status.result, ReplayResult):
        return replay.build_frame(status.result, round_number, parameters)
    if isinstance(status.result, InsideResult):
        return inside.build_frame(status.result, round_number, parameters)
    raise InputError("this computation has no rounds to show")
