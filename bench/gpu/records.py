"""Each figure is logged as soon as it is known, so a crash or a hang loses only the one being measured."""

import json
import statistics
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

Record = dict[str, Any]
Call = Callable[[], Any]
_MOST_REPEATS, _ENOUGH_SECONDS = 7, 0.3


class Case(NamedTuple):
    work: str
    shape: str
    measure: Callable[[], Iterator[Record]]  # yields additions to the case's record


def seconds(call: Call) -> float:
    """The median wall time after a warm-up. The call must wait for the device."""
    call()
    times: list[float] = []
    while len(times) < _MOST_REPEATS and sum(times) < _ENOUGH_SECONDS:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def each_timed(field: str, calls: dict[str, Call]) -> Iterator[Record]:
    """A call's time stays None if it fails, such as on a size that it cannot take, or never returns."""
    times: dict[str, float | None] = {}
    for name, call in calls.items():
        yield {field: {**times, name: None}}
        try:
            times[name] = seconds(call)
        except Exception:
            traceback.print_exc()
            times[name] = None
    yield {field: times}


def measured(part: str, cases: Iterable[Case], earlier: list[Record], release: Call) -> Iterator[Record]:
    """The lines to log, for the cases that no earlier process began.

    `release` frees the card after each case. It raises after a fault that only a new process can clear.
    """
    begun = {(record["work"], record["shape"]) for record in earlier}
    for work, shape, measure in cases:
        if (work, shape) in begun:
            continue
        key = {"part": part, "work": work, "shape": shape}
        yield {**key, "failure": "did not finish"}
        try:
            for figures in measure():
                yield {**key, "failure": None, **figures}
        except Exception as error:
            traceback.print_exc()
            yield {**key, "failure": " ".join(f"{type(error).__name__}: {error}".split())}
        release()


def read(path: Path) -> list[Record]:
    """One record for each case."""
    records: dict[tuple[str, str], Record] = {}
    for line in map(json.loads, path.read_text().splitlines()):
        records.setdefault((line["work"], line["shape"]), {}).update(line)
    return list(records.values())
