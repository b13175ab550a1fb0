"""The record of a descent."""

from dataclasses import dataclass

from gdaccel.core.pickling import Versioned, public
from gdaccel.core.rows import Floats, Integers


@public
@dataclass(frozen=True, eq=False)
class History(Versioned):
    """Aligned arrays: the start, then each epoch. Very long runs keep evenly spaced epochs and the last.

    With `record="update"`, the updates stand between them, at fractional epochs.
    """

    epochs: Integers | Floats
    loss: Floats
    theta: Floats
