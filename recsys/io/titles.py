"""Titles and genres, from a file beside the ratings that is shown to belong to them."""

import io
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import compress
from operator import itemgetter
from pathlib import Path, PurePosixPath

from recsys.errors import InputError
from recsys.io import limits
from recsys.io.block_splitter import CsvError, split_lines, split_rows
from recsys.io.columns import normalize_ids
from recsys.io.decoding import TextStream, is_utf8
from recsys.io.delimited import ITEM_BLOCKS_FORMAT
from recsys.io.headings import ITEM_NOUNS, get_heading_role, normalize_heading
from recsys.io.raw_table import RawTable, Row
from recsys.io.sources import Entry, SourceFile

_CSV_FILES = ("movies.csv", "movie.csv", "books.csv", "anime.csv", "items.csv")
_NETFLIX_FILES = ("movie_titles.csv", "movie_titles.txt")
# These have no header or quoting, and are Latin-1 in the editions where they are not UTF-8.
_LEGACY_SEPARATORS = {"u.item": "|", "movies.dat": "::", **dict.fromkeys(_NETFLIX_FILES, ",")}
_ML_100K_NAME = re.compile(r"u\.data|u[1-5ab]\.(base|test)")
_ML_1M_NAME = re.compile(r"(ratings|train|test)\w*\.dat\b|r[1-5ab]\.(train|test)")
_GENERIC_NAME = re.compile("rating|train|test|valid|interaction|event|part")
_MIN_OVERLAP = 0.9
_NO_GENRE = {"", "(no genres listed)", "unknown"}
_ML_100K_GENRES = (
    "unknown Action Adventure Animation Children's Comedy Crime Documentary Drama Fantasy "
    "Film-Noir Horror Musical Mystery Romance Sci-Fi Thriller War Western"
)
_ML_100K_FIRST_GENRE_COLUMN = 5

_Record = tuple[str, str, str]
"""An item's id, title and genres, which are separated by bars."""


@dataclass(frozen=True)
class Catalog:
    """Titles and genres by item id."""

    file_name: str | None = None
    titles: dict[str, str] = field(default_factory=dict)
    genres: dict[str, tuple[str, ...]] = field(default_factory=dict)
    paths: list[Path] = field(default_factory=list)
    """The files on disk that were read, whether or not they were used."""
    notices: list[str] = field(default_factory=list)


def read_catalog(
    file: SourceFile, table: RawTable, item_ids: Collection[str], encoding: str | None
) -> Catalog:
    """Read the titles of the ratings in `file`. A failure gives a notice, never an error.

    Editions number their items differently, so a titles file is used only if its name pairs with
    that of the ratings file and its ids match theirs.
    """
    ratings_name = PurePosixPath(file.label.replace("\\", "/")).name.lower()
    try:
        siblings = {entry.name.name.lower(): entry for entry in file.list_siblings()}
    except OSError:  # The directory may be traversable but not readable.
        return Catalog()
    siblings.pop(ratings_name, None)
    entries = [
        siblings[name] for name in _list_paired_names(ratings_name, table) if name in siblings
    ]
    problems = [
        f"nothing shows that {name} belongs to these ratings"
        for name in ("movies.csv", "movies.dat", "u.item")
        if name in siblings and not entries
    ]
    paths = []
    for entry in entries:
        paths += [entry.path.resolve()] if entry.path else []
        try:
            catalog = _read_entry(entry, set(item_ids), encoding)
        except (InputError, OSError, CsvError) as error:
            problems.append(str(error))
        else:
            catalog.paths.extend(paths)
            return catalog
    notices = [f"{table.label}: read without titles: {problem}" for problem in problems[:1]]
    return Catalog(paths=paths, notices=notices)


def _list_paired_names(ratings_name: str, table: RawTable) -> Iterable[str]:
    """Return the names that the titles of a ratings file can have."""
    if table.format.endswith(ITEM_BLOCKS_FORMAT):
        return _NETFLIX_FILES
    if ".inter" in ratings_name:
        return [ratings_name.partition(".")[0] + ".item"]
    if _ML_100K_NAME.match(ratings_name):
        return ["u.item"]
    if _ML_1M_NAME.match(ratings_name):
        return ["movies.dat"]
    heading = table.schema.headings.get("item", "")
    nouns = _find_item_nouns(heading) | _find_item_nouns(ratings_name)
    if not nouns and not _GENERIC_NAME.search(ratings_name):
        return []
    return [name for name in _CSV_FILES if name == "items.csv" or nouns <= _find_item_nouns(name)]


