"""Transductive classification under zero-one loss."""

from recsys._utils.random import create_keyed_generator
from recsys.oracles.base import Oracle, Position
from recsys.playout.minimax import MFStar


class TransductiveClassifier:
    """Theorem 4 of Cesa-Bianchi and Shamir (2011): predict +1 with probability (1 + p)/2.

    p is the prediction of `MFStar`, so a mistake has probability |p − y|/2. The expected number of
    mistakes exceeds the best classifier's by half the Rademacher complexity, which is O(√(dT)) at
    VC dimension d.

    Args:
        oracle: The classifiers' labels, ±1, on the instances known in advance.
        playouts: The number of playouts in each round.
        seed: The seed of the playouts and the predictions.
    """

    def __init__(self, oracle: Oracle, *, playouts: int = 1, seed: int = 0) -> None:
        self.forecaster = MFStar(oracle, playouts=playouts, seed=seed)

    def predict(self, instance: Position) -> int:
        """Return the predicted label, ±1, if the index `instance` is next. Learns nothing."""
        return self._draw_label(self.forecaster.rounds, self.forecaster.predict(instance))

    def observe(self, instance: Position, label: int) -> int:
        """Return the predicted label of the index `instance`, and then learn `label`."""
        round_index = self.forecaster.rounds
        return self._draw_label(round_index, self.forecaster.observe(instance, label))

    def _draw_label(self, round_index: int, prediction: float) -> int:
        sample = create_keyed_generator(self.forecaster.seed, "guess", round_index).random()
        return 1 if sample < (1 + prediction) / 2 else -1
