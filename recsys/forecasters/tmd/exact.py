"""The paper's matrix algorithm on the collaborative-filtering reduction, at half its size."""

import math
from typing import ClassVar

import numpy as np

from recsys._utils.arrays import FloatArray, IndexArray, ensure_rows
from recsys._utils.state import Stateful, require_index_range, require_shape, require_state
from recsys.losses import Loss
from recsys.mirror.matrices import compute_log_trace, compute_tracking_cost
from recsys.ratings.table import Rounds


class ExactDescent(Stateful):
    """Twisted mirror descent on {W ⪰ 0, tr W ≤ τ = 2r}, with the losses ⟨gE, W⟩ of `mirror.lift`.

    W is always diag(B, JBJ) with J = diag(I, −I), so only B = Q·diag(eˡ)·Qᵀ is kept. The entry is
    2B[i, m + j], and g is the loss's slope at the clipped prediction.
    """

    stored: ClassVar = {
        "eigenvectors": "vectors",
        "log_eigenvalues": "log_eigenvalues",
        "round_count": "rounds",
        "stability": "stability",
    }

    def __init__(
        self, shape: tuple[int, int], trace_norm: float, loss: Loss, step: float, share: float
    ) -> None:
        self.shape, self.trace_norm = shape, trace_norm
        self.loss, self.step, self.share = loss, step, share
        self.level = trace_norm / sum(shape)
        self.vectors = np.eye(sum(shape))
        self.log_eigenvalues = np.full(sum(shape), math.log(self.level))
        self.rounds = 0
        self.stability = np.zeros(0)
        """Each round's D(Wₜ, Ṽₜ₊₁) − D(Vₜ₊₁, Ṽₜ₊₁): the terms of Theorem 3's last sum."""

    def _validate_state(self) -> None:
        size = sum(self.shape)
        require_shape("eigenvectors", self.vectors, size, size)
        require_shape("log_eigenvalues", self.log_eigenvalues, size)
        require_state(np.abs(self.vectors).max() <= 1 + 1e-6, "'eigenvectors' is not orthonormal")
        max_log = math.log(self.trace_norm) + 1e-6
        require_state(self.log_eigenvalues.max() <= max_log, "'log_eigenvalues' exceeds the trace")
        require_index_range("round_count", self.rounds, len(self.stability) + 1)

    def compute_matrix(self) -> FloatArray:
        """Return the predicted matrix, of shape `shape`."""
        m = self.shape[0]
        return 2 * (self.vectors[:m] * np.exp(self.log_eigenvalues)) @ self.vectors[m:].T

    def get_entries(self, users: IndexArray, items: IndexArray) -> FloatArray:
        m, n = self.shape
        return np.pad(self.compute_matrix(), (0, 1))[np.minimum(users, m), np.minimum(items, n)]

    def learn(self, chunk: Rounds, offsets: FloatArray) -> FloatArray:
        entries = np.empty(len(chunk))
        self.stability = ensure_rows(self.stability, self.rounds + len(chunk))
        rows = zip(chunk.users.tolist(), (chunk.items + self.shape[0]).tolist(), strict=True)
        for t, (i, j) in enumerate(rows):
            values = np.exp(self.log_eigenvalues)
            entries[t] = entry = 2 * (self.vectors[i] * values) @ self.vectors[j]
            slope = self.loss.slope(min(max(offsets[t] + entry, -1.0), 1.0), chunk.values[t])
            delta = self.step * slope
            dual = (self.vectors * self.log_eigenvalues) @ self.vectors.T
            dual[i, j] = dual[j, i] = dual[i, j] - delta
            log_eigenvalues, self.vectors = np.linalg.eigh(dual)
            excess = max(compute_log_trace(log_eigenvalues) - math.log(self.trace_norm), 0.0)
            self.log_eigenvalues = log_eigenvalues - excess
            projected = np.exp(self.log_eigenvalues)
            growth = projected.sum() * (1 + excess) - values.sum()
            self.stability[self.rounds] = 2 * (delta * entry + growth)
            self.rounds += 1
            if self.share:
                self.log_eigenvalues = np.log(
                    (1 - self.share) * projected + self.share * self.level
                )
        return entries

    def compute_shifting_bound(self, switches: int) -> float:
        """Return Theorem 7 at the worst comparators, with the measured stability term.

        A switch moves the lifted comparator by at most 2τ. ⟨gE, W⟩ is twice the linearised loss.
        """
        trace, rounds = 2 * self.trace_norm, self.rounds
        variation = 2 * trace * (switches + 1) if switches else 0.0
        size = 2 * sum(self.shape)
        cost = compute_tracking_cost(
            size, trace, self.share, rounds, trace, trace * rounds, variation
        )
        return float(cost + self.stability[:rounds].sum()) / (2 * self.step)

    def compute_interval_bound(self, start: int, stop: int) -> float:
        """Return Theorem 3 at the worst fixed comparator, with Lₜ = ατ and Mₜ = ln 1/(1 − α).

        Its first terms are at most τ(1 + ln N/α), since every W lies between ατ/N and τ.
        """
        per_round = self.share - math.log1p(-self.share)
        cost = 1 + math.log(2 * sum(self.shape) / self.share) + (stop - start) * per_round
        stability = float(self.stability[start:stop].sum())
        return (2 * self.trace_norm * cost + stability) / (2 * self.step)
