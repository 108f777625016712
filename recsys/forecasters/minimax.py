"""MF*, the sampled form of the Minimax Forecaster, on a matrix of binary ratings."""

from recsys._utils.arrays import FloatArray
from recsys._utils.option_names import format_option
from recsys.errors import InputError
from recsys.forecasters.r2_playout import PlayoutR2, is_minimax_game
from recsys.game import Game
from recsys.oracles.base import Oracle
from recsys.playout.bounds import theorem_2_bound
from recsys.playout.minimax import MFStar
from recsys.playout.schedule import Counts
from recsys.ratings.table import Rounds
from recsys.settings import Options

_REQUIRED_RULES = {"binary": True, "box": True, "offset": "none", "loss": "absolute"}


class MatrixMinimax(PlayoutR2):
    """`recsys.playout.minimax.MFStar`, with fresh playouts, on the game's class of matrices.

    Args:
        game: A binary game with the box, no offset and absolute loss.
        options: The oracle, the number of playouts and the seed.

    Raises:
        InputError: The game has other rules, or one round would exceed the time limit.
    """

    _algorithm_name = "MF*"
    _theorem_name = "Theorem 2"
    _compute_theorem_bound = staticmethod(theorem_2_bound)

    @classmethod
    def validate_game(cls, game: Game, options: Options, round_count: int) -> None:
        if not is_minimax_game(game):
            rules = " ".join(format_option(*rule) for rule in _REQUIRED_RULES.items())
            raise InputError(f"minimax requires {rules}; use r2 for any other game")
        super().validate_game(game, options, round_count)

    @property
    def method(self) -> str:
        suffix = "" if self.options.samples_playouts else " (it has no closed or limit form)"
        return super().method + suffix

    def _create_player(self, oracle: Oracle, asked: Counts | None) -> MFStar:
        return MFStar(oracle, playouts=self.options.playouts, asked=asked, seed=self.options.seed)

    def _observe(self, chunk: Rounds) -> FloatArray:
        if len(invalid_ratings := chunk.values[abs(chunk.values) != 1]):
            raise InputError(f"minimax requires ratings of −1 or +1; got {invalid_ratings[0]:g}")
        return super()._observe(chunk)
