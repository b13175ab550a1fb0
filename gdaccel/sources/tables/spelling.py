"""Numbers as people write them."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gdaccel.core.encoding import MISSING_SPELLINGS
from gdaccel.core.rows import Floats

_SPACERS = " '’\u00a0\u2009\u202f"
_OTHER = {".": ",", ",": "."}
_NUMBER = {
    mark: re.compile(
        rf"[-−+]?(?=[{mark}]?\d)(\d*|[1-9]\d{{0,2}}([{other}{_SPACERS}]\d{{3}})+)([{mark}]\d*)?([eE][-+]?\d+)?"
    )
    for mark, other in _OTHER.items()
}
_PLAIN = {
    mark: str.maketrans({mark: ".", "−": "-", **dict.fromkeys(other + _SPACERS)})
    for mark, other in _OTHER.items()
}
# As C prints them.
_INFINITY = re.compile(r"[-+]?inf(inity)?", re.IGNORECASE)
_NAN = re.compile(r"[-+]?nan(\(\w*\))?", re.IGNORECASE)
_ENOUGH_VOTES = 25
_CHOOSE_MARK = 'State the decimal mark with --decimal . or --decimal , (in Python, decimal=".").'


class Notation(NamedTuple):
    """A file's decimal mark; None if nothing tells. Unless it was stated, `1,234` is never a thousand."""

    mark: str | None = "."
    stated: bool = False

    def plain_numbers(self, texts: pa.Array) -> Floats:
        """At Arrow's speed, with NaN for whatever `read` must judge."""
        if self.mark != ".":
            texts = null_unless(pc.invert(pc.match_substring(texts, ".")), texts)
        if self.mark == ",":
            texts = pc.replace_substring(texts, ",", ".")
        # Arrow casts all or nothing, and each sieve costs more than the one before.
        for sieve in (_without_missing, _only_plain):
            try:
                return _cast(texts)
            except pa.ArrowInvalid:
                texts = sieve(texts)
        return _cast(texts)

    def read(self, text: str) -> float:
        """NaN for a missing value. A ValueError ends a sentence that begins with the value."""
        text = unquoted(text)
        if text in MISSING_SPELLINGS or _NAN.fullmatch(text):
            return math.nan
        if _INFINITY.fullmatch(text):
            return math.inf
        if (plain := self.plainly(text)) is None:
            raise ValueError(
                "which is not a number. Correct or empty that cell, or leave the column out with --exclude."
            )
        return float(plain)

    def plainly(self, text: str) -> str | None:
        """A number with a decimal point and no marks between its thousands; None for any other text."""
        readings = {mark: text.translate(_PLAIN[mark]) for mark in _marks(text)}
        if not readings:
            return None
        values = sorted(set(map(float, readings.values())), key=abs)
        if len(values) > 1 and not (self.stated or (self.mark and self.mark in text)):
            raise ValueError(f"which is ambiguous: {values[0]:g} or {values[1]:g}. {_CHOOSE_MARK}")
        if (mark := self.mark or ".") not in readings:
            raise ValueError(f"but the file's decimal mark is {mark!r}. Write all its numbers one way.")
        return readings[mark]


def is_number(text: str) -> bool:
    text = unquoted(text)
    return any(pattern.fullmatch(text) for pattern in (*_NUMBER.values(), _INFINITY))


def are_plain_numbers(texts: Sequence[str]) -> bool:
    """Much quicker than `is_number`, which also accepts more."""
    try:
        return math.isfinite(sum(map(float, texts))) and bool(texts) and "_" not in "".join(texts)
    except ValueError:
        return False


def evident_mark(texts: Iterable[str]) -> str | None:
    """The commoner mark among the first numbers that can be read only one way."""
    marks = (_marks(unquoted(text)) for text in texts if "." in text or "," in text)
    votes = Counter(islice((each[0] for each in marks if len(each) == 1), _ENOUGH_VOTES))
    return max(_NUMBER, key=votes.__getitem__) if votes else None


def unquoted(text: str) -> str:
    """DuckDB keeps the quotes of a value that follows several spaces."""
    bare = text.strip()
    return (
        bare[1:-1].strip() if text.startswith(" ") and len(bare) > 1 and bare[0] == bare[-1] == '"' else bare
    )


def null_unless(keep: Any, texts: pa.Array) -> pa.Array:
    # In PyArrow 17, `if_else` garbles a slice of texts.
    return texts.filter(pc.if_else(keep, True, None), null_selection_behavior="emit_null")


def _cast(texts: pa.Array) -> Floats:
    return np.asarray(texts.cast(pa.float64()).to_numpy(zero_copy_only=False))


def _without_missing(texts: pa.Array) -> pa.Array:
    texts = pc.ascii_trim_whitespace(texts)
    return null_unless(pc.invert(pc.is_in(texts, pa.array(MISSING_SPELLINGS))), texts)


def _only_plain(texts: pa.Array) -> pa.Array:
    return null_unless(pc.match_substring_regex(texts, r"^-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?$"), texts)


def _marks(text: str) -> list[str]:
    """The decimal marks with which this text is a number."""
    return [mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(text)]
