"""Every threshold and size that is a matter of speed alone.

The defaults are worked out from hardware limits, not measured.
`python -m bench.gpu OUTDIR --only tune` times alternatives.
"""

from dataclasses import dataclass
from typing import Literal, TypeAlias

SweepForm: TypeAlias = Literal["maps", "one block", "all blocks"]


@dataclass(frozen=True)
class Tuning:
    loads_in_flight: int = 16  # values of X that a thread asks for before it uses one
    lane_columns: int = 4  # columns for each thread that shares a narrow row-major row
    slow_float64_lane_columns: int = 16  # each of those threads repeats some float64 work for its row
    most_fused_targets: int = 8  # each one costs the gradient another read of X

    # Widths are those of [1, X, Y].
    widest_narrow_gram: int = 10
    widest_fixed_gram: int = 176
    widest_tiled_gram: int = (
        528  # at most 576, for shared memory; twice this where data and products are float32
    )
    narrowest_rough_gram: int = 14  # for float64 data
    strip_columns: int = 128  # cuBLAS multiplies strips of the upper triangle, a multiple of this high
    smallest_card_factor: int = 500  # a smaller matrix is factored on the host, sooner than it travels
    panel_values: int = 1 << 24  # also the block of the portable passes

    sweep_form: SweepForm | None = None  # None chooses by the estimates below
    map_efficiency: float = 0.3  # of the card's float64 rate
    map_row_seconds: float = 70e-9  # the latency of one row within a run
    map_apply_seconds: float = 0.5e-6
    tile_seconds: float = 1e-6  # for one block to load and use one tile
    launch_seconds: float = 8e-6

    staging_bytes: int = 1 << 25  # of each pinned buffer
    staging_threads: int = 8
