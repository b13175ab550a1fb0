// The caller's data, read where it lies.
#include "common.cuh"

struct Rows {
    Matrix<Feature> X;
    Matrix<Target> Y;
    Matrix<Weight> w;
    Index m, n, k;

    __device__ Weight weight(Index row) const { return WEIGHTED ? w(row, 0) : Weight(1); }

    // As `load_column`, with ones for weights that were not given.
    template <int STEP, int N>
    __device__ __forceinline__ void load_weights(Weight (&values)[N], Index row, int count) const {
        if constexpr (WEIGHTED) load_column<STEP>(values, w, row, 0, count);
        else {
#pragma unroll
            for (int i = 0; i < N; ++i) values[i] = i * STEP < count;
        }
    }
};

// The sum of the weights, and the counts of positive and of negative ones. It opens each block's output.
struct Tally {
    static constexpr int SIZE = 3;
    double total = 0;
    int positive = 0, negative = 0;

    __device__ void add(Weight w) {
        if (!WEIGHTED) return;
        total += widened(w);
        positive += w > 0;
        negative += w < 0;
    }

    // Sums over the threads that `combine` would.
    template <int STEP, int COUNT>
    __device__ void write(const Rows& rows, double* out) const {
        double sums[SIZE] = {total, double(positive), double(negative)};
        if constexpr (WEIGHTED) combine<STEP, COUNT>(sums);
        else if (blockIdx.x == 0) sums[0] = sums[1] = rows.m;
        if (threadIdx.x == 0)
            for (int i = 0; i < SIZE; ++i) out[i] = sums[i];
    }
};
