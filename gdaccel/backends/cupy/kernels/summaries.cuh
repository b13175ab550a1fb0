// The summaries of core/batched.py, each worked on by one thread. A table has a column for each, so
// neighbouring threads read neighbouring values. backends/batched/ defines the arithmetic.
#include "doubled.cuh"

__device__ inline Doubled operator-(Doubled a) { return {-a.high, -a.low}; }

// Unlike operator+, it keeps the low part small, as a product needs it.
__device__ inline Doubled sum(Doubled a, Doubled b) {
    const Doubled total = a + b;
    const double high = total.high + total.low;
    return {high, total.low - (high - total.high)};
}

__device__ inline Doubled reciprocal(Doubled a) {
    const double guess = 1 / a.high;
    return {guess, -(fma(a.high, guess, -1.0) + a.low * guess) * guess};
}

// `count` high parts, then as many low parts, down one column of an array.
struct Pairs {
    double* column;
    Index stride;
    int count;

    __device__ double& at(int place) const { return column[place * stride]; }
    __device__ Doubled operator[](int place) const { return {at(place), at(count + place)}; }
    __device__ void set(int place, Doubled value) const {
        at(place) = value.high;
        at(count + place) = value.low;
    }
    // A summary's tally follows its entries.
    __device__ double& tally(int which) const { return at(2 * count + which); }
};

__device__ inline int entries(int width) { return width * (width + 1) / 2; }
__device__ inline Index thread_number() { return Index(blockIdx.x) * THREADS + threadIdx.x; }

__device__ inline void copy_summary(Pairs from, Pairs to) {
    for (int place = 0; place < 2 * from.count + 2; ++place) to.at(place) = from.at(place);
}

// Adds `other` to A. A single row has no products. `gaps` has room for `width` pairs.
template <bool IS_ROW, class Other>
__device__ inline void merge_into(Pairs A, const Other& other, int width, Pairs gaps) {
    const Doubled first = A[0], second = other[0], weight = sum(first, second);
    const bool second_heavier = second.high > first.high;
    const Doubled share = (second_heavier ? first : second) * reciprocal(weight.high > 0 ? weight : Doubled(1));
    const Doubled spread = share * (second_heavier ? second : first), step = second_heavier ? -share : share;
    A.set(0, weight);
    for (int j = 1; j < width; ++j) {
        const Doubled own = A[j], added = other[j], gap = sum(added, -own);
        gaps.set(j, gap);
        A.set(j, sum(second_heavier ? added : own, gap * step));
    }
    for (int i = 1, entry = width; i < width; ++i) {
        const Doubled scaled = gaps[i] * spread;
        for (int j = i; j < width; ++j, ++entry) {
            Doubled between = scaled * gaps[j];
            if constexpr (!IS_ROW) between = between + other[entry];
            A.set(entry, sum(A[entry], between));
        }
    }
}
