"""How the columns of a table become features."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from decimal import Decimal
from difflib import get_close_matches
from functools import cached_property
from typing import TypeAlias

from gdaccel.core.pickling import tagged

MISSING, UNSEEN = -1, -2
_PLAIN_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?", re.ASCII)
_WHOLE_FLOAT = re.compile(r"-?\d+\.0", re.ASCII)
_LONGEST_QUOTE = 60
_MOST_LISTED = 12


@tagged
@dataclass(frozen=True)
class Term:
    """A column of numbers, or one of labels with an indicator for each level but the first."""

    column: str
    levels: tuple[str, ...] | None = None
    # Whether labels that look like numbers were numbers, and not text such as a version.
    numbered: bool = False

    @classmethod
    def of(cls, column: str, levels: Collection[str], numbered: bool) -> "Term":
        """Levels are in order of value if all are numbers, and of code points otherwise."""
        if None in map(value_of, levels):
            return cls(column, tuple(sorted(levels)), numbered)
        return cls(column, tuple(sorted(levels, key=lambda level: (Decimal(level), level))), numbered)

    @property
    def features(self) -> list[str]:
        """A column with one level is a constant, and keeps its name."""
        if self.levels is None or len(self.levels) == 1:
            return [self.column]
        return [f"{self.column}={level}" for level in self.levels[1:]]

    def code(self, text: str) -> int:
        """The number of this text's level, or UNSEEN."""
        text = tidy(text)
        if text in self._codes:
            return self._codes[text]
        if _is_whole_float(text) and text[:-2] in self._codes:
            return self._codes[text[:-2]]
        return self._number_codes.get(value_of(text), self._truth_codes.get(text.lower(), UNSEEN))

    def unseen_fault(self, text: str) -> str:
        """The end of a sentence about this column."""
        levels = self.levels or ()
        hint = f"The levels are {listing(levels)}." if self._number_codes else suggest(text, levels, "levels")
        return f"has {quote(tidy(text))}, a level that the model has not seen. {hint}"

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {level: code for code, level in enumerate(self.levels or ())}

    @cached_property
    def _number_codes(self) -> dict[Decimal | None, int]:
        """Empty unless each level is a different number, which may then be spelled in any way."""
        codes = {value_of(level): code for level, code in self._codes.items()}
        return codes if self.numbered and None not in codes and len(codes) == len(self._codes) else {}

    @cached_property
    def _truth_codes(self) -> dict[str, int]:
        """Every program that writes booleans as text picks its own letter case."""
        return {text.lower(): code for text, code in self._codes.items() if text.lower() in ("true", "false")}


Encoding: TypeAlias = tuple[Term, ...]


def feature_names(encoding: Encoding) -> tuple[str, ...]:
    return tuple(name for term in encoding for name in term.features)


def value_of(text: str) -> Decimal | None:
    """Exact, since long codes differ in digits that a float does not have."""
    return Decimal(text) if _PLAIN_NUMBER.fullmatch(text) else None


def level_names(column: str, texts: Sequence[str], numbered: bool) -> list[str]:
    """The spellings of one number are one level if all the texts are numbers; otherwise 3.0 still is 3."""
    known = set(texts)
    if not numbered:
        return list(texts)
    if None in map(value_of, texts):
        return [text[:-2] if _is_whole_float(text) and text[:-2] in known else text for text in texts]
    if versions := [text for text in texts if text.endswith(".10") and text[:-1] in known]:
        raise ValueError(
            f"column {column!r} has {versions[0][:-1]!r} and {versions[0]!r}. If they are one number, "
            "spell it one way; if they are versions, put a letter before each, or scan a frame of text"
        )
    return list(map(_number_name, texts))


def _is_whole_float(text: str) -> bool:
    """As in 3.0, which is how pandas writes whole numbers once one of them is missing."""
    return bool(_WHOLE_FLOAT.fullmatch(text))


def _number_name(text: str) -> str:
    """The one spelling of a number's level: 6 for 6.0, 06 and 6e0."""
    name = f"{Decimal(text) or Decimal(0):f}"
    return name.rstrip("0").rstrip(".") if "." in name else name


def tidy(text: str) -> str:
    """Without the spaces around it, and with accents stored one way."""
    return unicodedata.normalize("NFC", text.strip())


def quote(text: str) -> str:
    return repr(text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "…")


def listing(texts: Sequence[str]) -> str:
    more = f" and {len(texts) - _MOST_LISTED:,} more" if len(texts) > _MOST_LISTED else ""
    return ", ".join(map(quote, texts[:_MOST_LISTED])) + more


def suggest(wanted: str, choices: Sequence[str], noun: str) -> str:
    folded = {choice.casefold(): choice for choice in choices}
    nearest = get_close_matches(wanted.casefold()[: 2 * _LONGEST_QUOTE], folded, n=1)
    return f"Did you mean {quote(folded[nearest[0]])}?" if nearest else f"The {noun} are {listing(choices)}."
