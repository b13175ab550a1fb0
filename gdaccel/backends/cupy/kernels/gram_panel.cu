// The transpose of sqrt(w) [1, x - shift, y - shift], for cuBLAS to multiply by itself.
#include "centre.cuh"
#include "panel.cuh"

__shared__ Centre centres[PANEL_COLUMNS];

struct Weighed {
    static constexpr double constant = 1;
    const Rows& rows;
    const double* shift;

    __device__ Index source(Index i) const { return i; }
    __device__ double scale(Index source) const { return WEIGHTED ? sqrt(double(rows.weight(source))) : 1; }
    __device__ Real feature(Feature x, int j) const { return centres[(1 + j) % PANEL_COLUMNS].subtract_from(x); }
    __device__ double extra(Index, Index source, int j) const { return rows.Y(source, j) - shift[rows.n + j]; }
};

extern "C" __global__ void __launch_bounds__(THREADS) gram_panel(Rows rows, const double* shift, Real* panel) {
    const int j = blockIdx.y * PANEL_COLUMNS + threadIdx.x - 1;
    if (threadIdx.x < PANEL_COLUMNS && j >= 0 && j < rows.n) centres[threadIdx.x].set(shift[j]);
    fill_panel<false>(rows, Weighed{rows, shift}, rows.m, 1 + rows.n + rows.k, panel);
}
