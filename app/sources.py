"""The sources of ratings. A visitor chooses among these and never names a path."""

import hashlib
import io
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from recsys._utils.resources import sample_path
from recsys.errors import InputError
from recsys.game import Game
from recsys.io.movielens import EDITIONS
from recsys.ratings import slices, synthetic
from recsys.ratings.options import ReadOptions
from recsys.ratings.read import read_ratings
from recsys.ratings.scale import Scale
from recsys.ratings.table import Ratings
from recsys.settings import Rules

STREAMS: dict[str, Callable[[int], Ratings]] = {
    "low rank": lambda seed: synthetic.low_rank(seed=seed),
    "switching": lambda seed: synthetic.switching(seed=seed),
    "drifting": lambda seed: synthetic.drifting(seed=seed),
    "MovieLens-like": lambda seed: synthetic.movielens_like(100_000, 1000, 1700, seed),
}
STREAM_FILE_NAME = "stream.csv"


@dataclass(frozen=True)
class Upload:
    """An uploaded file. Its `id` is a hash of its content."""

    id: str
    name: str
    content: bytes = field(compare=False, repr=False)

    @classmethod
    def from_content(cls, name: str, content: bytes) -> "Upload":
        return cls(hashlib.sha256(content).hexdigest()[:16], name, content)

    def open(self) -> io.BytesIO:
        """Return a new file object, since a stopped job may still be reading another."""
        file = io.BytesIO(self.content)
        file.name = self.name
        return file


@dataclass(frozen=True)
class Source:
    """A data set that can be read with any options.

    Attributes:
        id: Identifies the data set across restarts.
        argument: FILE in the command that reproduces a run. The sample needs none.
        is_generated: It is a synthetic stream, which has no reading options.
    """

    id: str
    argument: str | None
    read: Callable[[ReadOptions], Ratings] = field(compare=False)
    is_generated: bool = False


def create_file_source(file: str | None) -> Source:
    """Return the source for a path, a fetched edition's name, or `None` for the sample."""
    if file is None:
        return Source("sample", None, lambda options: read_ratings(sample_path(), options))
    path = Path(file).expanduser()
    source_id = file if file in EDITIONS and not path.exists() else f"file:{path.resolve()}"
    return Source(source_id, file, lambda options: read_ratings(file, options))


def create_edition_source(name: str) -> Source:
    return Source(name, name, lambda options: read_ratings(EDITIONS[name].path, options))


def create_upload_source(upload: Upload) -> Source:
    return Source(
        f"upload:{upload.id}", upload.name, lambda options: read_ratings(upload.open(), options)
    )


def create_stream_source(name: str, seed: int) -> Source:
    def generate_ratings(_: ReadOptions) -> Ratings:
        # Keep only what the download holds, so that a command reads the same ratings.
        ratings = STREAMS[name](seed)
        return replace(ratings, times=None, scale=Scale.from_values(ratings.values))

    return Source(f"stream:{name}:{seed}", STREAM_FILE_NAME, generate_ratings, is_generated=True)


@dataclass(frozen=True)
class ReadRequest:
    """A source with the options that determine its unsliced ratings."""

    source: Source
    options: ReadOptions

    @classmethod
    def from_options(cls, source: Source, options: ReadOptions) -> "ReadRequest":
        """Drop the slice and an unused seed, so that changing them does not reread the file."""
        seed = options.seed if options.order == "shuffle" else 0
        return cls(source, replace(options, top=None, seed=seed))

    def read_ratings(self) -> Ratings:
        return self.source.read(self.options)


@dataclass(frozen=True)
class Dataset:
    """The ratings that a page uses, and the settings that produced them.

    Attributes:
        limit: The number of rows to play, or `None` for all.
        ratings: The rows after `options.top` and before `limit`, as `replay` takes them.
        unsliced_ratings: The rows before `options.top`.
    """

    source: Source
    options: ReadOptions
    limit: int | None
    ratings: Ratings = field(compare=False)
    unsliced_ratings: Ratings = field(compare=False)

    @property
    def has_ratings(self) -> bool:
        """Whether any row within `limit` has a rating."""
        return len(self._rated_rows) > 0

    @property
    def played_ratings(self) -> Ratings:
        """The rated rows within `limit`.

        Raises:
            InputError: No such row exists.
        """
        if not self.has_ratings:
            raise InputError(
                f"{self.ratings.name} has events but no ratings, so only the Recommend page can "
                "use it"
            )
        return self._rated_rows

    def create_game(self, rules: Rules) -> Game:
        """Return the game, whose shape and default radius do not depend on `limit`."""
        return Game.of(self._unlimited_rated_rows, rules)

    @cached_property
    def _unlimited_rated_rows(self) -> Ratings:
        return self.ratings.select_rated()

    @cached_property
    def _rated_rows(self) -> Ratings:
        if self.limit is None:
            return self._unlimited_rated_rows
        return self.ratings[: self.limit].select_rated()


def slice_ratings(source: Source, options: ReadOptions, unsliced_ratings: Ratings) -> Ratings:
    """Return what `source.read(options)` would, reusing `unsliced_ratings` where possible."""
    if options.top is None:
        return unsliced_ratings
    if options.order == "shuffle":  # The slice precedes the shuffle.
        return source.read(options)
    return slices.top(unsliced_ratings, *options.top, scale=options.scale)
