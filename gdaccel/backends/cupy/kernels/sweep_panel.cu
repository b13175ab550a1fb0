// The rows of a run of updates, in their order: [constant, (x - shift) gain, y, step, rate], where a row's step is
// rate * weight_scale * w / |B|. `parameters` is [shift (n), gain (n)]; `rates` starts at the first row's batch.
#include "order.cuh"
#include "panel.cuh"

struct Ordered {
    const Rows& rows;
    const Order& order;
    const Matrix<double>& rates;
    const double* parameters;
    Index start;
    unsigned count, batch;
    double constant, weight_scale;

    __device__ Index source(Index i) const { return order.row(start + i); }
    __device__ double scale(Index) const { return 1; }
    __device__ double feature(Feature x, int j) const { return (widened(x) - parameters[j]) * parameters[rows.n + j]; }

    __device__ double extra(unsigned i, Index source, int j) const {
        if (j < rows.k) return rows.Y(source, j);
        const double rate = rates(i / batch, 0);
        const int size = smaller(batch, count - i / batch * batch);
        return j > rows.k ? rate : rate * weight_scale * rows.weight(source) / size;
    }
};

extern "C" __global__ void __launch_bounds__(THREADS)
sweep_panel(Rows rows, Order order, Matrix<double> rates, const double* parameters, Index start, Index count,
            Index batch, double constant, double weight_scale, double* panel) {
    const Ordered recipe{
        rows, order, rates, parameters, start, unsigned(count), unsigned(batch), constant, weight_scale};
    fill_panel<true>(rows, recipe, count, rows.n + rows.k + 3, panel);
}
