// Adds a summary of `other` to each of some summaries of `table`. The two may be the same array.
#include "summaries.cuh"

// `plan` holds the slots in `table`, then those in `other`.
extern "C" __global__ void __launch_bounds__(THREADS) summaries_merge(
    const Index* plan, Index count, Index width, double* table, Index table_count, double* other,
    Index other_count, double* work) {
    const Index own = thread_number();
    if (own >= count) return;
    const Pairs A{table + plan[own], table_count, entries(width)};
    const Pairs B{other + plan[count + own], other_count, A.count};
    merge_into<false>(A, B, width, Pairs{work + own, count, int(width)});
    A.tally(0) += B.tally(0);
    A.tally(1) += B.tally(1);
}
