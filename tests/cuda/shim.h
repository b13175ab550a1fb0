// Lets g++ compile the kernels' text for the fibers of runtime.cpp. It includes nothing, so variants build quickly.

struct Dim3 {
    unsigned x, y, z;
};

extern "C" {
__attribute__((const)) Dim3 thread_index();
__attribute__((const)) Dim3 block_index();
__attribute__((const)) Dim3 grid_size();
bool barrier(int line, bool flag);
double exchange(unsigned mask, double value, int distance);
void warp_product(double* sums, double upper, double lower, double right);
void atomic_max(int* address, int value);
}

#define threadIdx thread_index()
#define blockIdx block_index()
#define gridDim grid_size()
#define __syncthreads() barrier(__LINE__, false)
#define __syncthreads_or(flag) barrier(__LINE__, flag)
#define atomicMax atomic_max
#define multiply_fragments warp_product
#define __shfl_xor_sync exchange
#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static  // blocks run one at a time, and this is all that the library's .bss holds
#define fabsf __builtin_fabsf
#define fma __builtin_fma
#define fmax __builtin_fmax
#define sqrt __builtin_sqrt

template <class T>
T __ldg(const T* address) { return *address; }
inline double __dmul_rn(double a, double b) { return a * b; }
inline void atomicAdd(double* address, double value) { *address += value; }
inline int __float_as_int(float value) { return __builtin_bit_cast(int, value); }
inline int __double2hiint(double value) { return __builtin_bit_cast(long long, value) >> 32; }
inline int __double2loint(double value) { return __builtin_bit_cast(long long, value); }
inline double __hiloint2double(unsigned high, unsigned low) {
    return __builtin_bit_cast(double, 1ull * high << 32 | low);
}

// A parameter's kind, for checking a launch's arguments against: its size and a letter, as in NumPy.
template <class T>
struct Parameter {
    static constexpr int kind() {
        if constexpr (__is_class(T)) return 'V';
        else return T(0.5) != T(0) ? 'f' : 'i';
    }
    static constexpr int code = sizeof(T) << 16 | kind() << 8;
};
template <class T>
struct Parameter<T*> {
    static constexpr int code = Parameter<T>::code | '*';
};

template <class... T>
__attribute__((no_sanitize("thread"))) int describe_parameters(void (*)(T...), int* codes) {
    int count = 0;
    ((codes[count++] = Parameter<T>::code), ...);
    return count;
}

template <class... T>
__attribute__((no_sanitize("thread"))) void call(void (*kernel)(T...), void** arguments) {
    struct Ordered {  // braces, unlike a call's parentheses, evaluate from left to right
        __attribute__((no_sanitize("thread"))) Ordered(void (*kernel)(T...), T... values) { kernel(values...); }
    };
    Ordered{kernel, *static_cast<T*>(*arguments++)...};
}

extern "C" __attribute__((visibility("hidden"))) char __bss_start[], _end[];

#define EXPORT_KERNEL(kernel)                                                           \
    extern "C" void enter(void** arguments) { call(kernel, arguments); }                \
    extern "C" int parameters(int* codes) { return describe_parameters(kernel, codes); } \
    extern "C" int block_size() { return THREADS; }                                     \
    extern "C" char* shared_begin() { return __bss_start; }                             \
    extern "C" char* shared_end() { return _end; }
