"""NVRTC compiles the variants that the launch code asks for, inside every card's limits."""

import re
from importlib import resources
from types import SimpleNamespace

import numpy as np
import pytest

from gdaccel.backends.cupy import Card, CupyBackend, card
from gdaccel.backends.cupy.checks import Checks
from gdaccel.backends.cupy.tuning import Tuning
from gdaccel.core.batched import Elimination, Runs
from tests.cuda import emulation
from tests.cuda.cases import make_rows
from tests.cuda.test_sweep import FORMS, make_updates

_CUPY_OPTIONS = ("-ftz=true", "--device-as-default-execution-space")  # which it adds to every build
_MOST_SPILLED_BYTES = 64
# The extremes of registers and shared memory are among these.
SHAPES = [
    (8, "F", "f8", 1, True),
    (16, "C", "f4", 1, False),
    (174, "F", "f8", 1, True),
    (511, "C", "f4", 1, False),
    (2048, "F", "f8", 1, True),
]


def requested_variants(shapes, architecture):
    """The name of each variant, by its text, that passes over these shapes would compile."""
    variants = {}

    class Recording(Card):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.slow_float64, self.float64_tensor_cores = architecture == "sm_75", architecture != "sm_75"

        def kernel(self, name, **constants):
            constants["SLOW_FLOAT64"] = self.slow_float64
            variants[card.kernel_source(f"{name}.cu", constants)] = name
            return type("Idle", (SimpleNamespace,), {"__call__": lambda *_: None})(resident_blocks=2)

    for shape in shapes:
        rows, shift, theta = make_rows(40, *shape)
        for form in FORMS:
            backend = CupyBackend(Recording(emulation.cupy, 0, Tuning(sweep_form=form)))
            backend.sweep(rows, make_updates(rows, theta, 32), theta)
        rows = rows.map(backend.to_device)
        with np.errstate(all="ignore"):
            backend.gram(rows, shift), backend.gram(rows, shift, rough=True), backend.moments(rows, shift)
            backend.gradient(rows, shift[:-1], theta), backend.doubled_gradient(rows, shift[:-1], theta)
            backend.predict(rows.X, theta)
        passes, slots = backend.batched(shape[0]), np.arange(1)
        table = passes.extend(passes.empty(1), slots, rows, Runs(slice(0, 1), slots, slots + 1))
        passes.eliminate(passes.merge(table, slots, table, slots), slots, Elimination(theta, 0.0, True))
    return variants


def compile_report(nvrtc, source, architecture):
    program = nvrtc.createProgram(source, "kernel.cu", (), ())
    options = [*card.COMPILER_OPTIONS, *_CUPY_OPTIONS, f"-arch={architecture}", "--ptxas-options=-v"]
    try:
        nvrtc.compileProgram(program, options)
        return nvrtc.getProgramLog(program)
    except nvrtc.NVRTCError:
        pytest.fail(nvrtc.getProgramLog(program))
    finally:
        nvrtc.destroyProgram(program)


@pytest.mark.parametrize("architecture", ["sm_75", "sm_80", "sm_90"])
def test_every_kernel_compiles_and_keeps_its_arrays_in_registers(real_cupy, monkeypatch, architecture):
    monkeypatch.setattr(Checks, "require", lambda *_: None)  # nothing runs here
    variants = requested_variants(SHAPES, architecture)
    files = resources.files("gdaccel.backends.cupy").joinpath("kernels").iterdir()
    unused = {file.name[:-3] for file in files if file.name.endswith(".cu")} - set(variants.values())
    assert unused == ({"gram_tensor"} if architecture == "sm_75" else {"gram_fixed", "gram_tiled"})
    for source, name in variants.items():
        report = compile_report(real_cupy.cuda.nvrtc, source, architecture)
        spilled = int(re.search(r"(\d+) bytes stack frame", report)[1])
        assert spilled <= _MOST_SPILLED_BYTES, f"{name}: {source[:300]}\n{report}"
