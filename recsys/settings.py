"""User settings and their defaults. Imports nothing heavy, so that commands start quickly."""

from dataclasses import dataclass
from typing import Literal

from recsys._utils.validation import require_choice, require_positive, require_seed

LossName = Literal["absolute", "squared"]
OffsetName = Literal["biases", "mean", "none"]
OracleName = Literal["closed-form", "limit", "native", "cvxpy"]
SplitName = Literal["random", "time", "user-time", "last"]

MAX_DEFAULT_RADIUS = 0.5
"""The default radius on dense data, and whenever the number of ratings is unknown."""


@dataclass(frozen=True, kw_only=True)
class Rules:
    """The rules that all forecasters of a replay share with its comparator.

    The comparator is the best offset + W with ‖W‖_* ≤ radius · b · √(mn), for m users, n items
    and a scale of half-width b.

    Attributes:
        loss: |p − y| or (p − y)², for prediction p and rating y.
        radius: The size of the comparator class. `None` lets `Game.of` derive it from the size of
            the data; `Game.radius` is the value used.
        box: Also require |W[i,j]| ≤ b.
        offset: What W is added to: an estimate learned online, or the scale's middle (`none`).
        binary: Replace each rating by +1 if it is above the scale's middle, and by −1 otherwise.
        transductive: Reveal the cells to be rated in advance, without their ratings.

    Raises:
        InputError: A value is invalid.
    """

    loss: LossName = "absolute"
    radius: float | None = None
    box: bool = False
    offset: OffsetName = "biases"
    binary: bool = False
    transductive: bool = False

    def __post_init__(self) -> None:
        require_choice("loss", self.loss, LossName)
        require_choice("offset", self.offset, OffsetName)
        if self.radius is not None:
            require_positive("radius", self.radius)


@dataclass(frozen=True, kw_only=True)
class Options:
    """How forecasters compute. Options change predictions, never the comparator.

    Attributes:
        oracle: The form of R². `native` and `cvxpy` sample playouts, which suits small games only.
        playouts: The number of playouts sampled in each round.
        seed: The seed of all random draws.

    Raises:
        InputError: A value is invalid.
    """

    oracle: OracleName = "closed-form"
    playouts: int = 4
    seed: int = 0

    def __post_init__(self) -> None:
        require_choice("oracle", self.oracle, OracleName)
        require_positive("playouts", self.playouts)
        require_seed(self.seed)

    @property
    def samples_playouts(self) -> bool:
        """Whether `oracle` names an ERM solver, rather than a form of R² that needs none."""
        return self.oracle in ("native", "cvxpy")
