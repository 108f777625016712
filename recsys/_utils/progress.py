"""Progress callbacks for long computations."""

from collections.abc import Callable

ProgressCallback = Callable[[str, float], None]
"""Called with the stage's name and its completed fraction. An exception cancels the work."""


def ignore_progress(stage: str, fraction: float) -> None:
    """The default callback, which does nothing."""


def create_subtask_progress(
    progress: ProgressCallback, stage: str, start: float = 0.0, span: float = 1.0
) -> ProgressCallback:
    """Return a callback that maps a subtask's progress to [start, start + span] of `stage`."""
    return lambda _, fraction: progress(stage, min(start + span * fraction, 1.0))
