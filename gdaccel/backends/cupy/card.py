"""One CUDA device: its limits, and the kernel variants compiled for it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import resources
from typing import Any

import numpy as np

from gdaccel.backends.cupy.tuning import Tuning
from gdaccel.core.rows import Array, Floats

COMPILER_OPTIONS = ("--std=c++17",)
_INCLUDE = re.compile(r'^#include "(.+)"$', re.MULTILINE)
_FLOAT32_LANES_PER_SM = 128


def kernel_source(file: str, constants: dict[str, Any]) -> str:
    """A variant's whole text: CuPy's disk cache would not notice a change in an included file."""
    included: set[str] = set()

    def expand(file: str) -> str:
        if file in included:
            return ""
        included.add(file)
        text = (resources.files(__package__) / "kernels" / file).read_text(encoding="utf-8")
        return _INCLUDE.sub(lambda match: expand(match[1]), text)

    declarations = [
        f"using {key} = {value};" if isinstance(value, str) else f"constexpr int {key} = {int(value)};"
        for key, value in sorted(constants.items())
    ]
    return "\n".join([*declarations, expand(file)])


class Kernel:
    """A compiled variant. It launches on the current stream."""

    def __init__(self, card: "Card", name: str, constants: dict[str, Any]) -> None:
        module = card.xp.RawModule(code=kernel_source(f"{name}.cu", constants), options=COMPILER_OPTIONS)
        self._function, self._block = module.get_function(name), (constants["THREADS"],)
        per_sm = card.xp.cuda.driver.occupancyMaxActiveBlocksPerMultiprocessor(
            self._function.kernel.ptr, constants["THREADS"], 0
        )
        self.resident_blocks: int = card.processors * per_sm

    def __call__(self, grid: tuple[int, ...], *arguments: Any) -> None:
        self._function(grid, self._block, arguments)


class Card:
    def __init__(self, xp: Any, number: int, tuning: Tuning | None = None) -> None:
        self.xp, self.number, self.tuning = xp, number, tuning or Tuning()
        limits = xp.cuda.Device(number).attributes
        self.name: str = xp.cuda.runtime.getDeviceProperties(number)["name"].decode()
        self.processors: int = limits["MultiProcessorCount"]
        float64_slowdown = limits["SingleToDoublePrecisionPerfRatio"]
        self.slow_float64: bool = float64_slowdown >= 16
        capability = xp.cuda.Device(number).compute_capability
        self.float64_tensor_cores: bool = capability in ("80", "90") and not self.slow_float64
        # Multiply-adds a second, roughly. The clock rate is in kHz.
        self.float64_rate: float = (
            self.processors * _FLOAT32_LANES_PER_SM / float64_slowdown * limits["ClockRate"] * 1e3
        )
        self._kernels: dict[tuple[Any, ...], Kernel] = {}

    def kernel(self, name: str, **constants: Any) -> Kernel:
        """The variant of kernels/`name`.cu with these integer constants and C type names."""
        constants["SLOW_FLOAT64"] = self.slow_float64
        key = (name, *constants.items())
        if key not in self._kernels:
            self._kernels[key] = Kernel(self, name, constants)
        return self._kernels[key]

    def placed(self, values: Floats) -> Array:
        """Parameters as kernels read them. For small arrays: CuPy keeps a pinned buffer of their size."""
        return self.xp.asarray(np.asarray(values, dtype=np.float64, order="C"))

    def wait(self) -> None:
        """Until the current stream, of the current device, has done its work."""
        self.xp.cuda.get_current_stream().synchronize()

    def free_bytes(self) -> int:
        """What CuPy could still allocate, counting what its pool holds in reserve."""
        pool = self.xp.get_default_memory_pool()
        free = self.xp.cuda.runtime.memGetInfo()[0] + pool.free_bytes()
        return int(min(free, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free)

    @contextmanager
    def selected(self) -> Iterator[None]:
        """Makes this the current device, and words a shortage of its memory."""
        with self.xp.cuda.Device(self.number):
            try:
                yield
            except self.xp.cuda.memory.OutOfMemoryError as error:
                raise MemoryError(
                    f"CUDA device {self.number} ({self.name}) is out of memory: {error} Free other arrays on "
                    'it, pass X from the host so that it streams in blocks, or use backend="numpy".'
                ) from error


def record(*fields: int) -> Any:
    """A struct of 64-bit fields, as CuPy passes one by value: a structured array of size 1."""
    return np.array(fields, dtype=np.int64).view([("fields", np.int64, (len(fields),))])
