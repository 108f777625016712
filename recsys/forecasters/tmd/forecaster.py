"""The `tmd` forecaster: the exact form on small games, and otherwise the rank-capped form."""

from typing import ClassVar

import numpy as np

from recsys._utils.arrays import FloatArray, IndexArray
from recsys._utils.parallel import limit_blas_threads
from recsys._utils.state import require_state
from recsys._utils.validation import require_positive
from recsys.errors import InputError
from recsys.forecasters.base import Guarantee
from recsys.forecasters.offset import OffsetForecaster
from recsys.forecasters.shrinkage import Shrinkage
from recsys.forecasters.tmd.capped import CappedDescent, CappedParameters, compute_default_share
from recsys.forecasters.tmd.exact import ExactDescent
from recsys.game import Game
from recsys.losses import LOSSES
from recsys.mirror.descent import require_share
from recsys.ratings.table import Rounds
from recsys.settings import LossName, Options

DEFAULT_STEPS: dict[LossName, float] = {"absolute": 0.3, "squared": 0.25}
MAX_DEFAULT_EXACT_SIZE = 100
"""The largest users + items for which the exact form is the default."""
MAX_EXACT_SIZE = 2000


class Tmd(OffsetForecaster):
    """Matrix exponentiated gradient with fixed share (György and Szepesvári, 2016, Section 4).

    On the lifted matrix W, with loss gradient F, each round computes

        V = exp(ln W − ηF), rescaled to tr V ≤ τ;    W = (1 − α)V + α(τ/N)·I

    Args:
        game: The rules, shape and scale.
        options: Its seed drives the capped form's random probes.
        step: η, which multiplies the slope of the loss on the unit scale. Default: 0.3 under
            absolute loss and 0.25 under squared loss.
        share: α. 0 gives plain mirror descent. Default: 1/(32 · users · items).
        exact: `None` runs the exact form on a small matrix for a bounded number of rounds, then
            the rank-capped form. `True` or `False` fixes the form. An index beyond `game.shape`
            always ends the exact form.

    Raises:
        InputError: A parameter is out of range, or the game is too large for `exact=True`.
    """

    stored: ClassVar = {
        "exact": "exact",
        "capped": "capped",
        "shrinkage": "shrinkage",
        "is_exact": "is_exact",
    }

    def __init__(
        self,
        game: Game,
        options: Options | None = None,
        *,
        step: float | None = None,
        share: float | None = None,
        exact: bool | None = None,
    ) -> None:
        super().__init__(game, options)
        self.step = DEFAULT_STEPS[game.loss] if step is None else step
        self.share = compute_default_share(game.shape) if share is None else share
        require_positive("step", self.step)
        require_share(self.share)
        size = sum(game.shape)
        if exact and (game.growing or size > MAX_EXACT_SIZE):
            raise InputError(
                f"exact=True needs a fixed shape with users + items <= {MAX_EXACT_SIZE}; "
                f"got {'a growing shape' if game.growing else size}"
            )
        is_small = size <= MAX_DEFAULT_EXACT_SIZE and not game.growing
        self.is_exact = is_small if exact is None else exact
        # A round costs one eigendecomposition, so this allows about the same work at every size.
        self._max_exact_rounds = np.iinfo(np.int64).max if exact else 30_000_000 // (500 + size**2)
        exact_shape = game.shape if self.is_exact else (1, 1)
        self.exact = ExactDescent(
            exact_shape, game.unit_trace_bound, LOSSES[game.loss], self.step, self.share
        )
        self.capped = CappedDescent(game, self.step, share, self.options.seed, CappedParameters())
        self.shrinkage = Shrinkage()

    @property
    def method(self) -> str:
        if self.is_exact:
            return "exact mirror descent" + (" with fixed share" if self.share else "")
        capped = f"rank-capped mirror descent (rank {self.capped.limits.rank})"
        return (
            f"exact for {self.exact.rounds:,} ratings, then {capped}"
            if self.exact.rounds
            else capped
        )

    def guarantee(self) -> Guarantee:
        bound = self.shifting_bound(0)
        if bound is None:
            return Guarantee("No regret bound is proved for the rank-capped form.")
        note = "Theorem 7 of György and Szepesvári, with its stability term measured on this run."
        return Guarantee(note, bound=bound)

    def shifting_bound(self, switches: int) -> float | None:
        """Return the corrected Theorem 7 for the rounds so far, in rating units.

        It bounds the regret against any sequence of the game's matrices that changes at most
        `switches` times. It is `None` for the capped form, and for switches with `share=0`.
        """
        if switches < 0:
            raise InputError(f"expected switches >= 0; got {switches=}")
        if not self.is_exact or (switches and not self.share):
            return None
        return self.game.loss_unit * self.exact.compute_shifting_bound(switches)

    def interval_bound(self, start: int, stop: int) -> float | None:
        """Return Theorem 3 for the rounds `start ≤ t < stop` and one matrix, in rating units.

        It is `None` if the capped form played any of those rounds, and with `share=0`.
        """
        if not 0 <= start < stop <= self.rounds:
            raise InputError(f"expected 0 <= start < stop <= {self.rounds}; got {start=}, {stop=}")
        if stop > self.exact.rounds or not self.share:
            return None
        return self.game.loss_unit * self.exact.compute_interval_bound(start, stop)

    def item_vectors(self) -> FloatArray:
        return self.exact.compute_matrix().T if self.is_exact else self.capped.get_item_vectors()

    def _validate_state(self) -> None:
        super()._validate_state()
        require_state(
            self.exact.rounds + self.capped.rounds == self.rounds, "tmd's round counts differ"
        )
        is_exact_possible = self.exact.shape == self.game.shape and not self.capped.rounds
        require_state(
            not self.is_exact or (is_exact_possible and self.rounds < self._max_exact_rounds),
            "is_exact is set after the exact form has ended",
        )

    def _learn_entries(self, chunk: Rounds, offsets: FloatArray) -> FloatArray:
        if not self.is_exact:
            entries = self.capped.learn(chunk, offsets)
            return self.shrinkage.apply(entries, chunk.values - offsets)

        is_out_of_shape = (chunk.users >= self.game.shape[0]) | (chunk.items >= self.game.shape[1])
        in_shape_count = int(is_out_of_shape.argmax()) if is_out_of_shape.any() else len(chunk)
        count = min(in_shape_count, self._max_exact_rounds - self.exact.rounds)
        with limit_blas_threads():
            entries = self.exact.learn(chunk[:count], offsets)
        # Only train the shrinkage here: applying it would depart from the paper's algorithm.
        self.shrinkage.apply(entries, (chunk.values - offsets)[:count])
        if count == len(chunk) and self.exact.rounds < self._max_exact_rounds:
            return entries
        self.is_exact = False
        self.capped.initialize_from_matrix(self.exact.compute_matrix())
        return np.append(entries, self._learn_entries(chunk[count:], offsets[count:]))

    def _entries(self, users: IndexArray, items: IndexArray) -> FloatArray:
        if self.is_exact:
            return self.exact.get_entries(users, items)
        return self.shrinkage.factor * self.capped.get_entries(users, items)
