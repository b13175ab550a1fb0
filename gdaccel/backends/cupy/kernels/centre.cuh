// A feature's shift, in the form that subtracts it soonest when the result is to be a Real.
#include "common.cuh"

template <bool IN_FLOAT32>
struct CentreOf {
    double shift;

    __device__ void set(double value) { shift = value; }
    __device__ Real subtract_from(Feature x) const { return widened(x) - shift; }
};

template <>
struct CentreOf<true> {
    float high, low;

    __device__ void set(double value) { high = value, low = value - high; }
    __device__ float subtract_from(float x) const { return (x - high) - low; }
};

using Centre = CentreOf<sizeof(Feature) == 4 && sizeof(Real) == 4>;
