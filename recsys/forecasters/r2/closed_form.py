"""R² in closed form: exact at any size, with a regret bound for every sequence."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from recsys._jit.compile import kernel_helper, strict_kernel
from recsys._utils.arrays import FloatArray, IndexArray, ensure_rows
from recsys._utils.state import (
    State,
    add_key_prefix,
    require_shape,
    require_state,
    strip_key_prefix,
)
from recsys._utils.validation import require_positive
from recsys.errors import InputError
from recsys.forecasters.base import Capabilities, Guarantee
from recsys.forecasters.hedge import TwoExpertHedge
from recsys.forecasters.offset import OffsetForecaster
from recsys.forecasters.r2.label_matrix import (
    MAX_BLOCK_WIDTH,
    LabelBuffers,
    LabelMatrix,
    add_label,
    has_capacity,
    read_cell,
)
from recsys.game import Game, compute_theorem_5_term, compute_trace_bound
from recsys.losses import LOSSES
from recsys.ratings.table import Rounds
from recsys.settings import Options

# The columns of the block table: Dₖ, D̄ₖ and 1/ηₖ.
_VARIATION, _VARIATION_BOUND, _INVERSE_STEP = range(3)
_BATCH_SIZE = 1 << 16
_BLOCK_WIDTHS = [1 << bits for bits in range(MAX_BLOCK_WIDTH.bit_length())]
_MAX_LABEL_BITS = 30

_Totals = tuple[float, float]
"""Q = Σₖ √D̄ₖ, and the accumulated cost."""


class ClosedFormR2(OffsetForecaster):
    """R² with a Schatten-4 potential, for which the mean over all playouts has a closed form.

    S sums the labels z = −ℓ′(p, y)/ρ so far, and Sₖ is the block of its columns that contains j:

        p = clip(offset + 4ηₖ·(Sₖ Sₖᵀ Sₖ)[i,j])

    The prediction is p, shrunk towards the offset by `TwoExpertHedge`. This form is derived from
    Algorithm 3 of Cesa-Bianchi and Shamir (2011), but is not in that paper.
    docs/r2-closed-form.md defines the steps ηₖ and proves the bound.

    Args:
        game: The rules, shape and scale.
        options: Unused: this form is deterministic.
        step: The factor c of every step size. The bound is lowest at 0.354.
        block_width: The width of the widest column blocks, a power of 2. The cost of a round
            and the memory for each column are at most proportional to it.
        label_bits: Under squared loss, labels are rounded to multiples of 2^−label_bits.
        shrinkage: If false, predict p itself.

    Raises:
        InputError: A parameter is out of range.
    """

    stored: ClassVar = {
        "hedge": "_hedge",
        "blocks": "_blocks",
        "root_variation_sum": "_root_variation_sum",
        "cost": "_cost",
        "user_count": "_user_count",
        "item_count": "_item_count",
        "is_transposed": "_is_transposed",
    }
    capabilities = Capabilities(uses_seed=False)

    def __init__(
        self,
        game: Game,
        options: Options | None = None,
        *,
        step: float = 1.0,
        block_width: int = 4096,
        label_bits: int = 8,
        shrinkage: bool = True,
    ) -> None:
        super().__init__(game, options)
        require_positive("step", step)
        if block_width not in _BLOCK_WIDTHS:
            raise InputError(
                f"block_width must be a power of 2 up to {MAX_BLOCK_WIDTH}; got {block_width!r}"
            )
        if label_bits not in range(_MAX_LABEL_BITS + 1):
            raise InputError(
                f"label_bits must be an integer from 0 to {_MAX_LABEL_BITS}; got {label_bits!r}"
            )
        if shrinkage not in (True, False):
            raise InputError(f"shrinkage must be true or false; got {shrinkage!r}")
        self._step, self._uses_shrinkage = step, shrinkage
        self._label_scale = 2.0**label_bits if game.loss == "squared" else 1.0
        self._user_count, self._item_count = map(int, game.shape)
        # The columns of S are the shorter side, because each has a row in a Gram matrix.
        self._is_transposed = self._user_count < self._item_count
        self._labels = LabelMatrix(int(block_width), int(min(game.shape)))
        self._hedge = TwoExpertHedge(game.loss)
        self._blocks = np.zeros((1, 3))
        self._root_variation_sum = 0.0
        self._cost = 0.0

    @property
    def method(self) -> str:
        return "R², closed form"

    def guarantee(self) -> Guarantee:
        """Return ρ·(¾·r·(r/4 · Σₖ 1/ηₖ)^⅓ + cost), plus the bound of the shrinkage."""
        game, shape = self.game, (self._user_count, self._item_count)
        trace_bound = compute_trace_bound(game.radius, shape)
        inverse_step = math.fsum(self._blocks[:, _INVERSE_STEP].tolist())
        linear_bound = 0.75 * trace_bound * (trace_bound * inverse_step / 4) ** (1 / 3) + self._cost
        lipschitz = LOSSES[game.loss].lipschitz
        return Guarantee(
            "The bound is a worst case: it is proved for every sequence of ratings.",
            bound=game.loss_unit * (lipschitz * linear_bound + self._hedge.regret_bound),
            reference_bound=game.loss_unit * lipschitz * compute_theorem_5_term(game.radius, shape),
        )

    def state(self) -> State:
        return super().state() | add_key_prefix("labels", self._labels.export_state())

    def restore(self, state: Mapping[str, NDArray[Any]]) -> None:
        # The labels are restored last, because the other fields bound their indices and values.
        super().restore(state)
        shape = (self._user_count, self._item_count)
        self._labels.restore(
            strip_key_prefix("labels", state),
            shape[::-1] if self._is_transposed else shape,
            max_label_sum=self.rounds * self._label_scale,
        )
        require_state(len(self._blocks) >= self._labels.block_count, "'blocks' has too few rows")

    def _learn_entries(self, chunk: Rounds, offsets: FloatArray) -> FloatArray:
        predictions = np.empty(len(chunk))
        for start in range(0, len(chunk), _BATCH_SIZE):
            batch = slice(start, start + _BATCH_SIZE)
            self._play_batch(chunk[batch], offsets[batch], predictions[batch])
        if self._uses_shrinkage:
            predictions = self._hedge.observe(offsets, predictions, chunk.values)
        return predictions - offsets

    def _predict(
        self, users: IndexArray, items: IndexArray, times: FloatArray | None
    ) -> FloatArray:
        # Shrinkage applies after clipping, so the base class's unclipped sum does not suffice.
        scale = self.game.scale
        offsets = scale.to_unit(self.offset.predict(users, items, times))
        predictions = np.clip(offsets + self._entries(users, items), -1.0, 1.0)
        if self._uses_shrinkage:
            predictions = self._hedge.predict(offsets, predictions)
        return scale.from_unit(predictions)

    def _entries(self, users: IndexArray, items: IndexArray) -> FloatArray:
        rows, columns = (items, users) if self._is_transposed else (users, items)
        shape = (self._user_count, self._item_count)
        entries = np.zeros(len(rows))
        _compute_entries(
            (self._labels.buffers, self._blocks, self._label_scale),
            self._root_variation_sum,
            (rows, self._labels.get_ranks(columns)),
            self._step * compute_trace_bound(self.game.radius, shape),
            entries,
        )
        return entries

    def _play_batch(self, batch: Rounds, offsets: FloatArray, predictions: FloatArray) -> None:
        """Learn `batch`, and write each round's p to `predictions`."""
        user_counts = np.maximum(np.maximum.accumulate(batch.users) + 1.0, self._user_count)
        item_counts = np.maximum(np.maximum.accumulate(batch.items) + 1.0, self._item_count)
        self._user_count, self._item_count = int(user_counts[-1]), int(item_counts[-1])
        step_scales = self._step * compute_trace_bound(self.game.radius, (user_counts, item_counts))
        rows, columns = batch.users, batch.items
        if self._is_transposed:
            rows, columns = columns, rows
        ranks = self._labels.prepare_cells(columns)
        self._blocks = ensure_rows(self._blocks, self._labels.block_count)
        start = 0
        while start < len(batch):
            self._labels.grow(int(ranks[start]), self._label_scale)
            start, (self._root_variation_sum, self._cost) = _play_rounds(
                (self._labels.buffers, self._blocks, self._label_scale),
                (self._root_variation_sum, self._cost),
                (rows, ranks, batch.values, offsets, step_scales),
                self.game.loss == "squared",
                start,
                predictions,
            )

    def _validate_state(self) -> None:
        super()._validate_state()
        require_shape("blocks", self._blocks, None, 3)
        require_state(
            self._blocks.min(initial=0) >= 0 and min(self._root_variation_sum, self._cost) >= 0,
            "'blocks', 'root_variation_sum' or 'cost' is negative",
        )
        shape = (self._user_count, self._item_count)
        require_state(min(shape) >= 0 and max(shape) < 2**31, f"the shape is {shape}")


