// The Gram matrix of [1, x - shift, y - shift] when a thread can hold all of it, so LANES is 1.
// Each block writes [tally, the matrix's upper triangle, with half of its diagonal and zeros below].
#include "rows.cuh"
#include "tile.cuh"

constexpr int WIDTH = 1 + COLUMNS + TARGETS;

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
gram_narrow(Rows rows, const double* shift, double* partials) {
    Tally tally;
    double sums[WIDTH * (WIDTH + 1) / 2] = {};
    const auto at = [](int a, int b) { return a * WIDTH - a * (a + 1) / 2 + b; };
    FOR_EACH_TILE(first, 0, rows.m) {
        Feature x[UNROLL][COLUMNS];
        Target y[TARGETS][UNROLL];
        Weight w[UNROLL];
        const int count = own_rows(first, rows.m);
#pragma unroll
        for (int j = 0; j < TARGETS; ++j) load_column<SLOTS>(y[j], rows.Y, first + slot(), j, count);
        rows.load_weights<SLOTS>(w, first + slot(), count);
        load_tile(x, rows.X, first, rows.m, COLUMNS);

#pragma unroll
        for (int u = 0; u < UNROLL; ++u) {
            double z[WIDTH] = {1};
#pragma unroll
            for (int c = 0; c < COLUMNS; ++c) z[1 + c] = widened(x[u][c]) - shift[c];
#pragma unroll
            for (int j = 0; j < TARGETS; ++j) z[1 + COLUMNS + j] = widened(y[j][u]) - shift[COLUMNS + j];
            tally.add(w[u]);
#pragma unroll
            for (int a = 0; a < WIDTH; ++a) {
                const double weighted = WEIGHTED ? widened(w[u]) * z[a] : w[u] ? z[a] : 0;
#pragma unroll
                for (int b = a; b < WIDTH; ++b) sums[at(a, b)] += weighted * z[b];
            }
        }
    }

    double* out = partials + Index(blockIdx.x) * (Tally::SIZE + WIDTH * WIDTH);
    tally.write<1, THREADS>(rows, out);
    sum_over_slots(sums);
    if (threadIdx.x > 0) return;
#pragma unroll
    for (int a = 0; a < WIDTH; ++a) {
#pragma unroll
        for (int b = 0; b < WIDTH; ++b)
            out[Tally::SIZE + a * WIDTH + b] = b < a ? 0 : sums[at(a, b)] / (a == b ? 2 : 1);
    }
}
