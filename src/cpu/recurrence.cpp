// Rows of a batch are independent, so each task takes some through every step without waiting.
#include <cstring>

#include "cpu/product.h"
#include "graph/recurrent.h"

namespace kiln::cpu {
namespace {

struct Sizes {
  Cell cell;
  Index time;
  Index rows;
  Index units;
  // Steps that `saved` holds, as a ring.
  Index kept;

  Index sums() const { return gate_count(cell) * units; }
  Index saved() const { return saved_blocks * units; }
  // The sums that multiply the state itself; the GRU's others multiply r h.
  Index plain_sums() const { return cell == Cell::lstm ? sums() : 2 * units; }
  int tasks() const {
    return static_cast<int>(std::min<Index>(rows, product_tasks(time * rows, sums(), units, 1)));
  }
};

// One task's rows of an array [time, rows, width].
template <class T>
struct Series {
  Series(void* data, const Sizes& sizes, Range rows, Index width)
      : first(static_cast<T*>(data) + rows.begin * width), step(sizes.rows * width), width(width) {}
  Matrix<T> operator[](Index t) const { return {first + t * step, width, 1}; }
  T* first;
  Index step;
  Index width;
};

// Room for the recurrent weights, packed in one or two parts.
template <class T>
T* weight_storage(const Sizes& sizes) {
  return scratch<T>(Scratch::panels, (sizes.units + 16) * (sizes.sums() + 32));
}

template <class T>
void forward(const Routines<T>& routines, const Sizes& sizes, Pointers pointers, Range part) {
  const Index units = sizes.units;
  const Index rows = part.size();
  const Series<T> projected(pointers[0], sizes, part, sizes.sums());
  const Series<T> states(pointers[2], sizes, part, units);
  const Series<T> saved(pointers[3], sizes, part, sizes.saved());
  const Matrix<T> weights{static_cast<T*>(pointers[1]), sizes.sums(), 1};
  T* const storage = weight_storage<T>(sizes);
  const Panels<T> plain(routines, weights, units, sizes.plain_sums(), true, storage);
  std::optional<Panels<T>> reset;
  if (sizes.cell == Cell::gru) {
    reset.emplace(routines, weights.from(0, 2 * units), units, units, true,
                  storage + Panels<T>::storage_for(routines, units, 2 * units));
  }
  std::memset(states[0].data, 0, rows * units * sizeof(T));
  Matrix<T> previous = states[0];
  for (Index t = 0; t < sizes.time; ++t) {
    const Matrix<T> now = saved[t % sizes.kept];
    plain.multiply_rows(states[t], rows, projected[t], now);
    const CellStep<T> step{rows,     units,   now.data, previous.data, previous.row_stride,
                           states[t + 1].data, now.data, now.data};
    if (reset) {
      routines.gru_gates(step);
      reset->multiply_rows(now.from(0, 4 * units), rows, projected[t].from(0, 2 * units),
                           now.from(0, 2 * units));
      routines.gru_state(step);
      previous = states[t + 1];
    } else {
      routines.lstm(step);
      previous = now.from(0, 4 * units);
    }
  }
}

template <class T>
void backward(const Routines<T>& routines, const Sizes& sizes, Pointers pointers, Range part) {
  const Index units = sizes.units;
  const Index rows = part.size();
  const Series<T> outside(pointers[0], sizes, part, units);
  const Series<T> saved(pointers[2], sizes, part, sizes.saved());
  const Series<T> sums(pointers[3], sizes, part, sizes.sums());
  const Matrix<T> transposed{static_cast<T*>(pointers[1]), 1, sizes.sums()};
  T* const storage = weight_storage<T>(sizes);
  const Panels<T> plain(routines, transposed, sizes.plain_sums(), units, true, storage);
  std::optional<Panels<T>> reset;
  if (sizes.cell == Cell::gru) {
    reset.emplace(routines, transposed.from(2 * units, 0), units, units, true,
                  storage + Panels<T>::storage_for(routines, 2 * units, units));
  }
  const Index block = round_up(rows * units, routines.lanes);
  const Matrix<T> state{scratch<T>(Scratch::states, 3 * block), units, 1};
  const Matrix<T> carried{state.data + block, units, 1};
  const Matrix<T> zeros{carried.data + block, units, 1};
  std::memcpy(state.data, outside[sizes.time].data, rows * units * sizeof(T));
  std::memset(carried.data, 0, 2 * block * sizeof(T));
  for (Index t = sizes.time - 1; t >= 0; --t) {
    const Matrix<T> previous = reset ? outside[t] : (t == 0 ? zeros : saved[t - 1].from(0, 4 * units));
    const CellStep<T> step{rows,       units,        saved[t].data, previous.data, previous.row_stride,
                           state.data, carried.data, sums[t].data};
    if (reset) {
      routines.gru_state_grad(step);
      reset->multiply_rows(sums[t].from(0, 2 * units), rows, {}, carried);
      routines.gru_gates_grad(step);
    } else {
      routines.lstm_grad(step);
    }
    if (t > 0) plain.multiply_rows(sums[t], rows, reset ? state : outside[t], state);
  }
}

template <class T, class Pass>
Run recurrent_kernel(const Routines<T>& routines, const Node& node, const Shape& states,
                     const Shape& saved, Pass pass) {
  const Sizes sizes{static_cast<Cell>(node.ints[0]), states[0] - 1, states[1], states[2], saved[0]};
  return [=, &routines](Pointers pointers) {
    const int tasks = sizes.tasks();
    parallel(tasks, [&](int task) { pass(routines, sizes, pointers, share(sizes.rows, task, tasks)); });
  };
}

}  // namespace

template <class T>
Run prepare_recurrence(const KernelSpec& spec, const Routines<T>& routines) {
  return recurrent_kernel(routines, spec.node, spec.outputs[0].layout.shape,
                          spec.outputs[1].layout.shape, forward<T>);
}

template <class T>
Run prepare_recurrence_grad(const KernelSpec& spec, const Routines<T>& routines) {
  return recurrent_kernel(routines, spec.node, spec.inputs[0].layout.shape,
                          spec.inputs[2].layout.shape, backward<T>);
}

KILN_INSTANTIATE(recurrence)
KILN_INSTANTIATE(recurrence_grad)

}  // namespace kiln::cpu
