// The Gram matrix of [1, x - shift, y - shift] in Real (double or float) products, with a row of output for every
// PARTS blocks.
#include "floating.cuh"
#include "squares.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
gram_tiled(Rows rows, const double* shift, double* partials) {
    const int n = rows.n, width = 1 + n + TARGETS;
    double* out = partials + row_block() * (Tally::SIZE + width * width);
    share_centres(shift, n);

    Tally tally;
    Square square;
    Incoming incoming;
    Index first = row_block() * TILE_ROWS;
    incoming.load(rows, first);
    while (first < rows.m) {
        for (int tile = 0; tile < TILES_PER_FLUSH && first < rows.m; ++tile, first += tile_step()) {
            const int filled = rows_left(first, rows.m, TILE_ROWS);
            store(incoming, shift, n, filled, tally);
            __syncthreads();
            incoming.load(rows, first + tile_step());
            square.multiply(cells, filled, [](const Real* z, Real a) { return WEIGHTED ? a * z[WEIGHT_COLUMN] : a; });
            __syncthreads();
        }
        square.flush(out + Tally::SIZE, width, [](double sum, int, int) { return sum; });
    }
    if (part() == 0) tally.write<1, THREADS>(rows, out);
}