@kernel_helper
def _compute_round(
    model: tuple[LabelBuffers, FloatArray, float],
    root_variation_sum: float,
    row: int,
    rank: int,
    step_scale: float,
) -> tuple[int, float, float, float, float, float, float]:
    """Return k, 4ηₖ·g, s, R + C + s², and the updated D̄ₖ, Q and 1/ηₖ. `step_scale` is c·r."""
    buffers, blocks, label_scale = model
    block, cubic_entry, cell_label, squared_norms = read_cell(buffers, row, rank)
    cubic_entry /= label_scale * label_scale * label_scale
    cell_label /= label_scale
    curvature = squared_norms / (label_scale * label_scale) + cell_label * cell_label
    old_bound = blocks[block, _VARIATION_BOUND]
    new_bound = max(old_bound, blocks[block, _VARIATION] + 2 * curvature + 4 * abs(cell_label) + 1)
    root_variation_sum += math.sqrt(new_bound) - math.sqrt(old_bound)
    inverse_step = max(
        blocks[block, _INVERSE_STEP], 4 * math.sqrt(new_bound * root_variation_sum) / step_scale
    )
    entry = 4 * cubic_entry / inverse_step
    return block, entry, cell_label, curvature, new_bound, root_variation_sum, inverse_step


@strict_kernel
def _compute_entries(
    model: tuple[LabelBuffers, FloatArray, float],
    root_variation_sum: float,
    cells: tuple[IndexArray, IndexArray],
    step_scale: float,
    entries: FloatArray,
) -> None:
    rows, ranks = cells
    for t in range(len(rows)):
        if ranks[t] >= 0:
            entries[t] = _compute_round(model, root_variation_sum, rows[t], ranks[t], step_scale)[1]