def _find_item_nouns(text: str) -> set[str]:
    """Return the kinds of item, such as "book", that a heading or a file name mentions."""
    words = {re.sub("(s|id)$", "", word) for word in re.findall("[a-z]+", text.lower())}
    return {word.replace("film", "movie") for word in words & set(ITEM_NOUNS.split())}


def _read_entry(entry: Entry, item_ids: set[str], encoding: str | None) -> Catalog:
    name = entry.name.name
    with entry.open() as stream:
        content = stream.read(limits.MAX_TITLES_BYTES + 1)
    limits.require_byte_count(name, len(content), limits.MAX_TITLES_BYTES)
    separator = _LEGACY_SEPARATORS.get(name.lower())
    # The stated encoding describes the ratings, and applies here only if UTF-8 does not.
    is_unicode = is_utf8(content) or 0 in content[:4]
    encoding = None if is_unicode else encoding or (separator and "latin-1")
    text = TextStream(name, io.BytesIO(content), encoding)
    lines = [line for block in text.read_blocks() for line in split_lines(block)]
    records = list(
        _parse_legacy(lines, separator) if separator else _parse_table(name, lines, item_ids)
    )
    catalog = Catalog(name, notices=text.notices)
    genre_tuples: dict[str, tuple[str, ...]] = {}
    ids = normalize_ids(map(itemgetter(0), records), is_text_file=True)
    for item_id, (_, title, genres) in zip(ids, records, strict=True):
        if genres not in genre_tuples:
            names = map(str.strip, genres.split("|"))
            genre_tuples[genres] = tuple(genre for genre in names if genre not in _NO_GENRE)
        if title := title.strip():
            catalog.titles[item_id] = title
            catalog.genres[item_id] = genre_tuples[genres]
    overlap = len(item_ids & catalog.titles.keys())
    if overlap < max(_MIN_OVERLAP * min(len(item_ids), len(catalog.titles)), 1):
        raise InputError(f"{name} lists only {overlap:,} of the {len(item_ids):,} items")
    return catalog


def _parse_legacy(lines: list[str], separator: str) -> Iterator[_Record]:
    genre_names = _ML_100K_GENRES.split()
    for line in lines:
        # Netflix's titles come last, and their commas are not quoted.
        cells = line.rstrip().split(separator, 2 if separator == "," else -1)
        if separator == "," and len(cells) == 3:
            yield cells[0], f"{cells[2]} ({cells[1]})" if cells[1].isdecimal() else cells[2], ""
        elif separator == "|" and len(cells) > 1:
            flags = (cell == "1" for cell in cells[_ML_100K_FIRST_GENRE_COLUMN:])
            yield cells[0], cells[1], "|".join(compress(genre_names, flags))
        elif len(cells) > 1:
            yield cells[0], cells[1], "".join(cells[2:3])


def _parse_table(name: str, lines: list[str], item_ids: set[str]) -> Iterator[_Record]:
    if name.endswith(".item"):  # RecBole does not quote, and separates genres by spaces.
        all_rows: list[Row] = [line.rstrip("\r\n").split("\t") for line in lines]
    else:
        separator = max(",;\t", key="".join(lines[:1]).count)
        all_rows = [row for row, _ in split_rows(lines, separator)]
    header, *rows = all_rows or [[]]
    names = list(map(normalize_heading, header))

    def find_columns(*candidates: str) -> list[int]:
        return [names.index(candidate) for candidate in candidates if candidate in names]

    def get_cells(indices: list[int]) -> list[str]:
        return [row[indices[0]] if indices and indices[0] < len(row) else "" for row in rows]

    title_columns = find_columns("title", "movietitle", "booktitle", "name", "moviename")
    id_columns = [i for i, heading in enumerate(header) if get_heading_role(heading) == "item"]
    id_columns = [i for i in (*id_columns, *find_columns("id")) if i not in title_columns]
    if not id_columns or not title_columns:
        raise InputError(f"{name} has no item id and title columns")
    # One edition of goodbooks has both `id` and `book_id`, and its ratings refer to `id`.
    ids = max((get_cells([i]) for i in id_columns), key=lambda c: len(item_ids.intersection(c)))
    genre_columns = find_columns("genres", "genre", "class")
    genres = get_cells(genre_columns)
    if genre_columns and header[genre_columns[0]].endswith("token_seq"):
        genres = [cell.replace(" ", "|") for cell in genres]
    elif name.lower() == "anime.csv":
        genres = [cell.replace(",", "|") for cell in genres]
    return zip(ids, get_cells(title_columns), genres, strict=True)
