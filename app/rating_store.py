"""The ratings that visitors give, in a SQLite file that only its owner can read."""

import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from platformdirs import user_data_path

from recsys.errors import RecsysError

Cell = tuple[str, str]
"""A user id and an item id."""

_SCHEMA = """CREATE TABLE IF NOT EXISTS ratings (
    dataset TEXT NOT NULL, user TEXT NOT NULL, item TEXT NOT NULL, rating REAL,
    UNIQUE (dataset, user, item)
)"""


class RatingStore:
    """Visitors' changes to one data set. A rating of `None` records a removal.

    Every method is one transaction, so several tabs and servers can share the file.

    Args:
        dataset_id: Identifies the data set across restarts, whatever its slice.

    Attributes:
        path: The file, in `$RECSYS_DATA_DIRECTORY` or else the user's data directory.
    """

    def __init__(self, dataset_id: str) -> None:
        directory = os.environ.get("RECSYS_DATA_DIRECTORY") or user_data_path("r2-recsys", False)
        self.path = Path(directory) / "visitor-ratings.sqlite"
        self.dataset_id = dataset_id

    def read_changes(self) -> dict[Cell, float | None]:
        """Return each changed cell's rating, oldest first."""
        if not self.path.exists():
            return {}
        with self._open_transaction() as connection:
            query = "SELECT user, item, rating FROM ratings WHERE dataset = ? ORDER BY rowid"
            rows = connection.execute(query, [self.dataset_id])
            return {(user, item): rating for user, item, rating in rows}

    def write_changes(self, changes: Iterable[tuple[Cell, float | None]]) -> None:
        """Store all of `changes`, or none of them. Repeating a call has no further effect."""
        with self._open_transaction() as connection:
            connection.executemany(
                "INSERT OR REPLACE INTO ratings VALUES (?, ?, ?, ?)",
                [(self.dataset_id, *cell, rating) for cell, rating in changes],
            )

    def delete_changes(self) -> None:
        """Erase all changes to this data set from the file."""
        with self._open_transaction() as connection:
            connection.execute("DELETE FROM ratings WHERE dataset = ?", [self.dataset_id])

    @contextmanager
    def _open_transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
            if not self.path.exists():
                self.path.touch(0o600)  # SQLite gives its journal the same mode.
            with closing(sqlite3.connect(self.path)) as connection, connection:
                connection.execute("PRAGMA secure_delete = ON")
                connection.execute(_SCHEMA)
                yield connection
        except (OSError, sqlite3.Error) as error:
            raise RecsysError(f"cannot use the stored ratings in {self.path}: {error}") from error
