// A tile in shared memory as Reals: [1, x - shift, y - shift], and the weights in column WEIGHT_COLUMN.
// Columns past the data's are never filled: they reach only products that are dropped.
#include "centre.cuh"
#include "staging.cuh"

__shared__ Real cells[CELLS];
__shared__ Centre centres[TILE_COLUMNS];

__device__ inline Real& cell(int row, int column) { return cells[row * ROW_PITCH + column * COLUMN_PITCH]; }

__device__ inline void share_centres(const double* shift, int n) {
    for (int j = threadIdx.x; j < n; j += THREADS) centres[j].set(shift[j]);
    __syncthreads();
}

// Rows from `filled` on become zeros.
__device__ __forceinline__ void store(const Incoming& incoming, const double* shift, int n, int filled, Tally& tally) {
    incoming.each_feature(n, [&](int r, int j, Feature x) {
        const Real centred = centres[j].subtract_from(x);
        cell(r, 1 + j) = r < filled ? centred : 0;
    });
    incoming.each_own_row([&](int r, int i) {
        tally.add(incoming.w[i]);
        cell(r, 0) = r < filled ? 1 : 0;
        if constexpr (WEIGHTED) cell(r, WEIGHT_COLUMN) = incoming.w[i];
#pragma unroll
        for (int j = 0; j < TARGETS; ++j)
            cell(r, 1 + n + j) = r < filled ? widened(incoming.y[j][i]) - __ldg(shift + n + j) : 0;
    });
}
