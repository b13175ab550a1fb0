// The Gram matrix of [1, x - shift, y - shift] on the float64 tensor cores. The columns form SETS sets of 8, and the
// upper triangle is covered by patches of 16 x 8 products. A team of TEAM warps, in each of the PARTS blocks, holds
// PATCHES patches a warp. A block's teams share out a tile's rows four at a time, and each has a row of output.
#include "floating.cuh"
#include "mma.cuh"

constexpr int TEAMS = THREADS / 32 / TEAM;
constexpr int TILES_PER_FLUSH = larger(1, LONGEST_SUM * TEAMS / TILE_ROWS);

// The products of sets `left` and `left` + 1 with set `right`. Patches are numbered along bands of four left sets,
// so that a warp uses most of the values that it reads for two patches or more.
struct Patch {
    int left = 0, right = 0;

    __device__ constexpr explicit Patch(int number) {
        while (number--) advance();
    }
    __device__ constexpr bool exists() const { return right < SETS; }
    __device__ constexpr void advance() {
        if (left % 4 == 0 && left + 2 <= right) left += 2;
        else if (left -= left % 4; ++right == SETS) right = left += 4;
    }
};

// Each warp gets code of its own, in which the places are constants and repeated reads are merged.
template <int FIRST = 0, int COUNT = TEAM * PARTS>
__device__ __forceinline__ void multiply(double (&sums)[PATCHES][4], int member, int team, int filled) {
    if constexpr (COUNT > 1) {
        if (member < FIRST + COUNT / 2) multiply<FIRST, COUNT / 2>(sums, member, team, filled);
        else multiply<FIRST + COUNT / 2, COUNT - COUNT / 2>(sums, member, team, filled);
    } else {
        constexpr Patch START(FIRST * PATCHES);
        constexpr int AT_ONCE = PATCHES > 8 ? 1 : 2;
#pragma unroll AT_ONCE
        for (int first = 4 * team; first < filled; first += 4 * TEAMS) {
            const int row = first + threadIdx.x % 4;
            const double* z = &cell(row, threadIdx.x % 32 / 4);
            const double weight = WEIGHTED ? cell(row, WEIGHT_COLUMN) : 1;
            const auto read = [=](int set) { return z[8 * smaller(set, SETS - 1) * COLUMN_PITCH]; };
            double upper[PATCHES], lower[PATCHES], right[PATCHES];
            Patch patch = START;
#pragma unroll
            for (int p = 0; p < PATCHES; ++p, patch.advance()) {
                upper[p] = weight * read(patch.left);
                lower[p] = weight * read(patch.left + 1);
                right[p] = read(patch.right);
            }
            patch = START;
#pragma unroll
            for (int p = 0; p < PATCHES; ++p, patch.advance())
                if (patch.exists()) multiply_fragments(sums[p], upper[p], lower[p], right[p]);
        }
    }
}

__device__ __forceinline__ void flush(const double (&sums)[PATCHES][4], int member, int width, double* matrix) {
    Patch patch(opaque(member) * PATCHES);
#pragma unroll
    for (int p = 0; p < PATCHES; ++p, patch.advance()) {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            const int a = 8 * (patch.left + i / 2) + threadIdx.x % 32 / 4;
            const int b = 8 * patch.right + threadIdx.x % 4 * 2 + i % 2;
            if (a <= b && b < width) add_product(matrix, width, a, b, sums[p][i]);
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
gram_tensor(Rows rows, const double* shift, double* partials) {
    const int n = rows.n, width = 1 + n + TARGETS, warp = threadIdx.x / 32;
    const int team = warp / TEAM, member = part() * TEAM + warp % TEAM;
    double* out = partials + (row_block() * TEAMS + team) * (Tally::SIZE + width * width);
    share_centres(shift, n);

    Tally tally;
    Incoming incoming;
    Index first = row_block() * TILE_ROWS;
    incoming.load(rows, first);
    while (first < rows.m) {
        double sums[PATCHES][4] = {};
        for (int tile = 0; tile < TILES_PER_FLUSH && first < rows.m; ++tile, first += tile_step()) {
            const int filled = rows_left(first, rows.m, TILE_ROWS);
            store(incoming, shift, n, filled, tally);
            __syncthreads();
            incoming.load(rows, first + tile_step());
            multiply(sums, member, team, filled);
            __syncthreads();
        }
        flush(sums, member, width, out + Tally::SIZE);
    }
    if (part() == 0) tally.write<1, THREADS>(rows, out);
}
