"""Numbers as people write them."""

import math
import re
import shlex
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from gdaccel.backends.integers import LARGEST_EXACT

# Matched exactly, so that sodium (Na) stays a level.
MISSING_MARKERS = frozenset(
    {"", "?", "NA", "na", "N/A", "N/a", "n/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "null", "Null", "NULL"}
)
CHOOSE_MARK = 'State the decimal mark with --decimal . or --decimal , (in Python, decimal=".").'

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
_ENOUGH_VOTES, _FIRST_CELLS = 25, 256
_TRUTH_VALUES = {"false": 0.0, "true": 1.0}


class Notation(NamedTuple):
    """A file's decimal mark; None if nothing tells. Unless it was stated, `1,234` is never a thousand."""

    mark: str | None = "."
    stated: bool = False
    missing: frozenset[str] = MISSING_MARKERS

    def convert(self, texts: pa.Array) -> pa.Array:
        """Numbers and nulls, at Arrow's speed; or the texts as they are, if `read` must judge one."""
        with suppress(pa.ArrowInvalid):
            return self._cast(texts)
        plain = pc.ascii_trim_whitespace(texts)
        plain = pc.if_else(pc.is_in(plain, pa.array(self.missing)), None, plain)
        with suppress(pa.ArrowInvalid):
            return self._cast(plain)
        with suppress(pa.ArrowInvalid):
            mark = self.mark or "."
            fraction = rf"([{mark}]\d*)" + "?" * self.stated
            grouped = pc.match_substring_regex(plain, rf"^-?[1-9]\d?\d?([{_OTHER[mark]}]\d{{3}})+{fraction}$")
            return self._cast(pc.if_else(grouped, pc.replace_substring(plain, _OTHER[mark], ""), plain))
        return texts

    def _cast(self, texts: pa.Array) -> pa.Array:
        if self.mark != "." and has_point(texts):
            raise pa.ArrowInvalid
        texts = pc.replace_substring(texts, ",", ".") if self.mark == "," else texts
        # Arrow is slow to fail, since it goes on to the last cell; so the first few are tried alone.
        first = texts.drop_null()[:_FIRST_CELLS].cast(pa.float64()).to_numpy(zero_copy_only=False)
        if (abs(first) >= LARGEST_EXACT).any():
            with suppress(pa.ArrowInvalid):
                return texts.cast(pa.int64())
        return texts.cast(pa.float64())

    def read(self, text: str) -> float:
        """NaN for a missing value. A ValueError ends a sentence that begins with the value."""
        text = unquoted(text)
        if text in self.missing or _NAN.fullmatch(text):
            return math.nan
        if _INFINITY.fullmatch(text):
            return math.inf
        if (plain := self.plainly(text)) is not None:
            return float(plain)
        if text.lower() in _TRUTH_VALUES:
            return _TRUTH_VALUES[text.lower()]
        raise ValueError(
            f"which is not a number. Correct that cell or leave the column out with --exclude; "
            f"{offer_missing(text, self.missing)}."
        )

    def plainly(self, text: str) -> str | None:
        """A number with a decimal point and no marks between its thousands; None for any other text."""
        readings = {mark: text.translate(_PLAIN[mark]) for mark in _marks(text)}
        if not readings:
            return None
        values = sorted(set(map(float, readings.values())), key=abs)
        if len(values) > 1 and not (self.stated or (self.mark and self.mark in text)):
            raise ValueError(f"which is ambiguous: {values[0]:g} or {values[1]:g}. {CHOOSE_MARK}")
        if (mark := self.mark or ".") not in readings:
            raise ValueError(f"but the file's decimal mark is {mark!r}. Write all its numbers one way.")
        return readings[mark]


def is_number(text: str) -> bool:
    text = unquoted(text)
    return any(pattern.fullmatch(text) for pattern in (*_NUMBER.values(), _INFINITY))


def evident_mark(texts: Iterable[str]) -> str | None:
    """The commoner mark among the first numbers that can be read only one way."""
    marks = (_marks(unquoted(text)) for text in texts if "." in text or "," in text)
    votes = Counter(islice((each[0] for each in marks if len(each) == 1), _ENOUGH_VOTES))
    return max(_NUMBER, key=votes.__getitem__) if votes else None


def unquoted(text: str) -> str:
    """Arrow keeps the quotes of a value that follows a space."""
    bare = text.strip()
    return bare[1:-1].strip() if text[:1] == " " and len(bare) > 1 and bare[0] == bare[-1] == '"' else bare


def has_point(texts: pa.Array) -> bool:
    """In all of the array's buffer, of which a slice uses only part."""
    return b"." in bytes(texts.buffers()[2] or b"")


def offer_missing(text: str, missing: frozenset[str]) -> str:
    markers = [*([] if missing is MISSING_MARKERS else sorted(missing - {""})), text[:60]]
    options = " ".join(f"--missing {shlex.quote(marker)}" for marker in markers)
    return f"if it marks a missing value, pass {options} (in Python, missing={markers!r})"


def _marks(text: str) -> list[str]:
    """The decimal marks with which this text is a number."""
    return [mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(text)]
