"""Top-N accuracy and speed beside EASE, implicit's ALS and popularity.

python -m benchmarks.ranking accuracy FILE...
python -m benchmarks.ranking speed FILE
python -m benchmarks.ranking genres FILE GENRE...
python -m benchmarks.ranking scale
"""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import psutil
import typer
from threadpoolctl import threadpool_limits

from benchmarks.peers import PEERS, REFERENCE_PEER, list_rows
from benchmarks.ranking_peers import create_event_matrix, fit_als, iter_als_models, iter_ease_models
from recsys import Recommender, read_ratings
from recsys.evaluation.ranking_metrics import (
    evaluate_prequential_ranking,
    evaluate_ranking,
    score_lists,
)
from recsys.ranking import Ranker
from recsys.ratings.scale import Scale
from recsys.ratings.slices import shuffle_ratings
from recsys.ratings.splits import split_ratings
from recsys.ratings.table import Ratings

app = typer.Typer(help=__doc__, add_completion=False)

_PEER_GRIDS = {"EASE": iter_ease_models, "ALS": iter_als_models}
_CALL_COUNT = 2000


def measure_accuracy(train: Ratings, test: Ratings, *, with_peers: bool = True) -> dict[str, Any]:
    """Return each model's nDCG@10. A peer shows its best setting, chosen on `test`."""
    row: dict[str, Any] = {
        name: score.ndcg for name, score in evaluate_ranking(train, test).items()
    }
    for name, iter_models in _PEER_GRIDS.items() if with_peers else ():
        scores = {
            setting: score_lists(model, train, test).ndcg for setting, model in iter_models(train)
        }
        best_setting = max(scores, key=scores.__getitem__)
        row[name], row[f"{name} setting"] = scores[best_setting], best_setting
    return row


def measure_speed(ratings: Ratings, repeats: int = 3) -> pd.DataFrame:
    """Return the seconds of each task, for `Recommender` and for its peer."""

    def learn_all(events: Ratings = ratings) -> Recommender:
        recommender = Recommender(scale=ratings.scale)
        recommender.learn_many(events)
        return recommender

    def learn_each(rows: list[tuple[str, str, float, float | None]]) -> None:
        recommender = Recommender(scale=ratings.scale)
        for user, item, rating, timestamp in rows:
            recommender.predict(user, item, timestamp)
            recommender.learn(user, item, rating, timestamp)

    learn_all(ratings[:2000])
    learn_each(list_rows(ratings[:2000]))
    river_seconds = PEERS[REFERENCE_PEER](ratings)[1]
    start_time = time.perf_counter()
    recommender = learn_all()
    learning_seconds = time.perf_counter() - start_time
    each_seconds = _measure_seconds(partial(learn_each, list_rows(ratings)))
    rows = [
        ("learn_many", learning_seconds, "River", river_seconds),
        ("predict and learn, each event", each_seconds, "River", river_seconds),
    ]

    matrix = create_event_matrix(ratings)
    als = fit_als(matrix, iterations=1)
    generator = np.random.default_rng(0)
    users, items = (generator.integers(size, size=_CALL_COUNT).tolist() for size in ratings.shape)
    histories = [matrix[user] for user in users]
    tasks: dict[str, tuple[int, Callable[[], object], Callable[[], object]]] = {
        "one list": (
            _CALL_COUNT,
            lambda: [recommender.recommend(ratings.user_ids[user]) for user in users],
            lambda: list(map(als.recommend, users, histories)),
        ),
        "lists for all users": (
            1,
            lambda: recommender.recommend_many(ratings.user_ids),
            lambda: als.recommend(np.arange(ratings.shape[0]), matrix),
        ),
        "similar items": (
            _CALL_COUNT,
            lambda: [recommender.similar_items(ratings.item_ids[item]) for item in items],
            lambda: list(map(als.similar_items, items)),
        ),
    }
    for name, (call_count, *functions) in tasks.items():
        # The minimum over alternating runs excludes compilation and load on the machine.
        runs = [list(map(_measure_seconds, functions)) for _ in range(repeats + 1)]
        seconds, peer_seconds = np.min(runs, axis=0) / call_count
        rows.append((name, seconds, "ALS", peer_seconds))
    table = pd.DataFrame(rows, columns=["task", "seconds", "peer", "peer seconds"])
    return table.assign(ratio=table["seconds"] / table["peer seconds"])


