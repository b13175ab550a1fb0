// The Gram matrix of sqrt(w) [1, x - shift, y - shift] in fixed point, for cards with little float64.
//
// Each value is rounded to a whole number of its column's step, 2^-26 of the column's range, and the products are
// summed exactly in 64-bit integers. The rounding is stochastic: up or down, with the odds that make it unbiased.
// So the errors of different rows are independent, and cancel even where the rows are equal.
//
// A block widens a column's range when a value overflows it. `widest` receives each column's largest exponent.
#include "squares.cuh"

constexpr int WIDTH = SETS * SIDE, BITS = 26, FRACTION_BITS = 51 - BITS;
constexpr int NOT_FINITE = 2047, LEAST_EXPONENT = 100;
static_assert(TILES_PER_FLUSH * parts_of(TILE_ROWS, GROUPS) < 1 << (63 - 2 * BITS), "a sum could overflow");

// A column with the biased exponent e has the range +-2^(e - 1024). Adding the anchor 1.5 * 2^(e - 1023) to a value
// within that range gives a double with the same exponent, whose mantissa is the value in fixed point.
__shared__ int exponents[WIDTH];
__shared__ double offsets[WIDTH];  // the anchor less the shift; if WEIGHTED, the shift
__shared__ double roots[WEIGHTED ? TILE_ROWS : 1];
__shared__ int cells[CELLS];

__device__ inline int exponent_of(double value) { return __double2hiint(value) >> 20 & NOT_FINITE; }
__device__ inline double anchor(int exponent) { return __hiloint2double(exponent << 20 | 1 << 19, 0); }
__device__ inline bool is_rounded(int column) { return WEIGHTED || column > 0; }
__device__ inline double shift_of(const double* shift, int column) { return column ? __ldg(shift + column - 1) : 0; }

__device__ inline double step_of(int column) {
    if (!is_rounded(column)) return 1;
    const int exponent = exponents[column];
    return exponent == NOT_FINITE ? anchor(exponent) : __hiloint2double((exponent - BITS - 1) << 20, 0);
}

// A linear congruential generator with a stream for each thread.
struct Dither {
    unsigned state, increment;

    __device__ static unsigned mixed(unsigned x) {
        x = (x ^ x >> 16) * 0x85ebca6bu;
        x = (x ^ x >> 13) * 0xc2b2ae35u;
        return x ^ x >> 16;
    }
    __device__ explicit Dither(Index seed)
        : state(mixed(mixed(seed + 1) + row_block() * THREADS + threadIdx.x)), increment(mixed(~state) | 1) {}
    __device__ unsigned next() { return (state = state * 2891336453u + increment) >> (32 - FRACTION_BITS); }
};

// visit(row, column, unshifted value), for the cells that this thread rounds.
template <class Visit>
__device__ __forceinline__ void each_cell(const Incoming& incoming, int n, Visit visit) {
    incoming.each_feature(n, [&](int r, int j, Feature x) { visit(r, 1 + j, widened(x)); });
    incoming.each_own_row([&](int r, int i) {
        if constexpr (WEIGHTED) visit(r, 0, 1.0);
#pragma unroll
        for (int j = 0; j < TARGETS; ++j) visit(r, 1 + n + j, widened(incoming.y[j][i]));
    });
}

// Returns whether a value overflowed its range.
__device__ __forceinline__ bool store(const Incoming& incoming, int n, int filled, Dither& dither) {
    unsigned outside = 0;
    each_cell(incoming, n, [&](int r, int column, double value) {
        const int exponent = exponents[column];
        const double offset = offsets[column];
        const double anchored = WEIGHTED ? fma(roots[r], value - offset, anchor(exponent)) : value + offset;
        const unsigned high = unsigned(__double2hiint(anchored)) - (exponent << 20);
        const unsigned long long mantissa = (unsigned long long)high << 32 | unsigned(__double2loint(anchored));
        cells[r * ROW_PITCH + column] = unsigned((mantissa + dither.next()) >> FRACTION_BITS) - (1u << BITS);
        if (r < filled) outside |= high;
    });
    return outside >> 20;
}

// Makes each range at least twice this tile's largest value.
__device__ __forceinline__ void widen_ranges(const Incoming& incoming, const double* shift, int n, int filled) {
    each_cell(incoming, n, [&](int r, int column, double value) {
        const double centred = value - shift_of(shift, opaque(column));
        const int needed = smaller(exponent_of(WEIGHTED ? roots[r] * centred : centred) + 3, NOT_FINITE);
        if (r < filled) atomicMax(&exponents[column], needed);
    });
    __syncthreads();
    if constexpr (!WEIGHTED)
        for (int j = threadIdx.x; j < 1 + n + TARGETS; j += THREADS)
            offsets[j] = anchor(exponents[j]) - shift_of(shift, j);
    __syncthreads();
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
gram_fixed(Rows rows, const double* shift, double* partials, Index seed, int* widest) {
    const int n = rows.n, width = 1 + n + TARGETS;
    double* out = partials + row_block() * (Tally::SIZE + width * width);
    for (int i = threadIdx.x; i < CELLS; i += THREADS) cells[i] = i % ROW_PITCH == 0;
    for (int j = threadIdx.x; j < width; j += THREADS) {
        // An anchor far smaller than the shift would be lost when the two are joined.
        exponents[j] = larger(LEAST_EXPONENT, WEIGHTED ? 0 : exponent_of(shift_of(shift, j)) - 50);
        offsets[j] = WEIGHTED ? shift_of(shift, j) : anchor(exponents[j]) - shift_of(shift, j);
    }
    __syncthreads();

    Tally tally;
    Square square;
    Dither dither(seed);
    Incoming incoming;
    Index first = row_block() * TILE_ROWS;
    incoming.load(rows, first);
    bool retrying = false;
    while (first < rows.m) {
        int tiles = 0;
        bool overflowed = false;
        for (; tiles < TILES_PER_FLUSH && first < rows.m; ++tiles, first += tile_step()) {
            const int filled = rows_left(first, rows.m, TILE_ROWS);
            if (WEIGHTED && !retrying) {
                incoming.each_own_row([&](int r, int i) {
                    tally.add(incoming.w[i]);
                    roots[r] = sqrt(widened(incoming.w[i]));
                });
                __syncthreads();
            }
            // No range holds a value that is not finite, so the second try stands. Its step is then NaN.
            overflowed = __syncthreads_or(store(incoming, n, filled, dither)) && !retrying;
            retrying = overflowed;
            if (overflowed) break;
            incoming.load(rows, first + tile_step());
            square.multiply(cells, filled, [](const int*, int a) { return a; });
            __syncthreads();
        }
        const auto scaled = [](double sum, int a, int b) { return sum * step_of(a) * step_of(b); };
        if (tiles) square.flush(out + Tally::SIZE, width, scaled);
        __syncthreads();
        if (overflowed) widen_ranges(incoming, shift, n, rows_left(first, rows.m, TILE_ROWS));
    }
    for (int j = threadIdx.x; j < width; j += THREADS)
        if (is_rounded(j)) atomicMax(widest + j, exponents[j]);
    if (part() == 0) tally.write<1, THREADS>(rows, out);
}
