"""The ranker's hyperparameters: one set for all data."""

from dataclasses import dataclass

Quad = tuple[float, float, float, float]
RatingWeights = tuple[float, float, float, float, float]
"""The weights of ratings at 0, 1/4, 1/2, 3/4 and all of the scale. No rating has weight 1."""


@dataclass(frozen=True)
class Hyperparameters:
    """Each number is also a field of the model record, where kernels read it.

    They were tuned on ml-100k, ml-latest-small, MovieTweetings and ml-1m. docs/ranking.md describes
    the method that they belong to.
    """

    # Neighbours. The channels are: next, soon after, before, and either side.
    window: int = 24
    max_occurrences: int = 1024
    refresh_fraction: float = 0.16
    count_offset: float = 20.0
    channel_decays: Quad = (0.35, 0.85, 0.7, 1.0)
    target_weights: RatingWeights = (0.15, 0.15, 0.35, 1.0, 1.0)
    # A further decay at time gaps of 0, 4 s, 1 min, and 30 min or more.
    gap_decays: Quad = (1.0, 0.8, 0.7, 0.7)

    # The user's latest events, in four summaries with these decays for each event.
    summary_decays: Quad = (0.1, 0.6, 0.88, 1.0)
    context_weights: RatingWeights = (0.0, 0.3, 0.6, 1.0, 1.0)
    retrieval_mix: Quad = (0.1, 0.3, 0.6, 0.3)

    # Embeddings.
    sweep_rate: int = 16
    item_exponent: float = 0.25
    user_exponent: float = 0.9
    filter_rank: int = 16
    profile_length: int = 512
    profile_weights: RatingWeights = (0.0, 0.15, 0.4, 1.0, 1.0)
    medium_decay: float = 0.95
    short_decay: float = 0.6

    # The regression among the most frequent items. The penalty is relative to the mean diagonal.
    head_penalty: float = 2.5
    head_smoothing: float = 0.6

    # A feature is log2(1 + value / unit).
    affinity_units: Quad = (0.002, 0.006, 0.003, 0.02)
    retrieval_unit: float = 0.006
    embedding_unit: float = 0.002
    trend_unit: float = 0.1
    trend_half_lives: tuple[float, float, float] = (1000, 8000, 64_000)

    # Training.
    training_rate: float = 25.0
    max_training_rate: float = 0.15
    min_training_rate: float = 0.005
    popularity_focus: float = 0.5
    negative_count: int = 31
    hiding_probability: float = 0.4
    max_hidden_events: int = 20
    truncation_probability: float = 0.1
    max_skipped_events: int = 10
    skipped_fraction: float = 0.08
    max_hidden_fraction: float = 0.25
    learning_rate: float = 0.04
    linear_learning_rate: float = 0.007
    retrieval_learning_rate: float = 0.1
    forgetting_factor: float = 0.9999
    averaging_power: float = 16.0

    # Lists.
    candidate_window: int = 96
    rating_window: int = 6
    rating_weight: float = 1.25
