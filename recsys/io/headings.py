"""The column headings that public data sets and recommender toolkits use for each role."""

import re
import unicodedata
from collections.abc import Iterable

from recsys.io.raw_table import Role

_USER_NOUNS = (
    "customer cust reviewer rater member visitor client consumer person profile account reader "
    "viewer listener player student critic respondent subscriber"
)
ITEM_NOUNS = (
    "movie film product prod book anime business joke song track artist album game app recipe "
    "beer wine restaurant place hotel venue article content video show course listing offering"
)
_ID_SUFFIXES = "id ids idx index no nr num number key code"


def _combine(stems: str, suffixes: str) -> str:
    return " ".join(stem + suffix for stem in stems.split() for suffix in suffixes.split())


# In order of priority: `movieId` takes precedence over `title`, and `rating` over `score`.
_HEADING_TIERS: dict[Role, tuple[str, ...]] = {
    "user": (
        "userid userids uid iduser",
        f"user users {_combine('user', _ID_SUFFIXES)}",
        _combine(_USER_NOUNS, _ID_SUFFIXES),
        f"{_USER_NOUNS} reviewprofilename authorid",
        f"{_combine('user reviewer customer profile', 'name')} u benutzer nutzer utilisateur "
        "usuario",
    ),
    "item": (
        "itemid itemids iid iditem",
        f"item items {_combine('item', _ID_SUFFIXES)}",
        f"{_combine('movie', _ID_SUFFIXES)} mid",
        f"{_combine(ITEM_NOUNS, _ID_SUFFIXES)} beerbeerid gmapid",
        "asin isbn const",
        "parentasin sku imdbid tmdbid isbn13",
        f"{ITEM_NOUNS} movies",
        f"{_combine('item ' + ITEM_NOUNS, 'name title')} title i artikel pelicula",
    ),
    "rating": (
        "rating ratings",
        f"{_combine('user my your book movie item star overall review', 'rating')} ratingvalue",
        "stars star overall reviewoverall score myscore userscore reviewscore rate",
        "grade vote preference pref bewertung calificacion valoracion",
        "value eventvalue label target r y note nota",
    ),
    "time": (
        "timestamp timestamps unixtimestamp unixtime unixreviewtime ts tstamp epoch timestampms",
        "datetime ratedat ratedon daterated "
        + _combine("rating review event", "date time timestamp"),
        "date datum fecha",
        "time zeit zeitstempel",
        "createdat created createdon dateadded when day t",
    ),
}

_ROLES_AND_RANKS = {
    name: (role, rank)
    for role, tiers in _HEADING_TIERS.items()
    for rank, tier in enumerate(tiers)
    for name in tier.split()
}

# RecBole's type, as in `user_id:token`, or a remark, as in `Rating (1-5)`.
_ANNOTATION = re.compile(r":(token|float)(_seq)?$|(?<=.)[(\[].*[)\]]$")
_PLACEHOLDER = re.compile(r"(v|x|c|f|col|column|field|var|unnamed)?\d*")
_MAX_HEADING_LENGTH = 200


def normalize_heading(heading: str) -> str:
    """Keep only letters and digits, in lower case, so that `User-ID` equals `userId`."""
    text = unicodedata.normalize("NFKD", heading[:_MAX_HEADING_LENGTH]).strip().casefold()
    return "".join(filter(str.isalnum, _ANNOTATION.sub("", text)))


def match_heading(heading: str) -> tuple[Role, int] | None:
    """Return the role that `heading` names and its rank among that role's headings, or None."""
    return _ROLES_AND_RANKS.get(normalize_heading(heading))


def get_heading_role(heading: str) -> Role | None:
    """Return the role that `heading` names, or None."""
    match = match_heading(heading)
    return match[0] if match else None


def count_named_roles(row: Iterable[str]) -> int:
    """Return the number of distinct roles that the cells of `row` name."""
    return len(set(map(get_heading_role, row)) - {None})


def is_placeholder(heading: str) -> bool:
    """Return whether `heading` is a tool's default for an unnamed column: V1, _c0, 2 or blank."""
    return _PLACEHOLDER.fullmatch(normalize_heading(heading)) is not None
