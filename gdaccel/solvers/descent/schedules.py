"""Learning rates that depend on t, which counts updates from 0, across epochs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from gdaccel.core.pickling import Versioned, public
from gdaccel.core.rows import Floats, Integers
from gdaccel.core.settings import require_number

Schedule: TypeAlias = Callable[[Integers], Any]


@public
@dataclass(frozen=True)
class InverseTime(Versioned):
    """t0 / (t + t1)"""

    t0: float
    t1: float

    def __post_init__(self) -> None:
        require_number("t0", self.t0)
        require_number("t1", self.t1)

    def __call__(self, t: Integers) -> Floats:
        return self.t0 / np.add(t, self.t1)


@public
@dataclass(frozen=True)
class InverseScaling(Versioned):
    """rate / (t + 1) ** power"""

    rate: float
    power: float

    def __post_init__(self) -> None:
        require_number("rate", self.rate)
        require_number("power", self.power, allow_zero=True)

    def __call__(self, t: Integers) -> Floats:
        return self.rate / np.add(t, 1.0) ** self.power


def rates_for(learning_rate: float | Schedule, first: int, count: int) -> Floats:
    """The rates of `count` updates, starting at t = first."""
    if not callable(learning_rate):
        return np.broadcast_to(np.float64(learning_rate), count)
    try:
        rates = np.asarray(learning_rate(np.arange(first, first + count)), dtype=np.float64)
    except (TypeError, ValueError) as error:
        hint = "use NumPy's functions, such as np.where in place of `if`"
        raise type(error)(f"the learning_rate schedule failed on an array of t; {hint}. {error}") from error
    if rates.shape not in ((), (count,)):
        raise ValueError(f"the learning_rate schedule gave shape {rates.shape} for {count} values of t")
    rates = np.broadcast_to(rates, count)
    if not (rates.min() >= 0 and rates.max() < np.inf):
        t = int(np.argmin((rates >= 0) & (rates < np.inf)))
        raise ValueError(
            f"the learning_rate schedule gave {rates[t]} at t = {first + t}; rates must be finite and ≥ 0"
        )
    return rates
