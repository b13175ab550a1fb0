// One target's residuals and gradient from one read of X. Real is double or Doubled; blockIdx.y is the target.
// `parameters` is [shift (n), each target's theta (n + 1)]. Unless SHIFTED, the shift is zero.
// Each block writes, for its target, [tally, squares, products (n + 1), their low parts (n + 1)].
#include "doubled.cuh"
#include "rows.cuh"
#include "tile.cuh"

// This many neighbouring lanes take turns at the work that a row needs once, such as finishing its residual.
constexpr int SHARERS = BY_ROWS ? smaller(UNROLL & -UNROLL, LANES) : 1, OWN_ROWS = UNROLL / SHARERS;

// The sum over the sharers of the value whose place is this lane's turn.
__device__ __forceinline__ Real reduce_scatter(Real (&values)[SHARERS]) {
#pragma unroll
    for (int half = SHARERS / 2; half > 0; half /= 2) {
#pragma unroll
        for (int s = 0; s < SHARERS / 2; ++s) {
            if (s >= half) continue;
            const Real first = values[s], second = values[s + half];
            const bool is_second = lane() & half;
            values[s] = (is_second ? second : first) + from_partner(is_second ? first : second, half);
        }
    }
    return values[0];
}

// Puts each sharer's first value at the place of its turn, for all of them.
__device__ __forceinline__ void all_gather(Real (&values)[SHARERS]) {
#pragma unroll
    for (int half = 1; half < SHARERS; half *= 2) {
#pragma unroll
        for (int s = 0; s < SHARERS / 2; ++s) {
            if (s >= half) continue;
            const Real own = values[s], other = from_partner(own, half);
            const bool is_second = lane() & half;
            values[s] = is_second ? other : own;
            values[s + half] = is_second ? own : other;
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
gradient(Rows rows, const double* parameters, double* partials) {
    __shared__ double shift[TILE_COLUMNS], slope[TILE_COLUMNS];
    const int n = rows.n, target = blockIdx.y, turn = lane() % SHARERS;
    const double* theta = parameters + n + Index(target) * (n + 1);
    const double intercept = theta[0];
    if constexpr (SHIFTED) share(shift, parameters, n);
    share(slope, theta + 1, n);
    __syncthreads();

    Tally tally;
    Real products[COLUMNS] = {}, constant[1] = {};
    double squares[1] = {};
    FOR_EACH_TILE(first, 0, rows.m) {
        Feature x[UNROLL][COLUMNS];
        Target y[OWN_ROWS];
        Weight w[OWN_ROWS];
        const int count = own_rows(first, rows.m) - turn * SLOTS;
        load_column<SHARERS * SLOTS>(y, rows.Y, first + row_of(turn), target, count);
        rows.load_weights<SHARERS * SLOTS>(w, first + row_of(turn), count);
        load_tile(x, rows.X, first, rows.m, n);

        Real z[UNROLL][COLUMNS], shares[OWN_ROWS][SHARERS], errors[OWN_ROWS];
#pragma unroll
        for (int i = 0; i < OWN_ROWS; ++i) {
            // The intercept meets y first: when both are large, they cancel exactly.
            const Real offset = Real(intercept) + Real(-widened(y[i]));
#pragma unroll
            for (int s = 0; s < SHARERS; ++s) shares[i][s] = lane() == s ? offset : Real(0);
        }
#pragma unroll
        for (int c = 0; c < COLUMNS; ++c) {
#pragma unroll
            for (int u = 0; u < UNROLL; ++u) {
                Real& sum = shares[u / SHARERS][u % SHARERS];
                z[u][c] = Real(widened(x[u][c]));
                if constexpr (SHIFTED) z[u][c] = z[u][c] + Real(-shift[column_of(c)]);
                sum = sum + z[u][c] * Real(slope[column_of(c)]);
            }
        }
#pragma unroll
        for (int i = 0; i < OWN_ROWS; ++i) errors[i] = reduce_scatter(shares[i]);
        combine<LANE_STEP * SHARERS, LANES / SHARERS>(errors);

#pragma unroll
        for (int i = 0; i < OWN_ROWS; ++i) {
            const Real residual = i * SHARERS * SLOTS < count ? normalised(errors[i]) : Real(0);
            Real weighted[SHARERS] = {WEIGHTED ? residual * Real(widened(w[i])) : residual};
            tally.add(lane() < SHARERS ? w[i] : 0);
            squares[0] += high_part(weighted[0]) * high_part(residual);
            constant[0] = constant[0] + weighted[0];
            all_gather(weighted);
#pragma unroll
            for (int s = 0; s < SHARERS; ++s) {
#pragma unroll
                for (int c = 0; c < COLUMNS; ++c) products[c] = products[c] + z[i * SHARERS + s][c] * weighted[s];
            }
        }
    }

    double* out = partials + (Index(blockIdx.x) * gridDim.y + target) * (Tally::SIZE + 1 + 2 * (n + 1));
    double *high = out + Tally::SIZE + 1, *low = high + n + 1;
    tally.write<1, THREADS>(rows, out);
    combine<1, SHARERS>(squares);
    combine<1, SHARERS>(constant);
    sum_over_slots(squares);
    sum_over_slots(constant);
    sum_over_slots(products);
    if (threadIdx.x == 0) {
        out[Tally::SIZE] = squares[0];
        high[0] = high_part(constant[0]);
        low[0] = low_part(constant[0]);
    }
#pragma unroll
    for (int c = 0; c < COLUMNS; ++c)
        if (slot() == 0 && has_column(c, n)) {
            high[1 + column_of(c)] = high_part(products[c]);
            low[1 + column_of(c)] = low_part(products[c]);
        }
}
