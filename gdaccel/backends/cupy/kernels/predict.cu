// X beta + b into `out` (m, k). blockIdx.y is the target; `thetas` is (k, n + 1).
#include "tile.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
predict(Matrix<Feature> X, Index m, Index n, const double* thetas, double* out) {
    __shared__ double slope[TILE_COLUMNS];
    const double* theta = thetas + blockIdx.y * (n + 1);
    const double intercept = theta[0];
    share(slope, theta + 1, n);
    __syncthreads();

    FOR_EACH_TILE(first, 0, m) {
        Feature x[UNROLL][COLUMNS];
        load_tile(x, X, first, m, n);
        double fitted[UNROLL] = {};
#pragma unroll
        for (int c = 0; c < COLUMNS; ++c) {
#pragma unroll
            for (int u = 0; u < UNROLL; ++u) fitted[u] += widened(x[u][c]) * slope[column_of(c)];
        }
        sum_over_lanes(fitted);
#pragma unroll
        for (int u = 0; u < UNROLL; ++u) {
            const Index row = first + row_of(u);
            if (lane() == 0 && row < m) out[row * gridDim.y + blockIdx.y] = fitted[u] + intercept;
        }
    }
}
