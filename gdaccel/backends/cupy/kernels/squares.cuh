// How threads share out the products. Columns are dealt in turn to SETS sets of SIDE, so that neighbouring threads
// read neighbouring banks. A thread holds the SIDE x SIDE products of one pair of sets, as Reals, and GROUPS groups
// of threads share out a tile's rows.
#include "staging.cuh"

constexpr int ALL_PAIRS = SETS * (SETS + 1) / 2, PAIRS = parts_of(ALL_PAIRS, PARTS), GROUPS = THREADS / PAIRS;
constexpr int TILES_PER_FLUSH = larger(1, LONGEST_SUM / parts_of(TILE_ROWS, GROUPS));

struct Square {
    Real sums[SIDE][SIDE] = {};
    int left = 0, right;
    bool idle;

    __device__ static int pair() { return threadIdx.x % PAIRS; }
    __device__ static int group() { return threadIdx.x / PAIRS; }

    __device__ Square() : right(part() * PAIRS + pair()), idle(group() >= GROUPS || right >= ALL_PAIRS) {
        while (!idle && right >= SETS) right -= SETS - ++left;
    }

    // Adds the products of this thread's share of `filled` rows. `weigh(row, value)` gives a left factor.
    template <class Cell, class Weigh>
    __device__ __forceinline__ void multiply(const Cell* cells, int filled, Weigh weigh) {
        constexpr int AT_ONCE = SIDE * SIDE * sizeof(Real) > 512 ? 1 : 2;
#pragma unroll AT_ONCE
        for (int r = idle ? filled : group(); r < filled; r += GROUPS) {
            const Cell* z = cells + r * ROW_PITCH;
            Cell b[SIDE];
#pragma unroll
            for (int j = 0; j < SIDE; ++j) b[j] = z[right + j * SETS];
#pragma unroll
            for (int i = 0; i < SIDE; ++i) {
                const Cell a = weigh(z, z[left + i * SETS]);
#pragma unroll
                for (int j = 0; j < SIDE; ++j) sums[i][j] += Real(a) * b[j];
            }
        }
    }

    // Moves every group's sums into `matrix`, by way of `finish(sum, a, b)`. The whole block must call it.
    template <class Finish>
    __device__ __forceinline__ void flush(double* matrix, int width, Finish finish) {
        const int top = opaque(left), start = opaque(right);
        const auto put = [&](int i, int j, double total) {
            const int a = top + i * SETS, b = start + j * SETS;
            if (larger(a, b) < width && (top < start || a <= b)) add_product(matrix, width, a, b, finish(total, a, b));
        };
#pragma unroll
        for (int i = 0; i < SIDE; ++i) {
            if constexpr (GROUPS == 1) {
#pragma unroll
                for (int j = 0; j < SIDE; ++j)
                    if (!idle) put(i, j, sums[i][j]);
            } else {
                __shared__ double posted[SIDE][THREADS];
#pragma unroll
                for (int j = 0; j < SIDE; ++j) posted[j][threadIdx.x] = sums[i][j];
                __syncthreads();
#pragma unroll 1
                for (int j = idle ? SIDE : group(); j < SIDE; j += GROUPS) {
                    double total = 0;
#pragma unroll 4
                    for (int g = 0; g < GROUPS; ++g) total += posted[j][g * PAIRS + pair()];
                    put(i, j, total);
                }
                __syncthreads();
            }
#pragma unroll
            for (int j = 0; j < SIDE; ++j) sums[i][j] = 0;
        }
    }
};
