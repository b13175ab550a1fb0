// What every kernel shares. Names in capitals that no file defines, and the types Feature, Target, Weight and
// Real, are set for each variant by the launch code.

using Index = long long;  // a Python int arrives as this

template <class T>
struct Matrix {
    const T* data;
    Index row_stride, column_stride;

    __device__ T operator()(Index row, Index column) const {
        return __ldg(data + row * row_stride + column * column_stride);
    }
};

__device__ constexpr int larger(int a, int b) { return a > b ? a : b; }
__device__ constexpr int smaller(int a, int b) { return a < b ? a : b; }
__device__ constexpr int parts_of(int total, int size) { return (total + size - 1) / size; }

__device__ inline double widened(double value) { return value; }

// Where float64 is scarce, a conversion takes as long as a float64 product, and integer operations do it sooner.
__device__ __forceinline__ double widened(float value) {
    if constexpr (!SLOW_FLOAT64) return value;
    const int bits = __float_as_int(value);
    const float size = fabsf(value);
    const int bias = size <= 0x1.fffffep127f ? (1023 - 127) << 20 : (2047 - 255) << 20;  // or infinite, or NaN
    return size < 0x1p-126f ? 0 : __hiloint2double((bits >> 3 & 0x8fffffff) + bias, unsigned(bits) << 29);
}

// How many of `most` rows from `first` come before `stop`. Comparing with this saves 64-bit work for every value.
__device__ inline int rows_left(Index first, Index stop, int most) {
    return stop <= first ? 0 : stop - first < most ? stop - first : most;
}

// Every STEP-th value of a column from `row` on, with zeros from `count` rows further down.
template <int STEP, class T, int N>
__device__ __forceinline__ void load_column(T (&values)[N], const Matrix<T>& matrix, Index row, Index column,
                                            int count) {
    const T* next = matrix.data + row * matrix.row_stride + column * matrix.column_stride;
#pragma unroll
    for (int i = 0; i < N; ++i, next += STEP * matrix.row_stride) values[i] = i * STEP < count ? __ldg(next) : T(0);
}

__device__ inline double from_partner(double value, int distance) {
    return __shfl_xor_sync(0xffffffffu, value, distance);
}

struct Add {
    template <class T>
    __device__ T operator()(T a, T b) const { return a + b; }
};

// Combines `values` over COUNT threads that lie STEP apart, both powers of two, in a fixed order. Each of those
// threads gets the result. The whole block must call it.
template <int STEP, int COUNT, class T, int N, class Operation = Add>
__device__ __forceinline__ void combine(T (&values)[N], Operation operation = Operation()) {
    constexpr int END = STEP * COUNT, WARP_STEP = larger(STEP, 32);
#pragma unroll
    for (int distance = STEP; distance < smaller(END, 32); distance *= 2) {
#pragma unroll
        for (int i = 0; i < N; ++i) values[i] = operation(values[i], from_partner(values[i], distance));
    }
    if constexpr (END > WARP_STEP) {
        constexpr int AT_ONCE = smaller(N, larger(1, 4096 / (THREADS * sizeof(T))));
        __shared__ T posted[AT_ONCE][THREADS];
        const int leader = threadIdx.x & ~(END - WARP_STEP);
#pragma unroll
        for (int first = 0; first < N; first += AT_ONCE) {
#pragma unroll
            for (int i = 0; i < AT_ONCE; ++i)
                if (first + i < N) posted[i][threadIdx.x] = values[first + i];
            __syncthreads();
#pragma unroll
            for (int i = 0; i < AT_ONCE; ++i)
                if (first + i < N) {
                    T total = posted[i][leader];
                    for (int t = WARP_STEP; t < END; t += WARP_STEP) total = operation(total, posted[i][leader + t]);
                    values[first + i] = total;
                }
            __syncthreads();
        }
    }
}
