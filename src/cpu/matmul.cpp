#include "cpu/product.h"

namespace kiln::cpu {
namespace {

// Where each matrix of a batch starts.
std::vector<Index> batch_offsets(const Layout& layout) {
  std::vector<Index> offsets{0};
  for (int axis = count(layout.shape) - 3; axis >= 0; --axis) {
    const std::vector<Index> inner = std::move(offsets);
    offsets = {};
    for (Index i = 0; i < layout.shape[axis]; ++i) {
      for (const Index offset : inner) offsets.push_back(offset + i * layout.strides[axis]);
    }
  }
  return offsets;
}

}  // namespace

template <class T>
Run prepare_matmul(const KernelSpec& spec, const Routines<T>& routines) {
  const Layout& a = spec.inputs[0].layout;
  const Layout& b = spec.inputs[1].layout;
  const int row_axis = count(a.shape) - 2;
  const ProductShape shape{
      a.shape[row_axis], b.shape.back(),  RowMap::linear(a.strides[row_axis]), {0},
      a.shape.back(),    a.strides.back()};
  const bool biased = spec.node.own_inputs == 3;
  return [=, &routines, epilogue = Epilogue(spec, routines), left = batch_offsets(a),
          right = batch_offsets(b)](Pointers pointers) {
    const auto run = [&](Range batches, int tasks) {
      for (Index batch = batches.begin; batch < batches.end; ++batch) {
        const Factors<T> factors{
            static_cast<T*>(pointers[0]) + left[batch],
            {static_cast<T*>(pointers[1]) + right[batch], b.strides[row_axis], b.strides.back()},
            {biased ? static_cast<T*>(pointers[2]) : nullptr, 0, 1}};
        multiply<T>(routines, shape, factors,
                    EpilogueSink(epilogue, pointers, batch * shape.m, shape.n), tasks);
      }
    };
    const Index batches = count(left);
    const int tasks = product_tasks(batches * shape.m, shape.n, shape.depth, epilogue.cost());
    if (batches < tasks) return run({0, batches}, static_cast<int>(ceil_div(tasks, batches)));
    parallel(tasks, [&](int task) { run(share(batches, task, tasks), 1); });
  };
}

KILN_INSTANTIATE(matmul)

}  // namespace kiln::cpu
