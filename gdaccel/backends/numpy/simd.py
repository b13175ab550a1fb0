"""Explicit vectors for Numba, whose own vectoriser cannot keep a tile of sums in registers.

A function under `@vectorised` runs at compile time. Python's loops and lists unroll, and operations on
`Value` and `Buffer` emit LLVM instructions for whatever processor Numba targets. No fast-math flag is
set, so sums keep the order in which they are written.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

HAS_AVX512 = "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2]
LANES = 8 if HAS_AVX512 else 4  # float64 values in a vector
LINE_BYTES = 64

_INDEX, _LANE, _FLOAT64, _BYTES = ir.IntType(64), ir.IntType(32), ir.DoubleType(), ir.IntType(8).as_pointer()


class Value:
    """An integer, a float or a vector of floats, known at run time."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.ir = builder, value

    @property
    def lanes(self) -> int:
        return int(self.ir.type.count)

    def like(self, number: "Value | float") -> "Value":
        """A number as a value of this type."""
        if isinstance(number, Value):
            return number
        is_vector = isinstance(self.ir.type, ir.VectorType)
        return Value(self.builder, ir.Constant(self.ir.type, [number] * self.lanes if is_vector else number))

    def __add__(self, other: "Value | float") -> "Value":
        return self._arithmetic("add", other)

    def __sub__(self, other: "Value | float") -> "Value":
        return self._arithmetic("sub", other)

    def __mul__(self, other: "Value | float") -> "Value":
        return self._arithmetic("mul", other)

    def __rtruediv__(self, number: float) -> "Value":
        return self.like(number)._arithmetic("div", self)

    def __gt__(self, other: "Value | float") -> "Value":
        """Of floats: a mask for `select`, false for NaN."""
        return Value(self.builder, self.builder.fcmp_ordered(">", self.ir, self.like(other).ir))

    def __or__(self, other: int) -> "Value":
        return self._arithmetic("or_", other)

    def __neg__(self) -> "Value":
        return Value(self.builder, self.builder.fneg(self.ir))

    def times_plus(self, factor: "Value", addend: "Value", *, exact: bool = False) -> "Value":
        """self · factor + addend; `exact` rounds only once, on any processor."""
        name = f"llvm.{'fma' if exact else 'fmuladd'}.{_suffix(self.ir.type)}"
        return Value(self.builder, _call(self.builder, name, self.ir.type, self.ir, factor.ir, addend.ir))

    def root(self) -> "Value":
        return Value(
            self.builder, _call(self.builder, f"llvm.sqrt.{_suffix(self.ir.type)}", self.ir.type, self.ir)
        )

    def pick(self, lanes: Sequence[int], other: "Value | None" = None) -> "Value":
        """These lanes, counting through this vector and then the other."""
        mask = ir.Constant(ir.VectorType(_LANE, len(lanes)), list(lanes))
        return Value(self.builder, self.builder.shuffle_vector(self.ir, (other or self).ir, mask))

    def spread(self, lanes: int = LANES) -> "Value":
        """A scalar in every lane."""
        single = self.builder.insert_element(
            ir.Constant(ir.VectorType(self.ir.type, 1), None), self.ir, _LANE(0)
        )
        return Value(self.builder, single).pick([0] * lanes)

    def cast(self, element: Any = _FLOAT64) -> "Value":
        if self.ir.type.element == element:
            return self
        convert = self.builder.fpext if element == _FLOAT64 else self.builder.fptrunc
        return Value(self.builder, convert(self.ir, ir.VectorType(element, self.lanes)))

    def _arithmetic(self, name: str, other: "Value | float") -> "Value":
        operation = getattr(self.builder, name if isinstance(self.ir.type, ir.IntType) else "f" + name)
        return Value(self.builder, operation(self.ir, self.like(other).ir))


class Variable:
    """A value that changes inside a run-time loop."""

    def __init__(self, initial: Value) -> None:
        self._builder = initial.builder
        self._slot = cgutils.alloca_once_value(initial.builder, initial.ir)

    @property
    def value(self) -> Value:
        return Value(self._builder, self._builder.load(self._slot))

    @value.setter
    def value(self, new: Value) -> None:
        self._builder.store(new.ir, self._slot)

    def add_product(self, a: Value, b: Value) -> None:
        self.value = a.times_plus(b, self.value)


