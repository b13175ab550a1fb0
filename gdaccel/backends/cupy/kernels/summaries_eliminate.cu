// Gauss-Jordan elimination of each summary's features. A column of `out` holds the parts of `Eliminated`.
#include "summaries.cuh"

// `work` has a column for each summary, with room for a copy of it and then for `width` pairs.
extern "C" __global__ void __launch_bounds__(THREADS) summaries_eliminate(
    const Index* slots, Index count, Index columns, double* table, Index table_count, const double* floors,
    double l2, Index centred, double* work, double* results) {
    const Index own = thread_number();
    if (own >= count) return;
    const int width = columns, size = entries(width);
    const int means_at = size, squares_at = means_at + width - 1, kept_at = squares_at + width - 1;
    const int lows_at = kept_at + width - 2, tally_at = lows_at + width;
    const Pairs A{work + own, count, size}, saved{work + (2 * size + 2) * count + own, count, width};
    const Pairs out{results + own, count, 0};
    const auto place = [=](int i, int j) {
        const int row = smaller(i, j);
        return size - entries(width - row) + larger(i, j) - row;
    };

    copy_summary(Pairs{table + slots[own], table_count, size}, A);
    const Doubled weight = A[0];
    if (!centred) {
        for (int i = 1, entry = width; i < width; ++i)
            for (int j = i; j < width; ++j, ++entry) A.set(entry, sum(A[entry], weight * A[i] * A[j]));
        for (int j = 1; j < width; ++j) A.set(j, 0.0);
    }
    for (int j = 0; j < width; ++j) out.at(means_at + j) = A[j].high;
    for (int j = 1; j < width; ++j) out.at(lows_at + j) = A[j].low;
    for (int j = 1; j < width; ++j) out.at(squares_at + j) = A[place(j, j)].high;
    for (int j = 1; j < width - 1; ++j) A.set(place(j, j), sum(A[place(j, j)], weight * Doubled(l2)));
    A.set(0, -reciprocal(weight));
    const auto noise = [&](int j) {
        const double mean = out.at(means_at + j);
        return floors[j] * (weight.high * mean * mean) + floors[width + j] * out.at(squares_at + j);
    };

    for (int k = 1; k < width - 1; ++k) {
        for (int i = 0; i < width; ++i) saved.set(i, A[place(k, i)]);
        double limit = noise(k);
        for (int i = 1; i < k; ++i)
            if (out.at(kept_at + i) > 0) limit += noise(i) * saved.at(i) * saved.at(i);
        const bool keep = saved.at(k) > limit;
        out.at(kept_at + k) = keep;
        if (!keep) continue;
        const Doubled inverse = reciprocal(saved[k]);
        for (int i = 0; i < width; ++i) {
            if (i == k) continue;
            const Doubled ratio = saved[i] * inverse;
            for (int j = i, entry = place(i, i); j < width; ++j, ++entry)
                if (j != k) A.set(entry, sum(A[entry], -(ratio * saved[j])));
            A.set(place(k, i), ratio);
        }
        A.set(place(k, k), -inverse);
    }
    for (int entry = 0; entry < size; ++entry) out.at(entry) = A[entry].high + A[entry].low;
    for (int which = 0; which < 2; ++which) out.at(tally_at + which) = A.tally(which);
}
