// Adds a run of rows to each summary. With `steps`, the table is only read, and each step is left in `trace`.
#include "rows.cuh"
#include "summaries.cuh"

struct Row {
    const Rows& rows;
    Index number;
    int n;

    // [w, x, y]
    __device__ Doubled operator[](int j) const {
        if (j == 0) return widened(rows.weight(number));
        const double high = j <= n ? widened(rows.X(number, j - 1)) : widened(rows.Y(number, 0));
        return {high, rows.n > n ? widened(rows.X(number, n + j - 1)) : 0.0};
    }
};

// `plan` holds each run's slot, then each one's start, then each one's count.
extern "C" __global__ void __launch_bounds__(THREADS) summaries_extend(
    Rows rows, Index columns, const Index* plan, Index runs, const int* order, Index is_ordered, Index step,
    double* table, Index table_count, double* trace, Index steps, double* work) {
    const Index run = thread_number();
    if (run >= runs) return;
    const int width = columns;
    const Index start = plan[runs + run], count = plan[2 * runs + run];
    const Pairs gaps{work + run, runs, width};
    Pairs A{table + plan[run], table_count, entries(width)};
    for (Index t = 0; t < (steps ? steps : count); ++t) {
        if (steps) {
            const Pairs next{trace + t * runs + run, steps * runs, A.count};
            copy_summary(A, next);
            A = next;
        }
        if (t >= count) continue;
        const Index position = start + t * step;
        const Row row{rows, is_ordered ? order[position] : position, width - 2};
        merge_into<true>(A, row, width, gaps);
        A.tally(0) += row[0].high > 0;
        A.tally(1) += row[0].high < 0;
    }
}
