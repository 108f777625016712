"""Loading or compiling the forecasters' kernels in the background."""

import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

import recsys
from recsys.forecasters.registry import (
    DEFAULT_FORECASTERS,
    FORECASTERS,
    ForecasterSpec,
    resolve_specs,
)
from recsys.game import Game
from recsys.ratings import synthetic
from recsys.settings import Options, Rules

# Above the size at which `tmd` has an exact form, which uses other kernels.
_SIDE = 60
_ROUND_COUNT = 200


def start_warm_up(
    specs: Mapping[str, ForecasterSpec], rules: Rules, options: Options
) -> dict[str, threading.Event]:
    """Run each forecaster on a small stream, on one thread, since compilation is serial.

    Those that need neither a seed nor a radius have the fewest kernels and go first.

    Returns:
        For each label, an event that is set once the forecaster can start without compiling.
    """
    events = {label: threading.Event() for label in specs}
    capabilities = {label: spec.get_capabilities(options) for label, spec in specs.items()}

    def warm_up_forecasters() -> None:
        for label in sorted(
            specs, key=lambda name: (capabilities[name].uses_seed, capabilities[name].uses_radius)
        ):
            # The replay itself reports any error.
            with suppress(Exception):
                if not capabilities[label].uses_playouts:
                    _play_small_stream(specs[label], rules, options)
            events[label].set()

    threading.Thread(target=warm_up_forecasters, daemon=True).start()
    return events


def warm_up_defaults() -> None:
    """Import every forecaster, and start the warm-up of the default ones."""
    for spec in resolve_specs(FORECASTERS.keys()).values():
        spec.load_factory(Options())
    start_warm_up(resolve_specs(DEFAULT_FORECASTERS), Rules(), Options())


def warm_up_recommender(spec: ForecasterSpec) -> None:
    """Call every operation of the Recommend page on a small recommender."""
    if spec.get_capabilities(Options()).uses_playouts:
        return
    ratings = synthetic.low_rank(_SIDE, _SIDE, _ROUND_COUNT)
    recommender = recsys.Recommender(spec, scale=ratings.scale)
    recommender.learn_many(ratings)
    first_item, second_item, third_item = ratings.item_ids[:3]
    for item in (first_item, second_item, second_item):
        recommender.learn("guest", item, ratings.scale.high)
    recommender.remove_rating("guest", second_item)
    recommender.recommend("guest")
    recommender.explain_recommendation("guest", third_item)
    recommender.similar_items(first_item)
    recommender.remove_user("guest")


def _play_small_stream(spec: ForecasterSpec, rules: Rules, options: Options) -> None:
    ratings = synthetic.low_rank(_SIDE, _SIDE, _ROUND_COUNT)
    game = Game.of(ratings, replace(rules, box=False))
    forecaster = spec.create_forecaster(game, options)
    forecaster.observe(game.transform_ratings(ratings))
    forecaster.predict(ratings.users, ratings.items)
