"""The order in which an epoch visits rows: a stateless function of position, the same on every backend."""

from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from gdaccel.core.rows import Array, Integers

Sampling: TypeAlias = Literal["shuffle", "replacement", "cyclic"]

_ROUNDS = 8
KEY_COUNT = 2 * _ROUNDS + 2
# Up to here an explicit list is cheaper than the keyed functions, and exactly uniform.
LARGEST_LISTED = 4096


def shuffled(position: Array, m: Array, window: Array, keys: Array) -> Array:
    """A keyed bijection of range(m). Takes int64 scalars or arrays; `window` is the largest power of 2 ≤ m.

    Each round scrambles the first `window` positions and then moves the others in: by a reflection
    after even rounds, so that two rounds reach every position, and by a riffle after odd ones.
    """
    x = position
    for turn in range(_ROUNDS):
        mixed = ((x + keys[2 * turn]) * keys[2 * turn + 1]) & (window - 1)
        mixed = mixed ^ (mixed >> keys[2 * _ROUNDS])
        x = x + (x < window) * (mixed - x)
        x = (x >> 1) + (x & 1) * ((m + 1) >> 1) if turn & 1 else m - 1 - x
    x = x + keys[2 * _ROUNDS + 1]
    return x - (x >= m) * m


def drawn(position: Array, m: Array, window: Array, keys: Array) -> Array:
    """Independent, uniform draws from range(m), by hashing the position. Arguments as for `shuffled`."""
    x = position
    for turn in range(3):
        x = (x + keys[2 * turn]) * keys[2 * turn + 1]
        x = x ^ ((x >> 32) & 0xFFFFFFFF)
    return (x & 0x7FFFFFFFFFFFFFFF) % m


def epoch_generator(seed: int, epoch: int, m: int) -> np.random.Generator:
    """Each epoch has its own m draws of one stream, so that a run can be continued from anywhere."""
    return np.random.Generator(np.random.PCG64([seed, 1]).advance(epoch * m))


def listed_orders(sampling: Sampling, m: int, epochs: int, rng: np.random.Generator) -> Integers:
    """(epochs, m) row numbers, for m ≤ LARGEST_LISTED. Each epoch takes m draws."""
    if sampling == "cyclic":
        return np.tile(np.arange(m), (epochs, 1))
    if sampling == "replacement":
        return (rng.random((epochs, m)) * m).astype(np.int64)
    # Sorting keys that end in their row's number is several times quicker than `argsort`.
    keys = rng.bit_generator.random_raw((epochs, m)).view(np.int64) & -LARGEST_LISTED | np.arange(m)
    keys.sort()
    return keys & (LARGEST_LISTED - 1)


class RowOrder(NamedTuple):
    """One epoch's order over m rows."""

    sampling: Sampling
    m: int
    keys: Integers | None = None
    listed: Integers | None = None

    @classmethod
    def draw(cls, sampling: Sampling, m: int, rng: np.random.Generator) -> "RowOrder":
        if sampling == "cyclic":
            return cls(sampling, m)
        if m <= LARGEST_LISTED:
            return cls(sampling, m, listed=listed_orders(sampling, m, 1, rng)[0])
        scramblers = rng.integers(1 << 62, size=2 * _ROUNDS)
        scramblers[1::2] |= 1
        return cls(sampling, m, keys=np.append(scramblers, [m.bit_length() // 2, rng.integers(m)]))

    @property
    def window(self) -> int:
        return 1 << (self.m.bit_length() - 1)

    def rows(self, xp: Any, span: slice) -> Array:
        """The int64 row numbers at these positions, made with the array library `xp`."""
        if self.listed is not None:
            return xp.asarray(self.listed[span])
        positions = xp.arange(span.start, span.stop, dtype="int64")
        if self.keys is None:
            return positions
        pick = shuffled if self.sampling == "shuffle" else drawn
        return pick(positions, self.m, self.window, self.keys)
