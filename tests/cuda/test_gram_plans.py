"""Every width gets a Gram kernel that can be launched, not just those that other tests build."""

from itertools import product

import pytest

from gdaccel.backends.cupy.gram_plans import FIXED_POINT, Shape, squares_plan, tensor_plan
from gdaccel.backends.cupy.tuning import Tuning


def shared_bytes(shape, plan, is_tensor):
    """As the kernels declare it."""
    c, real = plan.constants, plan.constants["Real"]
    size = c["CELLS"] * (8 if real == "double" else 4) + 4096 * shape.weighted
    if real == FIXED_POINT:
        size += 12 * c["SETS"] * c["SIDE"] + 8 * (plan.tile_rows if shape.weighted else 1)
    else:
        size += 8 * c["LANES"] * c["COLUMNS"]
    has_groups = not is_tensor and -(-c["SETS"] * (c["SETS"] + 1) // 2 // plan.parts) <= 128
    return size + (8 * 256 * c["SIDE"] if has_groups else 0)


@pytest.mark.parametrize(
    ("real", "widest"),
    [
        ("tensor", Tuning.widest_tiled_gram),
        (FIXED_POINT, Tuning.widest_fixed_gram),
        ("double", Tuning.widest_tiled_gram),
        ("float", 2 * Tuning.widest_tiled_gram),
    ],
)
def test_plans_cover_the_rows_within_shared_memory(real, widest):
    for width, by_rows, (k, itemsize, weighted) in product(
        range(3, widest + 1), (True, False), [(1, 4, False), (8, 8, True)]
    ):
        k = min(k, width - 2)
        shape = Shape(width - 1 - k, k, by_rows, itemsize, itemsize, weighted)
        plan = tensor_plan(shape) if real == "tensor" else squares_plan(shape, real)
        c = plan.constants
        assert c["UNROLL"] * (256 // c["LANES"]) == plan.tile_rows >= 4, shape
        assert c["LANES"] * c["COLUMNS"] >= shape.n, shape
        assert shared_bytes(shape, plan, real == "tensor") <= 48 << 10, shape
