"""Title search that ignores case, accents and punctuation."""

import re
import unicodedata
from collections.abc import Mapping
from functools import lru_cache

# Letters that Unicode does not decompose into a base letter and an accent.
_LETTER_REPLACEMENTS = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "ı": "i", "æ": "ae", "œ": "oe", "&": " and "}
)
_LATIN_ACCENTS = re.compile("[\u0300-\u036f]")
_APOSTROPHES = re.compile("['’`]")
_SEPARATORS = re.compile(r"[\W_]+")
_PUNCTUATION = re.compile(r"[^\w\s]|_")
_YEAR = re.compile(r"\(\d{4}\)\s*$")
_TRAILING_ARTICLE = re.compile(r"(.*), (the|an?|l[ae]s?|l|il|el|los|der|die|das)")


class TitleIndex:
    """Searches `titles`, which maps item ids to titles in order of decreasing popularity."""

    def __init__(self, titles: Mapping[str, str]) -> None:
        self._titles = titles
        # Each rating repeats the current search.
        self.search_items = lru_cache(maxsize=8)(self._search_items)
        # Punctuation counts both as a space and as nothing: "spider man" and "spiderman".
        self._texts = {}
        for item, title in titles.items():
            text = _fold_text(title)
            self._texts[item] = f" {_SEPARATORS.sub(' ', text)} {_PUNCTUATION.sub('', text)} "

    def _search_items(self, query: str) -> list[str]:
        """Return the items whose titles contain every word of `query`, or whose id is `query`.

        Exact titles come first, then matches of whole words, of word beginnings and of any part.
        The more popular item comes first within each group.
        """
        query = query.strip()
        words = _SEPARATORS.sub(" ", _fold_text(query)).split()
        if not words:
            return [item for item, title in self._titles.items() if query in title]
        matches = list(self._texts)
        for word in sorted(set(words), key=len, reverse=True):
            matches = [item for item in matches if word in self._texts[item]]
        joined_query = "".join(words)

        def get_rank(item: str) -> int:
            text = self._texts[item]
            if all(f" {word} " in text for word in words):
                return 0 if joined_query in _list_exact_names(self._titles[item]) else 1
            return 2 if all(f" {word}" in text for word in words) else 3

        matches.sort(key=get_rank)
        return matches if query not in self._titles or query in matches else [*matches, query]


def _fold_text(text: str) -> str:
    """Remove case, accents and apostrophes."""
    if not text.isascii():
        text = _LATIN_ACCENTS.sub("", unicodedata.normalize("NFKD", text))
    return _APOSTROPHES.sub("", text.casefold().translate(_LETTER_REPLACEMENTS))


def _list_exact_names(title: str) -> set[str]:
    """Return the title with and without its year, its alternative titles and their articles."""
    text = _fold_text(title)
    names = [text]
    for part in re.split(r"[()]", _YEAR.sub("", text)):
        name = part.strip().removeprefix("a.k.a. ")
        if match := _TRAILING_ARTICLE.fullmatch(name):
            names += [match[1], f"{match[2]} {match[1]}"]
        names += [name, name.removeprefix("the ")]
    return {_SEPARATORS.sub("", name) for name in names}
