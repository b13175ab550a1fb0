// Runs a CUDA kernel on the host: a fiber for each thread, one block at a time.
//
// Kernels are compiled with -fsanitize=thread,bounds but linked against this file, not the sanitizers' libraries.
// So every load and store comes here, to be checked for its bounds and, in shared memory, for a missing barrier.

#undef _FORTIFY_SOURCE  // its longjmp refuses to change stacks
#include <setjmp.h>
#include <stdint.h>
#include <string.h>
#include <ucontext.h>

struct Dim3 {
    unsigned x, y, z;
};
struct Range {
    uintptr_t begin, end;

    bool holds(uintptr_t address, size_t size) const { return address >= begin && address + size <= end; }
};

namespace {

constexpr int MOST_THREADS = 1024, WARP = 32, STACK_BYTES = 64 << 10, SHARED_BYTES = 48 << 10, SEVERAL = -1;
constexpr int FINISHED = -1, SHUFFLING = -2;  // otherwise a waiting fiber's state is its barrier's line

struct Fiber {
    jmp_buf resume;
    bool started;
    int state, shuffles;
    double posted[2][3];  // a slower lane may still read the last turn's
    alignas(64) char stack[STACK_BYTES];
} fibers[MOST_THREADS];

// An epoch is the time between two barriers.
struct Word {
    uint64_t written, read;
    int writer, reader;
} words[SHARED_BYTES / 4];

jmp_buf scheduler;
void (*entry)(void**);
void** arguments;
const Range* allocations;
int allocation_count, current;
Range shared;
Dim3 block, grid;
uint64_t epoch, flagged[2];  // the last even and odd epochs that ended with a flag raised
const char* fault;

void pause(int state) {
    fibers[current].state = state;
    if (!_setjmp(fibers[current].resume)) _longjmp(scheduler, 1);
}

void fail(const char* message) {
    fault = message;
    _longjmp(scheduler, 1);
}

void live() {
    for (;;) {
        entry(arguments);
        pause(FINISHED);
    }
}

__attribute__((noinline)) void resume(int thread) {
    Fiber& fiber = fibers[current = thread];
    if (_setjmp(scheduler)) return;
    if (fiber.started) _longjmp(fiber.resume, 1);
    fiber.started = true;
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = {fiber.stack, 0, STACK_BYTES};
    makecontext(&context, live, 0);
    setcontext(&context);
}

// Runs a warp to its next barrier, or its end.
void run_warp(int first) {
    do {
        for (int t = first; t < first + WARP && !fault; ++t) resume(t);
        for (int t = first; t < first + WARP && !fault; ++t)
            if (fibers[t].state != fibers[first].state) fault = "a warp's threads part ways at a shuffle or barrier";
    } while (!fault && fibers[first].state == SHUFFLING);
}

void run_block(int threads) {
    memset(reinterpret_cast<void*>(shared.begin), 0xFF, shared.end - shared.begin);  // NaN, if read unwritten
    for (int t = 0; t < threads; ++t) fibers[t].shuffles = 0;
    do {
        ++epoch;
        for (int first = 0; first < threads && !fault; first += WARP) {
            run_warp(first);
            if (!fault && fibers[first].state != fibers[0].state) fault = "a block's warps part ways at a barrier";
        }
    } while (!fault && fibers[0].state != FINISHED);
}

void check_shared(Word& word, bool writing) {
    const bool read = word.read == epoch;
    if ((word.written == epoch && word.writer != current) || (writing && read && word.reader != current))
        fail("race in shared memory: a barrier is missing");
    if (writing) {
        word.written = epoch;
        word.writer = current;
    } else {
        word.reader = read && word.reader != current ? SEVERAL : current;
        word.read = epoch;
    }
}

inline void check(void* pointer, size_t size, bool writing) {
    const uintptr_t address = uintptr_t(pointer);
    if (address - uintptr_t(fibers[current].stack) < STACK_BYTES) return;
    if (shared.holds(address, size)) {
        for (size_t i = 0; i < size; i += 4) check_shared(words[(address + i - shared.begin) / 4], writing);
        return;
    }
    if (size <= 8 && address % size) fail("misaligned access");
    for (int i = 0; i < allocation_count; ++i)
        if (allocations[i].holds(address, size)) return;
    fail(writing ? "write out of bounds" : "read out of bounds");
}

}  // namespace

