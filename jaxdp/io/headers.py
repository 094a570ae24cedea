"""Finding a table's header below any titles, and the names that its cells stand for."""

import difflib
import functools
import re
import unicodedata
from collections.abc import Iterable, Mapping

from jaxdp.io import cells
from jaxdp.io.sheets import LEADING_ROWS, Row
from jaxdp.model.names import find_name, plain_name

#: `Price ($/day)`, `Price [EUR]`, `Price, $` or `Discount %`. With a digit, as in
#: `Requests (lot 1)` or `Price ($000)`, it would be more than a unit.
_WITH_UNIT = re.compile(
    r"(.+?)\s*(\(\D*\)|\(0\D1\)|\[\D+\]|,?\s*(?:in )?[$€£¥%]\D*|[:.])", re.DOTALL
)
#: Headers that never count as a misspelling, however much they look like a wanted name.
_REMARKS = re.compile(r"(note|comment|remark)s?(\b|_).*|id|date|owner|description", re.I | re.S)
#: What a cell adds to its row's score as the header, by how it matches a known name.
_EXACT, _MISSPELT, _SYNONYM = 1.0, 0.6, 0.5
#: The least `difflib` ratio between a name and a misspelling of it.
_SIMILAR = 0.75


def split_unit(title: str) -> tuple[str, str]:
    match = _WITH_UNIT.fullmatch(unicodedata.normalize("NFKC", title))
    return (match[1], match[2]) if match else (title, "")


class Header:
    """The columns that a reader knows, in any case and spacing, and with or without units.

    A sheet holds the table if it names one of `sought`, which by default are all of them.
    """

    def __init__(
        self,
        known: Iterable[str],
        synonyms: Mapping[str, Iterable[str]] | None = None,
        sought: Iterable[str] | None = None,
    ) -> None:
        self.known = list(known)
        self.sought = self.known if sought is None else list(sought)
        self._synonyms = {
            plain_name(other): name for name, others in (synonyms or {}).items() for other in others
        }
        self._match = functools.cache(self._best_match)

    def name_of(self, title: str) -> str | None:
        return find_name(title, self.known) or find_name(split_unit(title)[0], self.known)

    def synonym_of(self, title: str) -> str | None:
        return self._synonyms.get(plain_name(split_unit(title)[0]))

    def misspelling_of(self, title: str) -> str | None:
        if _REMARKS.fullmatch(title):
            return None
        names = {plain_name(name): name for name in self.sought}
        bare = plain_name(re.split(r"[(\[]", title)[0])[:60]
        close = difflib.get_close_matches(bare, names, 1, _SIMILAR)
        return names[close[0]] if close else None

    def overlaps_of(self, title: str) -> list[str]:
        """The names that are part of this title, or that it is part of: `Rental price`, `Cost`."""

        def words(text: str) -> set[str]:
            return {word.removesuffix("s") for word in re.findall(r"[^\W\d_]+", text.casefold())}

        typed = set() if _REMARKS.fullmatch(title) else words(split_unit(title)[0])
        return [x for x in self.sought if typed and (typed <= words(x) or words(x) <= typed)]

    def _best_match(self, title: str) -> tuple[str, float]:
        """The name that a title stands for, and the weight of that match; 0 if there is none."""
        ways = {_EXACT: self.name_of, _SYNONYM: self.synonym_of, _MISSPELT: self.misspelling_of}
        for weight, find in ways.items():
            if name := find(title):
                return name, weight
        return "", 0

    def _matches(self, row: Row) -> dict[str, float]:
        """The greatest weight with which this row names each column."""
        titles = [cell for cell in row.filled if isinstance(cell, str)]
        matches = list(map(self._match, titles))
        # `Price per day` among other headers is a near miss. Alone in its row, it is a title.
        if len(row.filled) > 1 and not any(map(cells.is_number, row.filled)):
            short = (x for x in titles if len(x.split()) <= 4 and not self._match(x)[1])
            matches += [(name, _MISSPELT) for x in short for name in self.overlaps_of(x)[:1]]
        return dict(sorted(match for match in matches if match[1]))

    def score(self, rows: list[Row]) -> float:
        """1 or more if one of these rows names a column that is sought."""

        def of_row(row: Row) -> float:
            matches = self._matches(row)
            is_sought = any(name.partition("[")[0] in self.sought for name in matches)
            return sum(matches.values()) / _MISSPELT if is_sought else 0.1 * bool(matches)

        return max(map(of_row, rows), default=0)

    def find(self, rows: list[Row]) -> int | None:
        """The best row before the first data, since a title may itself be a column's name."""
        best, best_rank, places = None, (0.0, 0), list[int]()
        for index, row in enumerate(rows[:LEADING_ROWS]):
            numeric = [place for place, cell in enumerate(row.cells) if cells.is_number(cell)]
            rank = (sum(self._matches(row).values()), len(row.filled))
            if rank[0] > len(numeric) and rank > best_rank:
                best, best_rank = index, rank
                places = [i for i, cell in enumerate(row.cells) if self._match(str(cell))[1]]
            elif set(numeric) & set(places):
                break
        return best
