"""Text that would make misleading indicators. Each check gives the end of a sentence, or None."""

import re
import unicodedata
from collections.abc import Collection

from gdaccel.core.encoding import listing, quote
from gdaccel.sources.tables.formats.numbers import MISSING_MARKERS, is_number, offer_missing

_OR_DECLARE = "or name it in --categorical"
_FEW_LEVELS = 4
_MOST_LEVELS_WITH_UNITS, _MOST_UNITS = 12, 3
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(
    r"\d{1,4}([-/.])\d{1,2}\1\d{2,4}\b|\d{1,4}([-/.])\d{1,2}\2\d{1,2}(T|$)|\d{1,2}:\d\d\b"
    r"|(19|20)\d\d[-/](0[1-9]|1[0-2])$"
    rf"|\d{{1,2}}[ .-]+{_MONTH}[ .,-]+\d{{2,4}}|{_MONTH}[ .]+\d{{1,2}}\w*,? \d{{4}}",
    re.IGNORECASE,
)
_AMOUNT = re.compile(r"[-(]?[$€£¥₹] ?-?\d[\d., ]*\)?|-?\d[\d., ]*\s?[$€£¥₹%-]|\(\d[\d., ]*\)")
_WITH_UNIT = re.compile(r"-?\d[\d.,]*\s?([^\d\s.,+-]{1,12}\d?)")
# What the other levels look like where NA is North America, Namibia or Nauruan.
_CODES_BESIDE = {"NA": re.compile("[A-Z]{2,5}"), "na": re.compile("[a-z]{2}")}


def levels_fault(counts: dict[str, int], declared: bool, all_rows: bool) -> str | None:
    """`counts` has the rows of each level. A column `declared` categorical may hold any labels."""
    levels, rows = list(counts), sum(counts.values())
    if not declared:
        if fault := not_labels_fault(counts):
            return fault
        if all_rows and (len(levels) > max(rows / 2, _FEW_LEVELS) or len(levels) == rows > 2):
            return identifier_fault(levels, rows)
    spellings: dict[str, str] = {}
    for level in levels:
        key = " ".join(unicodedata.normalize("NFKC", level).rstrip(".").strip("\0").split())
        # Short codes, such as the genotypes AA and Aa, differ by case on purpose.
        key = key.casefold() if len(key) > 2 else key
        if key and spellings.setdefault(key, level) != level:
            return f"spells one level two ways, {listing([spellings[key], level])}; make them agree to use it"
    return None


def identifier_fault(levels: Collection[str], rows: int) -> str:
    return (
        f"looks like free text or an identifier: it has {len(levels):,} different values "
        f"in {rows:,} rows, such as {quote(next(iter(levels)))}; to use it, name it in --categorical"
    )


def marker_fault(levels: Collection[str], markers: Collection[str]) -> str | None:
    """A default marker of missing values that may well be a level."""
    for marker in sorted(markers):
        code = _CODES_BESIDE.get(marker)
        if marker in levels or (code and 2 * len(list(filter(code.fullmatch, levels))) > len(levels)):
            return (
                f"has {marker!r} beside {listing(sorted(levels)[:3])}; if it is a level, pass --missing '' "
                f"(in Python, missing=[]); {offer_missing(marker, MISSING_MARKERS)}"
            )
    return None


def not_labels_fault(counts: dict[str, int]) -> str | None:
    """Numbers and dates that would otherwise become an indicator for each value."""
    levels, rows = list(counts), sum(counts.values())
    numbers = set(filter(is_number, levels))
    words = [level for level in levels if level not in numbers]
    if words and (2 * len(numbers) > len(levels) or 2 * sum(counts[each] for each in numbers) >= rows):
        return (
            f"holds numbers, but also {quote(words[0])}; to use it, correct those cells {_OR_DECLARE}; "
            f"{offer_missing(words[0], MISSING_MARKERS)}"
        )
    dates = list(filter(_DATE.match, levels))
    if 2 * len(dates) > len(levels):
        return f"holds dates or times, such as {quote(dates[0])}; convert them to numbers {_OR_DECLARE}"
    amounts = list(filter(_AMOUNT.fullmatch, levels))
    measures = {level: match[1] for level in words if (match := _WITH_UNIT.fullmatch(level))}
    units = len(set(measures.values()))
    # Measures share their units, which labels such as 1.5Fin and 2Story do not.
    if (len(measures) > _MOST_LEVELS_WITH_UNITS and units <= _MOST_UNITS) or (
        units == 1 and 3 * len(measures) > 2 * len(levels) and "." in "".join(measures)
    ):
        amounts = amounts or list(measures)
    if 2 * len(amounts) > len(levels):
        return f"holds numbers with a unit, such as {quote(amounts[0])}; remove the unit {_OR_DECLARE}"
    return None
