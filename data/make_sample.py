"""Write the synthetic sample: `python -m recsys.data.make_sample`. Every title is invented."""

import csv
import itertools
from pathlib import Path

import numpy as np

from recsys._utils.random import create_keyed_generator
from recsys._utils.resources import sample_path

USER_COUNT, ITEM_COUNT, RATING_COUNT = 200, 200, 20_000
CHANGE_INDEX, CHANGED_USER_FRACTION = 12_000, 0.25

_ADJECTIVES = (
    "Reluctant Porcelain Sideways Overdue Velvet Unlicensed Amphibious Lukewarm Clockwork Marzipan "
    "Nocturnal Borrowed Upholstered Magnetic Polite Tangerine Inflatable Wistful Granite Spare"
)
_NOUNS = (
    "Lighthouse Cartographer Zeppelin Orchard Accordion Glacier Tramline Almanac Walrus Foundry"
)
# The genres at the negative and positive end of each factor.
_GENRES = (("Drama", "Comedy"), ("Romance", "Sci-Fi"))


def write_sample(directory: Path) -> None:
    """Write whole stars from rank 2, biases and noise. Some users' factors flip sign midway."""
    rng = create_keyed_generator(0, "sample")
    user_factors, item_factors = rng.normal(size=(USER_COUNT, 2)), rng.normal(size=(ITEM_COUNT, 2))
    popularity = np.tile(1 / np.sqrt(np.arange(ITEM_COUNT) + 10), USER_COUNT)
    cells = rng.choice(
        USER_COUNT * ITEM_COUNT, RATING_COUNT, replace=False, p=popularity / popularity.sum()
    )
    users, items = np.divmod(rng.permutation(cells), ITEM_COUNT)

    is_changed = (rng.random(USER_COUNT) < CHANGED_USER_FRACTION)[users] & (
        np.arange(RATING_COUNT) >= CHANGE_INDEX
    )
    factor_terms = user_factors[users] * item_factors[items]
    factor_terms[is_changed, 1] *= -1
    biases = rng.normal(0, 0.3, USER_COUNT)[users] + rng.normal(0, 0.3, ITEM_COUNT)[items]
    stars = 3.2 + biases + 0.75 * factor_terms.sum(axis=1) + rng.normal(0, 0.4, RATING_COUNT)
    times = 1_600_000_000 + np.cumsum(rng.integers(60, 3600, RATING_COUNT))
    ratings = np.column_stack([users + 1, items + 1, stars.round().clip(1, 5).astype(int), times])
    _write_csv(
        directory / "ratings.csv", ["userId", "movieId", "rating", "timestamp"], ratings.tolist()
    )

    names = rng.permutation(list(itertools.product(_ADJECTIVES.split(), _NOUNS.split())))
    movies: list[list[object]] = [
        [
            item + 1,
            f"The {adjective} {noun} ({rng.integers(1960, 2020)})",
            "|".join(ends[int(x > 0)] for ends, x in zip(_GENRES, item_factors[item], strict=True)),
        ]
        for item, (adjective, noun) in enumerate(names)
    ]
    _write_csv(directory / "movies.csv", ["movieId", "title", "genres"], movies)


def _write_csv(path: Path, header: list[str], rows: list[list[object]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([header, *rows])


if __name__ == "__main__":
    write_sample(sample_path())
