"""Keeps a descent's history within a fixed amount of memory."""

import math

import numpy as np

from gdaccel.core.history import History
from gdaccel.core.rows import Floats, Integers

_MOST_VALUES = 1 << 21
_FEWEST_ENTRIES = 4


def capacity_for(shape: tuple[int, ...]) -> int:
    """The most entries in a history, for a θ of this shape."""
    return max(_FEWEST_ENTRIES, _MOST_VALUES // (math.prod(shape) + 64))


class Recorder:
    """Keeps every `stride`-th epoch and the last, and doubles the stride whenever that is too many."""

    def __init__(self, theta: Floats, loss: Floats) -> None:
        self.epoch = 0
        self._stride = 1
        self._capacity = capacity_for(theta.shape)
        self._last = (np.zeros(1, dtype=np.int64), loss[None], theta[None])
        self._parts: list[tuple[Integers, Floats, Floats]] = [self._last]
        self._entries = 1

    def add(self, thetas: Floats, losses: Floats) -> None:
        if not len(losses):
            return
        epochs = np.arange(self.epoch + 1, self.epoch + len(losses) + 1)
        self.epoch += len(losses)
        self._last = (epochs[-1:], losses[-1:], thetas[-1:])
        self._keep(epochs, losses, thetas)
        while self._entries > self._capacity:
            everything, self._parts, self._entries = self._joined(self._parts), [], 0
            self._stride *= 2
            self._keep(*everything)

    def history(self) -> History:
        return History(
            *self._joined([*self._parts, self._last] if self.epoch % self._stride else self._parts)
        )

    def _keep(self, epochs: Integers, losses: Floats, thetas: Floats) -> None:
        if self._stride > 1:
            kept = epochs % self._stride == 0
            epochs, losses, thetas = epochs[kept], losses[kept], thetas[kept]
        if len(epochs):
            self._parts.append((epochs, losses, thetas))
            self._entries += len(epochs)

    @staticmethod
    def _joined(parts: list[tuple[Integers, Floats, Floats]]) -> tuple[Integers, Floats, Floats]:
        epochs, losses, thetas = map(np.concatenate, zip(*parts, strict=True))
        return epochs, losses, thetas