extern "C" {

// Returns what went wrong, or null.
const char* launch(void (*kernel)(void**), void** values, const unsigned* blocks, int threads, char* shared_begin,
                   char* shared_end, const Range* ranges, int range_count) {
    if (shared_end - shared_begin > SHARED_BYTES) return "more than 48 KB of static shared memory";
    entry = kernel, arguments = values, allocations = ranges, allocation_count = range_count, fault = nullptr;
    shared = {uintptr_t(shared_begin), uintptr_t(shared_end)};
    grid = {blocks[0], blocks[1], blocks[2]};
    for (block.z = 0; block.z < grid.z; ++block.z)
        for (block.y = 0; block.y < grid.y; ++block.y)
            for (block.x = 0; block.x < grid.x && !fault; ++block.x) run_block(threads);
    if (fault)
        for (Fiber& fiber : fibers) fiber.started = false;
    return fault;
}

Dim3 thread_index() { return {unsigned(current), 0, 0}; }
Dim3 block_index() { return block; }
Dim3 grid_size() { return grid; }

bool barrier(int line, bool flag) {
    const uint64_t ending = epoch;
    if (flag) flagged[ending & 1] = ending;
    pause(line);
    return flagged[ending & 1] == ending;
}

// Any number of threads may do this to a word between two barriers, if none reads or writes it plainly.
void atomic_max(int* address, int value) {
    if (shared.holds(uintptr_t(address), sizeof value)) {
        Word& word = words[(uintptr_t(address) - shared.begin) / 4];
        if ((word.written == epoch && word.writer != SEVERAL) || (word.read == epoch && word.reader != current))
            fail("race in shared memory: a barrier is missing");
        word.written = epoch, word.writer = SEVERAL;
    } else check(address, sizeof value, true);
    if (value > *address) *address = value;
}

double exchange(unsigned mask, double value, int distance) {
    if (mask != 0xFFFFFFFF || distance >= WARP) fail("a shuffle that the shim does not model");
    const int turn = fibers[current].shuffles++ & 1;
    fibers[current].posted[turn][0] = value;
    pause(SHUFFLING);
    return fibers[current ^ distance].posted[turn][0];
}

// mma.m16n8k4 in float64, with the fragment layouts of NVIDIA's PTX manual.
void warp_product(double* sums, double upper, double lower, double right) {
    const int turn = fibers[current].shuffles++ & 1, lane = current % WARP;
    double* own = fibers[current].posted[turn];
    own[0] = upper, own[1] = lower, own[2] = right;
    pause(SHUFFLING);
    const Fiber* warp = fibers + (current - lane);
    const auto A = [=](int row, int k) { return warp[row % 8 * 4 + k].posted[turn][row / 8]; };
    const auto B = [=](int k, int column) { return warp[column * 4 + k].posted[turn][2]; };
    for (int i = 0; i < 4; ++i)
        for (int k = 0; k < 4; ++k) sums[i] += A(lane / 4 + i / 2 * 8, k) * B(k, lane % 4 * 2 + i % 2);
}

#define HOOKS(size)                                                       \
    void __tsan_read##size(void* address) { check(address, size, false); } \
    void __tsan_write##size(void* address) { check(address, size, true); }
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
void __tsan_read_range(void* address, size_t size) { check(address, size, false); }
void __tsan_write_range(void* address, size_t size) { check(address, size, true); }
void __tsan_init() {}
void __ubsan_handle_out_of_bounds(void*, void*) { fail("array index out of bounds"); }
}
