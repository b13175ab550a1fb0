"""One comparison, and how it is timed."""

import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bench.harness import QUICK, SETTLING_SECONDS

_SECONDS_A_CONTENDER = 0.0 if QUICK else 0.25
_SLOW_SECONDS = 1.0


class Case(NamedTuple):
    """Both calls give arrays that must agree to `tolerance`, as a share of their length."""

    name: str
    peer: str
    ours: Callable[[], Any]
    theirs: Callable[[], Any]
    tolerance: float = 1e-6

    def seconds(self):
        (own, answer), (other, expected) = _timed(self.ours, retime=True), _timed(self.theirs, retime=False)
        answer, expected = (np.asarray(each, dtype=float) for each in (answer, expected))
        gap, size = np.linalg.norm(answer - expected), max(map(np.linalg.norm, (answer, expected)))
        assert gap <= self.tolerance * size, f"{self.name} differs from {self.peer} by {gap / size:.2g}"
        return own, other


def _timed(run, *, retime):
    """The median after a first call. A slow peer compiles nothing, so its first call counts."""
    time.sleep(SETTLING_SECONDS)
    times = []
    with warnings.catch_warnings(action="ignore"):
        while True:
            start = time.perf_counter()
            result = run()
            times.append(time.perf_counter() - start)
            if times[-1] > _SLOW_SECONDS and len(times) > retime:
                return times[-1], result
            if len(times) > (1 if QUICK else 3) and sum(times[1:]) > _SECONDS_A_CONTENDER:
                return float(np.median(times[1:])), result
