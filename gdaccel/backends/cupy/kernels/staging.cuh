// For the Gram kernels that multiply tiles of [1, x - shift, y - shift] in shared memory. PARTS neighbouring blocks
// read the same tiles, and each makes its own part of the products.
//
// These kernels add to rows of [tally, matrix], which must start as zeros. That matrix plus its transpose is
// the Gram matrix: a product goes into just one of its two places, and the diagonal is halved.
#include "rows.cuh"
#include "tile.cuh"

constexpr int OWN_ROWS = parts_of(TILE_ROWS, THREADS);  // whose targets and weight a thread loads

__device__ inline int part() { return blockIdx.x % PARTS; }
__device__ inline Index row_block() { return blockIdx.x / PARTS; }
__device__ inline Index tile_step() { return Index(gridDim.x / PARTS) * TILE_ROWS; }

// Only one thread ever adds to an entry, so runs still repeat. Unlike +=, this does not wait for the old value.
__device__ inline void add_product(double* matrix, int width, int a, int b, double value) {
    atomicAdd(matrix + a * width + b, a == b ? value / 2 : value);
}

// Hides a value's origin. Otherwise the compiler works out every address of a rare step ahead of the main loop, and
// spills registers to hold them.
__device__ __forceinline__ int opaque(int value) {
    asm volatile("" : "+r"(value));
    return value;
}

// The next tile travels from memory into these registers while the present one is multiplied.
struct Incoming {
    Feature x[UNROLL][COLUMNS];
    Target y[TARGETS][OWN_ROWS];
    Weight w[OWN_ROWS];

    __device__ __forceinline__ void load(const Rows& rows, Index first) {
        load_tile(x, rows.X, first, rows.m, rows.n);
        const int count = rows_left(first, rows.m, TILE_ROWS) - int(threadIdx.x);
        rows.load_weights<THREADS>(w, first + threadIdx.x, count);
#pragma unroll
        for (int j = 0; j < TARGETS; ++j) load_column<THREADS>(y[j], rows.Y, first + threadIdx.x, j, count);
    }

    // visit(row, feature, value)
    template <class Visit>
    __device__ __forceinline__ void each_feature(int n, Visit visit) const {
#pragma unroll
        for (int c = 0; c < COLUMNS; ++c) {
#pragma unroll
            for (int u = 0; u < UNROLL; ++u)
                if (has_column(c, n)) visit(row_of(u), column_of(c), x[u][c]);
        }
    }

    // visit(row, where that row is in `y` and `w`)
    template <class Visit>
    __device__ __forceinline__ void each_own_row(Visit visit) const {
#pragma unroll
        for (int i = 0; i < OWN_ROWS; ++i)
            if (const int r = threadIdx.x + i * THREADS; r < TILE_ROWS) visit(r, i);
    }
};
