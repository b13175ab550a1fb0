"""`cupy.RawModule` for the host: builds a kernel's text with g++ and launches it on fibers."""

import ctypes
import hashlib
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import threading
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from tests.cuda import device_arrays

HERE = Path(__file__).parent
COMPILER = shutil.which("g++") if sys.platform == "linux" else None
_BUILT = HERE / "__pycache__" / "kernels"
_KERNEL_FLAGS = (
    *(
        "-O1",
        "-nostdlib",
        "-fno-exceptions",
        "-fno-gnu-unique",
        "-fno-threadsafe-statics",
        "-fno-strict-aliasing",
        "-ffp-contract=off",
        "-Wl,-Bsymbolic",
    ),
    *("-fsanitize=thread,bounds", "--param=tsan-instrument-func-entry-exit=0"),
)
_LARGEST_GRID = (2**31 - 1, 65535, 65535)
_one_launch_at_a_time = threading.Lock()


class KernelFault(AssertionError):
    """A kernel or its launch did something that is wrong on a GPU."""


class CompileError(AssertionError):
    pass


def _build(text, *flags):
    """The path of a shared library, which later runs and other workers reuse."""
    key = hashlib.sha256(repr((text, flags, platform.machine())).encode()).hexdigest()[:24]
    library = _BUILT / f"{key}.so"
    if not library.exists():
        _BUILT.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=_BUILT) as folder:
            output = Path(folder, "library.so")
            command = [
                COMPILER,
                "-std=c++17",
                "-shared",
                "-fPIC",
                "-pipe",
                "-o",
                output,
                "-x",
                "c++",
                "-",
                "-x",
                "none",
            ]
            result = subprocess.run([*command, *flags], input=text, capture_output=True, text=True)
            if result.returncode:
                raise CompileError(result.stderr)
            os.replace(output, library)
    return str(library)


@cache
def _runtime():
    path = _build((HERE / "runtime.cpp").read_text(), "-O2", "-fcf-protection=none", "-Wl,-Bsymbolic")
    runtime = ctypes.CDLL(path)
    runtime.launch.restype = ctypes.c_char_p
    return path, runtime


class RawModule:
    def __init__(self, *, code, options):
        self._code = code

    def get_function(self, name):
        return _kernel(self._code, name)


class RawKernel:
    kernel = SimpleNamespace(ptr=0)

    def __init__(self, code, name):
        text = f"{(HERE / 'shim.h').read_text()}\n{code}\nEXPORT_KERNEL({name})\n"
        self.name, self._library = (
            name,
            ctypes.CDLL(_build(text, *_KERNEL_FLAGS, _runtime()[0], "-lm", "-lc")),
        )
        self._library.shared_begin.restype = self._library.shared_end.restype = ctypes.c_void_p
        codes = (ctypes.c_int * 32)()
        self._parameters = [
            f"{chr(code >> 8 & 255)}{code >> 16}{'*' if code & 255 else ''}"
            for code in codes[: self._library.parameters(codes)]
        ]

    def __call__(self, grid, block, args):
        grid, library = (*grid, 1, 1)[:3], self._library
        if block != (library.block_size(),) or block[0] % 32 or block[0] > 1024:
            raise KernelFault(f"{self.name}: a block of {block}")
        if not all(1 <= size <= limit for size, limit in zip(grid, _LARGEST_GRID, strict=True)):
            raise KernelFault(f"{self.name}: a grid of {grid}")
        kinds, values = zip(*map(_argument, args), strict=True)
        if list(kinds) != self._parameters:
            raise KernelFault(f"{self.name} takes {self._parameters}, not {kinds}")
        with _one_launch_at_a_time, device_arrays.reachable_ranges() as ranges:
            fault = _runtime()[1].launch(
                library.enter,
                (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values)),
                (ctypes.c_uint * 3)(*grid),
                block[0],
                ctypes.c_void_p(library.shared_begin()),
                ctypes.c_void_p(library.shared_end()),
                ranges.ctypes,
                len(ranges),
            )
        if fault:
            raise KernelFault(f"{self.name}: {fault.decode()}")


_kernel = cache(RawKernel)


def _argument(value):
    """An argument's kind and its bytes, by CuPy's rules."""
    if isinstance(value, device_arrays.ndarray):
        if not value.flags.c_contiguous:
            raise KernelFault("a kernel would not see this array's strides")
        return f"{value.dtype.kind}{value.itemsize}*", np.array(value.data.ptr, np.uint64)
    held = np.asarray(value)
    if held.size != 1:
        raise KernelFault("a host array was passed to a kernel")
    return f"{held.dtype.kind}{held.itemsize}", held
