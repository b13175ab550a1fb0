"""Numbers as people write them."""

import math
import re
import shlex
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gdaccel.core.rows import Floats

# Matched exactly, so that sodium (Na) stays a level.
MISSING_MARKERS = frozenset(
    {"", "?", "NA", "na", "N/A", "N/a", "n/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "null", "Null", "NULL"}
)
# float64 holds every whole number up to this.
LARGEST_EXACT = 2**53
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
_ENOUGH_VOTES = 25
_TRUTH_VALUES = {"false": 0.0, "true": 1.0}
_PLAIN_PATTERN = r"^-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?$"


class Notation(NamedTuple):
    """A file's decimal mark; None if nothing tells. Unless it was stated, `1,234` is never a thousand."""

    mark: str | None = "."
    stated: bool = False
    missing: frozenset[str] = MISSING_MARKERS

    def convert(self, texts: pa.Array) -> pa.Array:
        """Numbers and nulls, at Arrow's speed; or the texts as they are, if `read` must judge one."""
        plain = self._with_points(texts)
        if plain.null_count == texts.null_count:
            with suppress(pa.ArrowInvalid):
                return _cast(plain)
            with suppress(pa.ArrowInvalid):
                plain = pc.ascii_trim_whitespace(plain)
                return _cast(null_unless(pc.invert(pc.is_in(plain, pa.array(self.missing))), plain))
        return texts

    def plain_numbers(self, texts: pa.Array) -> Floats:
        """NaN for each text that `read` must judge."""
        texts = self._with_points(texts)
        texts = null_unless(pc.match_substring_regex(texts, _PLAIN_PATTERN), texts)
        return np.asarray(texts.cast(pa.float64()).to_numpy(zero_copy_only=False))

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

    def _with_points(self, texts: pa.Array) -> pa.Array:
        """Where the point is not the decimal mark, a text that has one becomes null."""
        if self.mark != "." and count_points(texts):
            texts = null_unless(pc.invert(pc.match_substring(texts, ".")), texts)
        return pc.replace_substring(texts, ",", ".") if self.mark == "," else texts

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
    """Arrow keeps the quotes of a value that follows a space."""
    bare = text.strip()
    return (
        bare[1:-1].strip() if text.startswith(" ") and len(bare) > 1 and bare[0] == bare[-1] == '"' else bare
    )


def null_unless(keep: Any, texts: pa.Array) -> pa.Array:
    # In PyArrow 17, `if_else` garbles a slice of texts.
    return texts.filter(pc.if_else(keep, True, None), null_selection_behavior="emit_null")


def count_points(texts: pa.Array) -> int:
    """In all of the array's buffer, of which a slice uses only part."""
    return int(np.count_nonzero(np.frombuffer(texts.buffers()[2] or b"", np.uint8) == ord(".")))


def offer_missing(text: str, missing: frozenset[str]) -> str:
    markers = [*([] if missing is MISSING_MARKERS else sorted(missing - {""})), text[:60]]
    options = " ".join(f"--missing {shlex.quote(marker)}" for marker in markers)
    return f"if it marks a missing value, pass {options} (in Python, missing={markers!r})"


def _cast(texts: pa.Array) -> pa.Array:
    numbers = texts.cast(pa.float64())
    if abs(next(iter(numbers.drop_null()[:1].to_pylist()), 0)) >= LARGEST_EXACT:
        with suppress(pa.ArrowInvalid):
            return texts.cast(pa.int64())
    return numbers


def _marks(text: str) -> list[str]:
    """The decimal marks with which this text is a number."""
    return [mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(text)]
