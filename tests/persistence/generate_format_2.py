"""Write the format-2 fixtures: `python tests/persistence/generate_format_2.py [DIRECTORY]`.

The committed fixtures are frozen: every later release must open them. This script refuses to
overwrite a directory.
"""

import json
import sys
from pathlib import Path

from recsys import Options, Recommender, Rules, read_ratings, replay, resume
from recsys.forecasters.registry import FORECASTERS
from recsys.ratings.slices import top

RATINGS_PATH = Path(__file__).parents[1] / "recommender" / "format-1" / "ratings.csv"
FIXTURE_DIRECTORY = Path(__file__).parent / "format-2"
LEARNED_COUNT = 150


def describe_model(path):
    """Return a model's events, its lists, and its predictions on the remaining ratings."""
    recommender, ratings = Recommender.load(path), read_ratings(RATINGS_PATH)
    new_ratings = ratings[LEARNED_COUNT:]
    if path.stem == "playouts":
        new_ratings = create_playout_ratings()
    predictions = resume(path, new_ratings, regret=False).predictions
    users = list(recommender.get_user_counts())
    return {
        "ratings": {user: recommender.get_user_ratings(user) for user in users},
        "titles": dict(recommender.titles),
        "scores": recommender.score_items(users[0], recommender.get_item_counts()).tolist(),
        "predictions": {label: values.round(6).tolist() for label, values in predictions.items()},
    }


def create_playout_ratings():
    """Return a 4 × 4 slice of the ratings, small enough for sampled playouts."""
    return top(read_ratings(RATINGS_PATH), 4, 4)


def write_fixtures(directory):
    """Create `directory`, with the model files and `expected.json`."""
    directory.mkdir()
    ratings = read_ratings(RATINGS_PATH)
    names = [*sorted(set(FORECASTERS) - {"minimax"}), "tmd:step=0.1"]
    replay(ratings, names, limit=LEARNED_COUNT, regret=False, save=directory / "replay.npz")

    options = Options(oracle="limit", seed=3)
    recommender = Recommender("blend", rules=Rules(loss="squared", radius=1), options=options)
    recommender.add_items(["unrated"], ["Unrated (2020)"], ["Drama|War"])
    recommender.learn_many(ratings[:LEARNED_COUNT])
    recommender.learn_interaction("visitor", ratings.item_ids[0])
    recommender.learn(ratings.user_ids[0], ratings.item_ids[0], 1)
    recommender.remove_user(ratings.user_ids[1])
    recommender.save(directory / "recommender.npz")

    rules = Rules(binary=True, box=True, offset="none", transductive=True)
    options, path = Options(oracle="native", playouts=2), directory / "playouts.npz"
    playout_ratings = create_playout_ratings()
    limit = len(playout_ratings) - 4
    replay(playout_ratings, ["r2", "minimax"], rules, options, limit=limit, regret=False, save=path)

    expected = {path.name: describe_model(path) for path in sorted(directory.glob("*.npz"))}
    (directory / "expected.json").write_text(json.dumps(expected) + "\n", "utf-8")


if __name__ == "__main__":
    write_fixtures(Path(sys.argv[1]) if len(sys.argv) > 1 else FIXTURE_DIRECTORY)