@strict_kernel
def _play_rounds(
    model: tuple[LabelBuffers, FloatArray, float],
    totals: _Totals,
    rounds: tuple[IndexArray, IndexArray, FloatArray, FloatArray, FloatArray],
    is_squared_loss: bool,
    start: int,
    predictions: FloatArray,
) -> tuple[int, _Totals]:
    """Play from round `start` while there is capacity. Return the next round and the totals."""
    buffers, blocks, label_scale = model
    root_variation_sum, cost = totals
    rows, ranks, outcomes, offsets, step_scales = rounds
    for t in range(start, len(rows)):
        if not has_capacity(buffers, ranks[t], label_scale):
            return t, (root_variation_sum, cost)
        block, entry, cell_label, curvature, new_bound, root_variation_sum, inverse_step = (
            _compute_round(model, root_variation_sum, rows[t], ranks[t], step_scales[t])
        )
        predictions[t] = min(max(offsets[t] + entry, -1.0), 1.0)
        error = outcomes[t] - predictions[t]
        exact_label = error / 2 if is_squared_loss else np.sign(error)
        integer_label = np.rint(exact_label * label_scale)
        if integer_label != 0:
            add_label(buffers, rows[t], ranks[t], integer_label)
        label = integer_label / label_scale
        variation = label * label * (2 * curvature + label * (4 * cell_label + label))
        blocks[block, _VARIATION] += variation
        blocks[block, _VARIATION_BOUND] = new_bound
        blocks[block, _INVERSE_STEP] = inverse_step
        cost += variation / inverse_step + (exact_label - label) * (exact_label - label)
    return len(rows), (root_variation_sum, cost)
