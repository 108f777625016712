"""The prequential loop: predict each rating, then learn it."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from recsys._jit.compile import Stopwatch
from recsys._utils.arrays import FloatArray
from recsys._utils.progress import ProgressCallback, ignore_progress
from recsys.forecasters.base import Forecaster, Guarantee
from recsys.ratings.table import Rounds

# Chunks grow until one takes this long, so that progress and interrupts are prompt at any speed.
_TARGET_CHUNK_SECONDS = 0.05
_MAX_CHUNK_SIZE = 1 << 20

CheckpointCallback = Callable[[str, Forecaster, FloatArray], None]
"""Called with a forecaster's label, the forecaster, and its predictions so far."""


@dataclass(frozen=True)
class ForecasterRun:
    """One forecaster's pass over a stream.

    Attributes:
        predictions: One prediction for each round, of shape (rounds,).
        seconds: Wall time in the forecaster, excluding compilation.
        method: The form of the algorithm that ran.
        guarantee: The regret bounds after the last round.
        guarantees: The regret bounds at each checkpoint, by round count.
    """

    predictions: FloatArray
    seconds: float
    method: str
    guarantee: Guarantee
    guarantees: Mapping[int, Guarantee] = field(default_factory=dict, repr=False)


class ForecasterRunner:
    """Advances one forecaster through a stream, in chunks of about 50 ms.

    Args:
        label: The stage name in progress reports.
        forecaster: The forecaster to train.
        rounds: The whole stream.

    Attributes:
        position: The number of rounds played.
        predictions: Of shape (len(rounds),). Only the first `position` are set.
    """

    def __init__(self, label: str, forecaster: Forecaster, rounds: Rounds) -> None:
        self.label = label
        self.forecaster = forecaster
        self.rounds = rounds
        self.position = 0
        self.predictions = np.empty(len(rounds))
        self._guarantees: dict[int, Guarantee] = {}
        self._stopwatch = Stopwatch()
        self._chunk_size = 1

    def play_chunk(self, stop: int) -> None:
        """Play one chunk, which ends at round count `stop` or earlier."""
        start = self.position
        stop = max(start, min(start + self._chunk_size, stop, len(self.rounds)))
        start_time = time.perf_counter()
        with self._stopwatch.measure():
            self.predictions[start:stop] = self.forecaster.observe(self.rounds[start:stop])
        if time.perf_counter() - start_time < _TARGET_CHUNK_SECONDS:
            self._chunk_size = min(max(4 * (stop - start), self._chunk_size), _MAX_CHUNK_SIZE)
        self.position = stop

    def advance(self, stop: int, progress: ProgressCallback = ignore_progress) -> None:
        """Play until round count `stop`, and record the guarantee at that checkpoint."""
        while self.position < min(stop, len(self.rounds)):
            self.play_chunk(stop)
            progress(self.label, self.position / len(self.rounds))
        self._guarantees[self.position] = self.forecaster.guarantee()

    def get_run(self) -> ForecasterRun:
        """Return the rounds played so far. The predictions are a view, not a copy."""
        return ForecasterRun(
            self.predictions[: self.position],
            self._stopwatch.seconds,
            self.forecaster.method,
            self._guarantees.get(self.position) or self.forecaster.guarantee(),
            dict(self._guarantees),
        )


def run_forecaster(
    label: str,
    forecaster: Forecaster,
    rounds: Rounds,
    progress: ProgressCallback = ignore_progress,
) -> ForecasterRun:
    """Make `forecaster` predict and then learn each of `rounds`."""
    runner = ForecasterRunner(label, forecaster, rounds)
    runner.advance(len(rounds), progress)
    return runner.get_run()


def group_by_thread(forecasters: Mapping[str, Forecaster]) -> list[list[str]]:
    """Return groups of labels, such that different groups can run concurrently.

    Users' classes may share state, such as NumPy's global generator, and playout oracles may use
    cvxpy, which is not thread-safe. All such forecasters form one group.
    """
    serial_labels = [
        label
        for label, forecaster in forecasters.items()
        if not type(forecaster).__module__.startswith("recsys.")
        or forecaster.get_capabilities(forecaster.options).uses_playouts
    ]
    groups = [serial_labels, *([label] for label in forecasters if label not in serial_labels)]
    return [group for group in groups if group]
