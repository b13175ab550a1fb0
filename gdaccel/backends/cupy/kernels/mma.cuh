// D (16 x 8) += A (16 x 4) B (4 x 8) on the float64 tensor cores, by a whole warp. With g = lane / 4 and
// t = lane % 4, a lane holds A[g][t], A[g + 8][t], B[t][g], and D[g + 8 (i / 2)][2 t + i % 2] for i < 4.
// Inline PTX needs no header. Only NVRTC sees this definition; a host build must bring its own.
#ifdef __CUDA_ARCH__
__device__ __forceinline__ void multiply_fragments(double (&d)[4], double upper, double lower, double b) {
#if __CUDA_ARCH__ >= 900
    asm volatile("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
                 : "+d"(d[0]), "+d"(d[1]), "+d"(d[2]), "+d"(d[3])
                 : "d"(upper), "d"(lower), "d"(b));
#else
#pragma unroll
    for (int half = 0; half < 2; ++half)
        asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
                     : "+d"(d[2 * half]), "+d"(d[2 * half + 1])
                     : "d"(half ? lower : upper), "d"(b));
#endif
}
#endif