def count_genre_matches(recommender: Recommender, genre: str, rating: float) -> float:
    """Return the mean count of `genre` in a new user's top 10, over 20 users.

    Each gives `rating` to five of the genre's 40 most rated items.
    """
    counts = recommender.get_item_counts()
    members = {item for item in counts if genre in recommender.genres.get(item, ())}
    most_rated = sorted(members, key=lambda item: (-counts[item], item))[:40]
    generator, match_counts = np.random.default_rng(0), []
    for _ in range(20):
        for item in generator.choice(most_rated, 5, replace=False):
            recommender.learn("new user", item, rating)
        match_counts.append(sum(row.item in members for row in recommender.recommend("new user")))
        recommender.remove_user("new user")
    return float(np.mean(match_counts))


def _measure_seconds(function: Callable[[], object]) -> float:
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


@app.command("accuracy")
def print_accuracy(
    files: list[Path],
    peers: Annotated[bool, typer.Option(help="Tune EASE and ALS, which takes minutes.")] = True,
) -> None:
    """nDCG@10 with each user's last fifth held out, also shuffled; last event; prequential."""
    rows = {}
    for file in files:
        ratings, label = read_ratings(file), file.parent.name
        shuffled = replace(shuffle_ratings(ratings, 0), times=None)
        implicit = replace(ratings, values=np.full(len(ratings), np.nan))
        for protocol, parts in {
            "user-time": split_ratings(ratings, "user-time"),
            "shuffled, no times": split_ratings(shuffled, "user-time"),
            "last, implicit": split_ratings(implicit, "last"),
        }.items():
            rows[label, protocol] = measure_accuracy(*parts, with_peers=peers)
        scores = evaluate_prequential_ranking(ratings, sample_size=10_000)
        rows[label, "prequential"] = {name: score.ndcg for name, score in scores.items()}
    print(pd.DataFrame.from_dict(rows, orient="index").round(4).to_string(na_rep=""))


@app.command("speed")
def print_speed(file: Path) -> None:
    """Learning beside River's BiasedMF, and lists beside ALS with 64 factors, on one thread."""
    with threadpool_limits(1):
        print(measure_speed(read_ratings(file)).to_string(index=False, float_format="%.3g"))


@app.command("genres")
def print_genre_matches(file: Path, genres: list[str]) -> None:
    """Items of a genre in the top 10 of a new user who rated five of them highest or lowest."""
    ratings = read_ratings(file)
    recommender = Recommender(scale=ratings.scale)
    recommender.learn_many(ratings)
    for genre in genres:
        for rating in (ratings.scale.high, ratings.scale.low):
            print(f"{genre}, rated {rating:g}: {count_genre_matches(recommender, genre, rating)}")


@app.command("scale")
def print_scaling(events: int = 25_000_000, users: int = 162_000, items: int = 59_000) -> None:
    """The ranker's memory, learning time and list time on a random stream with Zipf popularity."""
    generator, process, chunk_size = np.random.default_rng(0), psutil.Process(), 500_000
    weights = 1 / (np.arange(items) + 20)
    cumulative = np.cumsum(weights) / weights.sum()
    warm_up = Ranker(Scale(1, 5))
    warm_up.learn_one(0, 0, 5)
    warm_up.retrieve(np.zeros(1, np.int32), 10, 1)
    ranker, start_bytes, seconds = Ranker(Scale(1, 5)), process.memory_info().rss, 0.0
    for start in range(0, events, chunk_size):
        count = min(chunk_size, events - start)
        columns = (
            (users * generator.random(count) ** 2).astype(np.int32),
            np.searchsorted(cumulative[:-1], generator.random(count)).astype(np.int32),
            generator.integers(2, 6, count).astype(np.float64),
            np.arange(start, start + count, dtype=np.float64),
        )
        seconds += _measure_seconds(partial(ranker.learn, *columns))
    gigabytes = (process.memory_info().rss - start_bytes) / 1e9
    list_seconds = [
        _measure_seconds(partial(ranker.retrieve, user, 10, items))
        for user in np.linspace(0, users - 1, 200, dtype=np.int32)[:, None]
    ]
    print(f"{events:,} events: learned in {seconds:.1f} s, {gigabytes:.2f} GB resident")
    median, maximum = 1e3 * np.percentile(list_seconds, [50, 100])
    print(f"one list: median {median:.2f} ms, maximum {maximum:.2f} ms")


if __name__ == "__main__":
    app()
