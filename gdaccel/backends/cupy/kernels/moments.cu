// Each block writes [tally, the largest w |[1, x]|^2, shifted column sums (n), shifted squares (n)] of X alone.
#include "rows.cuh"
#include "tile.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
moments(Rows rows, const double* shifts, double* partials) {
    __shared__ double shift[TILE_COLUMNS];
    const int n = rows.n;
    share(shift, shifts, n);
    __syncthreads();

    Tally tally;
    double sums[COLUMNS] = {}, squares[COLUMNS] = {}, longest[1] = {};
    FOR_EACH_TILE(first, 0, rows.m) {
        Feature x[UNROLL][COLUMNS];
        Weight w[UNROLL];
        rows.load_weights<SLOTS>(w, first + slot(), own_rows(first, rows.m));
        load_tile(x, rows.X, first, rows.m, n);

        double lengths[UNROLL] = {};
#pragma unroll
        for (int u = 0; u < UNROLL; ++u) {
            tally.add(w[u]);
#pragma unroll
            for (int c = 0; c < COLUMNS; ++c) {
                const double raw = widened(x[u][c]), shifted = raw - shift[column_of(c)];
                const double weighted = widened(w[u]) * shifted;
                lengths[u] += raw * raw;
                sums[c] += weighted;
                squares[c] += weighted * shifted;
            }
        }
        sum_over_lanes(lengths);
#pragma unroll
        for (int u = 0; u < UNROLL; ++u) longest[0] = fmax(longest[0], widened(w[u]) * (1 + lengths[u]));
    }

    double* out = partials + Index(blockIdx.x) * (Tally::SIZE + 1 + 2 * n);
    tally.write<SLOT_STEP, SLOTS>(rows, out);
    combine<SLOT_STEP, SLOTS>(longest, [](double a, double b) { return fmax(a, b); });
    sum_over_slots(sums);
    sum_over_slots(squares);
    if (threadIdx.x == 0) out[Tally::SIZE] = longest[0];
#pragma unroll
    for (int c = 0; c < COLUMNS; ++c)
        if (slot() == 0 && has_column(c, n)) {
            out[Tally::SIZE + 1 + column_of(c)] = sums[c];
            out[Tally::SIZE + 1 + n + column_of(c)] = squares[c];
        }
}
