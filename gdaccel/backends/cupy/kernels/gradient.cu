// One target's residuals and gradient from one read of X. Real is double or Doubled; blockIdx.y is the target.
// `parameters` is [shift (n), each target's theta (n + 1)]. Unless SHIFTED, the shift is zero.
// Each block writes, for its target, [tally, squares, products (n + 1), their low parts (n + 1)].
#include "doubled.cuh"
#include "rows.cuh"
#include "tile.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
gradient(Rows rows, const double* parameters, double* partials) {
    __shared__ double shift[TILE_COLUMNS], slope[TILE_COLUMNS];
    const int n = rows.n, target = blockIdx.y;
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
        Target y[UNROLL];
        Weight w[UNROLL];
        const int count = own_rows(first, rows.m);
        load_column<SLOTS>(y, rows.Y, first + slot(), target, count);
        rows.load_weights<SLOTS>(w, first + slot(), count);
        load_tile(x, rows.X, first, rows.m, n);

        Real z[UNROLL][COLUMNS], errors[UNROLL];
#pragma unroll
        for (int u = 0; u < UNROLL; ++u) {
            // The intercept meets y first: when both are large, they cancel exactly.
            const Real offset = Real(intercept) + Real(-widened(y[u]));
            errors[u] = lane() == 0 ? offset : Real(0);
        }
#pragma unroll
        for (int c = 0; c < COLUMNS; ++c) {
#pragma unroll
            for (int u = 0; u < UNROLL; ++u) {
                z[u][c] = Real(widened(x[u][c]));
                if constexpr (SHIFTED) z[u][c] = z[u][c] + Real(-shift[column_of(c)]);
                errors[u] = errors[u] + z[u][c] * Real(slope[column_of(c)]);
            }
        }
        sum_over_lanes(errors);

#pragma unroll
        for (int u = 0; u < UNROLL; ++u) {
            const Real residual = u * SLOTS < count ? normalised(errors[u]) : Real(0);
            const Real weighted = WEIGHTED ? residual * Real(widened(w[u])) : residual;
            tally.add(w[u]);
            squares[0] += high_part(weighted) * high_part(residual);
            constant[0] = constant[0] + weighted;
#pragma unroll
            for (int c = 0; c < COLUMNS; ++c) products[c] = products[c] + z[u][c] * weighted;
        }
    }

    double* out = partials + (Index(blockIdx.x) * gridDim.y + target) * (Tally::SIZE + 1 + 2 * (n + 1));
    double *high = out + Tally::SIZE + 1, *low = high + n + 1;
    tally.write<SLOT_STEP, SLOTS>(rows, out);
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