class Buffer:
    """An array, unchecked. A vector is the values that follow one another in memory from an index."""

    def __init__(self, context: Any, builder: Any, array_type: Any, value: Any) -> None:
        array = context.make_array(array_type)(context, builder, value)
        self.builder, self.element = builder, context.get_data_type(array_type.dtype)
        self.itemsize = array_type.dtype.bitwidth // 8
        self.shape = [Value(builder, size) for size in cgutils.unpack_tuple(builder, array.shape)]
        self._data = builder.bitcast(array.data, _BYTES)
        self._strides = [Value(builder, stride) for stride in cgutils.unpack_tuple(builder, array.strides)]
        if array_type.layout == "C":
            self._strides[-1] = self._strides[-1].like(self.itemsize)

    def scalar(self, *index: Value | int) -> Value:
        return Value(self.builder, self.builder.load(self._pointer(index, self.element), align=1))

    def vector(self, *index: Value | int, lanes: int = LANES) -> Value:
        pointer = self._pointer(index, ir.VectorType(self.element, lanes))
        return Value(self.builder, self.builder.load(pointer, align=1))

    def displaced(self, distance: Value) -> "Buffer":
        """With the same strides, starting this many bytes further on."""
        other = copy(self)
        other._data = self.builder.gep(self._data, [distance.ir])
        return other

    def partial_vector(self, *index: Value | int, count: Value) -> Value:
        """The first `count` lanes, and zeros; memory past them is not touched."""
        kind = ir.VectorType(self.element, LANES)
        positions = ir.Constant(ir.VectorType(_INDEX, LANES), list(range(LANES)))
        mask = self.builder.icmp_signed("<", positions, count.spread().ir)
        arguments = (self._pointer(index, kind), _LANE(1), mask, ir.Constant(kind, None))
        return Value(
            self.builder, _call(self.builder, f"llvm.masked.load.{_suffix(kind)}.p0", kind, *arguments)
        )

    def store(self, value: Value, *index: Value | int) -> None:
        value = value.cast(self.element)
        self.builder.store(value.ir, self._pointer(index, value.ir.type), align=1)

    def add(self, value: Value, *index: Value | int) -> None:
        self.store(self.vector(*index, lanes=value.lanes) + value.cast(self.element), *index)

    def zeros(self, lanes: int = LANES) -> Value:
        return Value(self.builder, ir.Constant(ir.VectorType(self.element, lanes), None))

    def prefetch(self, *index: Value | int) -> None:
        _prefetch(self.builder, self._pointer(index, ir.IntType(8)))

    def _pointer(self, index: Sequence[Value | int], kind: Any) -> Any:
        offset = self._strides[0].like(0)
        for stride, position in zip(self._strides, index, strict=True):
            offset = offset + stride * position
        return self.builder.bitcast(self.builder.gep(self._data, [offset.ir]), kind.as_pointer())


def vectorised(emit: Callable[..., None]) -> Any:
    """Makes `emit`, which takes numbers and arrays, callable from a kernel. It is inlined there.

    A parameter annotated `int` must be given a constant, and arrives as a Python int.
    """
    constant = [each.annotation is int for each in inspect.signature(emit).parameters.values()]

    def typed(_: Any, *argument_types: Any) -> tuple[Any, Callable[..., None]]:
        argument_types = tuple(
            types.int64 if isinstance(kind, types.Integer) and not is_constant else kind
            for kind, is_constant in zip(argument_types, constant, strict=True)
        )

        def generate(context: Any, builder: Any, signature: Any, values: Sequence[Any]) -> None:
            def wrap(kind: Any, value: Any) -> Any:
                if isinstance(kind, types.IntegerLiteral):
                    return kind.literal_value
                is_array = isinstance(kind, types.Array)
                return Buffer(context, builder, kind, value) if is_array else Value(builder, value)

            emit(*map(wrap, signature.args, values))

        return types.void(*argument_types), generate

    parameters = [
        inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD)
        for name in ("_", *inspect.signature(emit).parameters)
    ]
    typed.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return intrinsic(prefer_literal=any(constant))(typed)


def loop(stop: Value, step: int = 1) -> Iterator[Value]:
    """`for i in loop(stop, step)` emits its body once, inside a run-time loop from 0."""
    with cgutils.for_range_slice(stop.builder, _INDEX(0), stop.ir, _INDEX(step)) as (index, _):
        yield Value(stop.builder, index)


def when(value: Value, comparison: str, other: Value | int) -> Any:
    """`with when(a, "<", b)` emits its body under a run-time test."""
    return value.builder.if_then(value.builder.icmp_signed(comparison, value.ir, value.like(other).ir))


def select(mask: Value, chosen: Value, other: Value | float) -> Value:
    return Value(mask.builder, mask.builder.select(mask.ir, chosen.ir, chosen.like(other).ir))


def joined(scalars: Sequence[Value]) -> Value:
    builder, vector = scalars[0].builder, ir.Constant(ir.VectorType(scalars[0].ir.type, len(scalars)), None)
    for lane, scalar in enumerate(scalars):
        vector = builder.insert_element(vector, scalar.ir, _LANE(lane))
    return Value(builder, vector)


def prefetch_address(address: Value) -> None:
    _prefetch(address.builder, address.builder.inttoptr(address.ir, _BYTES))


def totals(vectors: Sequence[Value]) -> Value:
    """A vector of each vector's sum, by a tree that shares its shuffles between them."""
    count, width = len(vectors), vectors[0].lanes
    level = [*vectors, *[vectors[0].like(0)] * ((1 << (count - 1).bit_length()) - count)]
    while width > 1 or len(level) > 1:
        pairs = list(zip(level[::2], level[1::2], strict=True)) if len(level) > 1 else [(level[0], None)]
        lanes = level[0].lanes * (2 if len(level) > 1 else 1)
        if width == 1:
            level = [a.pick(range(lanes), b) for a, b in pairs]
            continue
        width //= 2
        low = [lane for lane in range(lanes) if not lane & width]
        level = [a.pick(low, b) + a.pick([lane + width for lane in low], b) for a, b in pairs]
    return level[0].pick(range(count))


def transposed(vectors: Sequence[Value]) -> list[Value]:
    """Of a square matrix, by swapping the off-diagonal blocks of each size."""
    rows, size = list(vectors), len(vectors)
    for block in (1 << level for level in range(size.bit_length() - 1)):
        low = [lane + (size - block if lane & block else 0) for lane in range(size)]
        for i in (i for i in range(size) if not i & block):
            a, b = rows[i], rows[i + block]
            rows[i], rows[i + block] = a.pick(low, b), a.pick([lane + block for lane in low], b)
    return rows


def _prefetch(builder: Any, pointer: Any) -> None:
    """For reading, into the first cache."""
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, _LANE(0), _LANE(3), _LANE(1))


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _suffix(vector_type: Any) -> str:
    return f"v{vector_type.count}{vector_type.element.intrinsic_name}"
