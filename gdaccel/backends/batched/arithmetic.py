"""Doubled-precision numbers with operators, whose parts are arrays or a kernel's vectors."""

from collections.abc import Callable
from typing import Any, Generic, Self, TypeVar

from gdaccel.core.doubled import two_sum

_HALF_OF_LAST_KEPT_BIT = 1 << 26
_LEADING_26_BITS = -(1 << 27)

Where = Callable[[Any, Any, Any], Any]


class Doubled:
    """high + low. A result's error is a few times 2⁻¹⁰⁶ of its operands."""

    def __init__(self, high: Any, low: Any) -> None:
        self.high, self.low = high, low

    def map(self, function: Callable[[Any], Any]) -> Self:
        return type(self)(function(self.high), function(self.low))

    def __getitem__(self, which: Any) -> Self:
        return self.map(lambda part: part[which])

    def __neg__(self) -> Self:
        return type(self)(-self.high, -self.low)

    def __add__(self, other: Self) -> Self:
        total, lost = two_sum(self.high, other.high)
        rest = lost + (self.low + other.low)
        high = total + rest
        return type(self)(high, rest - (high - total))

    def __sub__(self, other: Self) -> Self:
        return self + -other

    def __mul__(self, other: Self) -> Self:
        # Products of halves are exact (Dekker), so a compiler that fuses one into a sum changes nothing.
        (a, a_rest), (b, b_rest) = _halves(self.high), _halves(other.high)
        high, lost = two_sum(a * b, a * b_rest + a_rest * b)
        return type(self)(high, (lost + a_rest * b_rest) + (self.high * other.low + self.low * other.high))

    def reciprocal(self) -> Self:
        guess = type(self)(1.0 / self.high, self.high * 0.0)
        nearly_one = self * guess
        return type(self)(guess.high, -((nearly_one.high - 1.0) + nearly_one.low) * guess.high)

    def where(self, select: Where, condition: Any, other: Self) -> Self:
        """This number where the condition holds, and the other elsewhere."""
        return type(self)(select(condition, self.high, other.high), select(condition, self.low, other.low))


Number = TypeVar("Number", bound=Doubled)


class Blend(Generic[Number]):
    """The update of Chan, Golub and LeVeque, for two summaries with these weights.

    With gap = second mean − first mean, the merged products gain gap · gap · `spread`.
    """

    def __init__(self, select: Where, first: Number, second: Number) -> None:
        self.weight = first + second
        # Moving the heavier mean keeps the step, and so its rounding, within the spread.
        self._select, self._second_heavier = select, second.high > first.high
        divisor = type(first)(select(self.weight.high > 0.0, self.weight.high, 1.0), self.weight.low)
        share = first.where(select, self._second_heavier, second) * divisor.reciprocal()
        self.spread = share * second.where(select, self._second_heavier, first)
        self._step = (-share).where(select, self._second_heavier, share)

    def mean(self, first: Number, second: Number, gap: Number) -> Number:
        return second.where(self._select, self._second_heavier, first) + gap * self._step


def _halves(a: Any) -> tuple[Any, Any]:
    high = ((a.view("int64") + _HALF_OF_LAST_KEPT_BIT) & _LEADING_26_BITS).view("float64")
    return high, a - high
