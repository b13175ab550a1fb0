// Copies rows, in any order, into a dense panel whose columns are [constant, x - shift, extras].
#include "rows.cuh"

// A block fills PANEL_ROWS x PANEL_COLUMNS cells, by way of shared memory so that both sides are coalesced.
// The `recipe` says which row of the data becomes the panel's row i, its scale, and its other cells.
template <bool WRITE_BY_ROWS, class Out, class Recipe>
__device__ __forceinline__ void fill_panel(const Rows& rows, const Recipe& recipe, Index count, int width, Out* panel) {
    constexpr int CELLS = PANEL_ROWS * PANEL_COLUMNS / THREADS;
    __shared__ Index sources[PANEL_ROWS];
    __shared__ Out scales[PANEL_ROWS];
    __shared__ Out cells[PANEL_ROWS][PANEL_COLUMNS + 1];
    const Index first = Index(blockIdx.x) * PANEL_ROWS;
    const int height = rows_left(first, count, PANEL_ROWS), n = rows.n;
    const int left = blockIdx.y * PANEL_COLUMNS, right = smaller(left + PANEL_COLUMNS, width);

    // One thread for each row fills the cells that are not from X.
    if (const int r = threadIdx.x; r < height) {
        const Index source = sources[r] = recipe.source(first + r);
        const double scale = scales[r] = recipe.scale(source);
        if (left == 0) cells[r][0] = scale * recipe.constant;
        for (int j = larger(left, 1 + n); j < right; ++j)
            cells[r][j - left] = scale * recipe.extra(first + r, source, j - 1 - n);
    }
    __syncthreads();

    const auto row_at = [](bool by_rows, int i) -> int {
        return by_rows ? (threadIdx.x + i * THREADS) / PANEL_COLUMNS : threadIdx.x % PANEL_ROWS;
    };
    const auto column_at = [](bool by_rows, int i) -> int {
        return by_rows ? threadIdx.x % PANEL_COLUMNS : (threadIdx.x + i * THREADS) / PANEL_ROWS;
    };
    Feature x[CELLS];
#pragma unroll
    for (int i = 0; i < CELLS; ++i) {
        const int r = row_at(BY_ROWS, i), j = left + column_at(BY_ROWS, i) - 1;
        x[i] = r < height && j >= 0 && j < n ? rows.X(sources[r], j) : Feature(0);
    }
#pragma unroll
    for (int i = 0; i < CELLS; ++i) {
        const int r = row_at(BY_ROWS, i), c = column_at(BY_ROWS, i), j = left + c - 1;
        if (r < height && j >= 0 && j < n) cells[r][c] = scales[r] * Out(recipe.feature(x[i], j));
    }
    __syncthreads();

#pragma unroll
    for (int i = 0; i < CELLS; ++i) {
        const int r = row_at(WRITE_BY_ROWS, i), c = column_at(WRITE_BY_ROWS, i);
        if (r < height && left + c < right)
            panel[WRITE_BY_ROWS ? (first + r) * width + left + c : (left + c) * count + first + r] = cells[r][c];
    }
}
