// Rows of a batch are independent, so while the recurrent weights fit in one core's cache, each
// task takes some rows through every step without waiting. Larger weights are shared out by unit,
// and the tasks meet after each step. Products with the input are done a few steps at a time, so
// that the gates' sums never leave the cache.
#include <cstring>

#include "core/system.h"
#include "cpu/product.h"
#include "graph/recurrent.h"

namespace kiln::cpu {
namespace {

struct Sizes {
  Cell cell;
  Index time;
  Index rows;
  Index units;
  Index features;
  // States that are output.
  Index kept;
  // Steps that `saved` holds, as a ring, and the width of its rows.
  Index ring;
  Index saved_width;

  Index sums() const { return gate_count(cell) * units; }
  Index state_column() const { return saved_state_block(cell) * units; }
  Index weight_count() const { return (units + features + 1) * sums(); }
};

struct Sharing {
  int by_rows = 1;
  int by_units = 1;
};

template <class T>
Sharing sharing_for(const Sizes& s) {
  static const Index cache = level2_cache_bytes();
  const int step_tasks = tasks_for((s.rows + 8) * s.sums() * s.units, Index{1} << 18);
  const bool spills = s.units * s.sums() * static_cast<Index>(sizeof(T)) > cache / 2;
  if (step_tasks > 1 && (spills || s.rows < 4)) {
    return {1, static_cast<int>(std::min<Index>(step_tasks, ceil_div(s.units, 16)))};
  }
  const int tasks = product_tasks(s.time * s.rows, s.sums(), s.units + s.features, 1);
  return {static_cast<int>(std::min<Index>(ceil_div(s.rows, 2), tasks)), 1};
}

// What the forward and backward passes over some rows have in common.
template <class T>
class Pass {
 protected:
  Pass(const Routines<T>& routines, const Sizes& sizes, Range rows, int tasks, void* weights,
       void* saved)
      : routines_(routines),
        s_(sizes),
        first_row_(rows.begin),
        rows_(rows.size()),
        tasks_(tasks),
        weights_{static_cast<T*>(weights), sizes.sums(), 1},
        saved_(static_cast<T*>(saved)),
        block_steps_(std::clamp<Index>((tasks > 1 ? 512 : 96) / rows_, 1, sizes.time)),
        // The odd line keeps rows out of each other's cache sets.
        sums_stride_(round_up(sizes.sums(), 32) + 16),
        sums_(scratch<T>(Scratch::chunk, block_steps_ * rows_ * sums_stride_)),
        panels_(Index{tasks} * 4) {}

  Matrix<T> saved(Index t) const {
    return {saved_ + (t % s_.ring * s_.rows + first_row_) * s_.saved_width, s_.saved_width, 1};
  }
  std::span<const T> saved_span(Index t) const {
    if (tasks_ > 1 || t < 0 || t >= s_.ring) return {};
    return {saved(t).data, static_cast<std::size_t>(rows_ * s_.saved_width)};
  }
  Matrix<T> sums(Index step_in_block) const {
    return {sums_ + step_in_block * rows_ * sums_stride_, sums_stride_, 1};
  }
  // This pass's rows of step `t` in an array [time, n, width].
  Matrix<T> series(T* data, Index t, Index width) const {
    return {data + (t * s_.rows + first_row_) * width, width, 1};
  }

  template <class Body>
  void each_share(const Body& body) const {
    parallel(tasks_, [&](int task) { body(task, share(s_.units, task, tasks_, 16)); });
  }

  // `parts` says how to cut the recurrent weights for some units: up to four operands with their
  // depths and widths, which are packed once for every step.
  struct Part {
    Matrix<T> operand;
    Index depth;
    Index columns;
  };
  template <class Parts>
  void pack(const Parts& parts) {
    const Index room = (share(s_.units, 0, tasks_, 16).size() + 32) * s_.sums();
    T* const storage = scratch<T>(Scratch::weights, tasks_ * round_up(room, 16));
    each_share([&](int task, Range units) {
      T* to = storage + task * round_up(room, 16);
      int index = 4 * task;
      for (const Part& part : parts(units)) {
        panels_[index++].emplace(routines_, part.operand, part.depth, part.columns, true, to);
        to += Panels<T>::storage_for(routines_, part.depth, part.columns);
      }
    });
  }
  const std::optional<Panels<T>>& packed(int task, Index part) const {
    return panels_[Index{task} * 4 + part];
  }

  CellStep<T> cell_step(Index t, Range units) const {
    const typename CellStep<T>::Rows now{saved(t).data + units.begin, s_.saved_width};
    return {rows_, units.size(), s_.units, now, {saved(t + 1).data + units.begin, s_.saved_width},
            now,   now,          now};
  }

  const Routines<T>& routines_;
  const Sizes& s_;
  Index first_row_;
  Index rows_;
  int tasks_;
  Matrix<T> weights_;
  T* saved_;
  Index block_steps_;
  Index sums_stride_;
  T* sums_;
  std::vector<std::optional<Panels<T>>> panels_;
};

template <class T>
class Forward : Pass<T> {
  using Base = Pass<T>;
  using Base::routines_, Base::s_, Base::rows_, Base::tasks_, Base::weights_, Base::saved,
      Base::sums;

 public:
  Forward(const Routines<T>& routines, const Sizes& sizes, Range rows, int tasks, Pointers pointers)
      : Base(routines, sizes, rows, tasks, pointers[1], pointers[3]), pointers_(pointers) {}

  void run(const Shape& strides) {
    this->pack([&](Range units) {
      std::vector<typename Base::Part> parts;
      for (Index gate = 0; gate < gate_count(s_.cell); gate += joined(gate)) {
        parts.push_back({weights_.from(0, gate * s_.units + units.begin), s_.units,
                         joined(gate) * units.size()});
      }
      return parts;
    });
    std::memset(saved(0).data, 0, rows_ * s_.saved_width * sizeof(T));
    T* const x = static_cast<T*>(pointers_[0]) + this->first_row_ * strides[1];
    ProductShape shape{0,   s_.sums(),   {{1, rows_}, {strides[0], 0, strides[1]}},
                       {0}, s_.features, strides[2]};
    const Matrix<T> bias{weights_.at(s_.units + s_.features, 0), 0, 1};
    for (Index first = 0; first < s_.time; first += this->block_steps_) {
      const Index steps = std::min(this->block_steps_, s_.time - first);
      shape.m = steps * rows_;
      multiply<T>(routines_, shape, {x + first * strides[0], weights_.from(s_.units, 0), bias},
                  {sums(0).data, sums(0).row_stride}, tasks_);
      for (Index t = first; t < first + steps; ++t) {
        if (s_.ring > s_.time) save_input({x + t * strides[0], strides[1], strides[2]}, saved(t));
        step(t, sums(t - first));
      }
    }
  }

 private:
  // Gates from this one on that make one product: neighbours that multiply h, if no task splits
  // them.
  Index joined(Index gate) const {
    return tasks_ > 1 || gate > 0 ? 1 : (s_.cell == Cell::lstm ? 4 : 2);
  }

  void save_input(const Matrix<T>& x, const Matrix<T>& into) const {
    const Matrix<T> tail = into.from(0, s_.state_column() + s_.units);
    copy_matrix(routines_, x, tail.data, tail.row_stride, rows_, s_.features);
    for (Index row = 0; row < rows_; ++row) *tail.at(row, s_.features) = 1;
  }

  void step(Index t, const Matrix<T>& projected) const {
    const bool lstm = s_.cell == Cell::lstm;
    const auto add_products = [&](int task, Range units, Range gates, Index from_column) {
      for (Index gate = gates.begin; gate < gates.end; gate += joined(gate)) {
        const Index column = gate * s_.units + units.begin;
        this->packed(task, tasks_ > 1 ? gate : gate / 2)
            ->multiply_rows(saved(t).from(0, from_column), rows_, projected.from(0, column),
                            saved(t).from(0, column), this->saved_span(gate == 0 ? t + 1 : -1));
      }
    };
    const auto emit = [&](Range units) {
      if (t < s_.time - s_.kept) return;
      const Matrix<T> to =
          this->series(static_cast<T*>(pointers_[2]), t - (s_.time - s_.kept), s_.units);
      copy_matrix(routines_, saved(t + 1).from(0, s_.state_column() + units.begin),
                  to.at(0, units.begin), s_.units, rows_, units.size());
    };
    this->each_share([&](int task, Range units) {
      add_products(task, units, {0, lstm ? 4 : 2}, s_.state_column());
      (lstm ? routines_.lstm : routines_.gru_gates)(this->cell_step(t, units));
      if (lstm) emit(units);
    });
    if (lstm) return;
    this->each_share([&](int task, Range units) {
      add_products(task, units, {2, 3}, 3 * s_.units);
      routines_.gru_state(this->cell_step(t, units));
      emit(units);
    });
  }

  Pointers pointers_;
};

template <class T>
class Backward : Pass<T> {
  using Base = Pass<T>;
  using Base::routines_, Base::s_, Base::rows_, Base::tasks_, Base::weights_, Base::saved,
      Base::sums;

 public:
  Backward(const Routines<T>& routines, const Sizes& sizes, Range rows, int tasks,
           Pointers pointers)
      : Base(routines, sizes, rows, tasks, pointers[1], pointers[2]),
        outside_(static_cast<T*>(pointers[0])),
        stride_(round_up(sizes.units, 16)),
        state_{scratch<T>(Scratch::states, 2 * rows_ * stride_), stride_, 1},
        carried_(state_.from(rows_, 0)) {}

  // `for_x` may be null.
  void run(T* for_weights, T* for_x) {
    const Matrix<T> transposed{weights_.data, 1, s_.sums()};
    const bool lstm = s_.cell == Cell::lstm;
    this->pack([&](Range units) {
      std::vector<typename Base::Part> parts{
          {transposed.from(0, units.begin), (lstm ? 4 : 2) * s_.units, units.size()}};
      if (!lstm)
        parts.push_back({transposed.from(2 * s_.units, units.begin), s_.units, units.size()});
      return parts;
    });
    std::memset(state_.data, 0, 2 * rows_ * stride_ * sizeof(T));
    for (Index end = s_.time; end > 0; end -= this->block_steps_) {
      const Range steps{std::max<Index>(0, end - this->block_steps_), end};
      for (Index t = end - 1; t >= steps.begin; --t) step(t, sums(t - steps.begin));
      add_weight_gradients(steps, {for_weights, s_.sums(), 1});
      if (for_x != nullptr) write_input_gradients(steps, transposed.from(0, s_.units), for_x);
    }
  }

 private:
  void step(Index t, const Matrix<T>& gate_sums) const {
    const bool lstm = s_.cell == Cell::lstm;
    const auto cell = [&](Range units) {
      CellStep<T> at = this->cell_step(t, units);
      at.state = {state_.data + units.begin, stride_};
      at.carried = {carried_.data + units.begin, stride_};
      at.sums = {gate_sums.data + units.begin, gate_sums.row_stride};
      return at;
    };
    this->each_share([&](int, Range units) {
      if (t >= s_.time - s_.kept) {
        const Matrix<T> g = this->series(outside_, t - (s_.time - s_.kept), s_.units);
        routines_.fold_add({g.at(0, units.begin), s_.units, 1},
                           {state_.at(0, units.begin), stride_, 1}, rows_, units.size());
      }
      (lstm ? routines_.lstm_grad : routines_.gru_state_grad)(cell(units));
    });
    if (!lstm) {
      this->each_share([&](int task, Range units) {
        this->packed(task, 1)->multiply_rows(gate_sums.from(0, 2 * s_.units), rows_, {},
                                             carried_.from(0, units.begin));
        routines_.gru_gates_grad(cell(units));
      });
    }
    if (t == 0) return;
    this->each_share([&](int task, Range units) {
      const Matrix<T> to = state_.from(0, units.begin);
      this->packed(task, 0)->multiply_rows(gate_sums, rows_, lstm ? Matrix<T>{} : to, to,
                                           this->saved_span(t - 1));
    });
  }

  void add_weight_gradients(Range steps, const Matrix<T>& totals) const {
    ProductShape shape{0, 0, RowMap::linear(1), {}, rows_, s_.saved_width};
    for (Index t = 0; t < steps.size(); ++t) shape.segments.push_back(t * s_.rows * s_.saved_width);
    const auto add = [&](Index saved_column, Range weight_rows, Range columns) {
      shape.m = weight_rows.size();
      shape.n = columns.size();
      const Matrix<T> to = totals.from(weight_rows.begin, columns.begin);
      const Factors<T> factors{saved(steps.begin).at(0, saved_column),
                               sums(0).from(0, columns.begin),
                               steps.end == s_.time ? Matrix<T>{} : to, tasks_ == 1};
      multiply<T>(routines_, shape, factors, {to.data, to.row_stride}, tasks_);
    };
    const Index units = s_.units;
    const Index all = units + s_.features + 1;
    add(s_.state_column(), {0, all}, {0, (s_.cell == Cell::lstm ? 4 : 2) * units});
    if (s_.cell == Cell::lstm) return;
    add(3 * units, {0, units}, {2 * units, 3 * units});
    add(s_.state_column() + units, {units, all}, {2 * units, 3 * units});
  }

  void write_input_gradients(Range steps, const Matrix<T>& transposed_kernel, T* for_x) const {
    const ProductShape shape{
        steps.size() * rows_, s_.features, RowMap::linear(sums(0).row_stride), {0}, s_.sums(), 1};
    T* const block = scratch<T>(Scratch::staged, shape.m * shape.n);
    multiply<T>(routines_, shape, {sums(0).data, transposed_kernel, {}}, {block, shape.n}, tasks_);
    for (Index t = 0; t < steps.size(); ++t) {
      std::copy_n(block + t * rows_ * shape.n, rows_ * shape.n,
                  this->series(for_x, steps.begin + t, shape.n).data);
    }
  }

  T* outside_;
  Index stride_;
  // The gradients of h, and of c or r h.
  Matrix<T> state_;
  Matrix<T> carried_;
};

Sizes sizes_of(const KernelSpec& spec, Index time, const Shape& states, const Shape& saved) {
  const Index features = spec.inputs[1].layout.shape[0] - states[2] - 1;
  return {static_cast<Cell>(spec.node.ints[0]),
          time,
          states[1],
          states[2],
          features,
          states[0],
          saved[0],
          saved[2]};
}

}  // namespace

template <class T>
Run prepare_recurrence(const KernelSpec& spec, const Routines<T>& routines) {
  const Layout x = spec.inputs[0].layout;
  const Sizes sizes =
      sizes_of(spec, x.shape[0], spec.outputs[0].layout.shape, spec.outputs[1].layout.shape);
  return [=, &routines](Pointers pointers) {
    const Sharing sharing = sharing_for<T>(sizes);
    parallel(sharing.by_rows, [&](int task) {
      Forward(routines, sizes, share(sizes.rows, task, sharing.by_rows), sharing.by_units, pointers)
          .run(x.strides);
    });
  };
}

template <class T>
Run prepare_recurrence_grad(const KernelSpec& spec, const Routines<T>& routines) {
  const Shape& saved = spec.inputs[2].layout.shape;
  const Sizes sizes = sizes_of(spec, saved[0] - 1, spec.inputs[0].layout.shape, saved);
  const Index size = sizes.weight_count();
  const bool for_x = spec.outputs[0].layout.shape[0] > size;
  return [=, &routines](Pointers pointers) {
    T* const result = static_cast<T*>(pointers[3]);
    const Sharing sharing = sharing_for<T>(sizes);
    const int others = sharing.by_rows - 1;
    const Index spacing = round_up(size, 16);
    T* const partials = others == 0 ? nullptr : scratch<T>(Scratch::partials, others * spacing);
    parallel(sharing.by_rows, [&](int task) {
      Backward(routines, sizes, share(sizes.rows, task, sharing.by_rows), sharing.by_units,
               pointers)
          .run(task == 0 ? result : partials + (task - 1) * spacing,
               for_x ? result + size : nullptr);
    });
    if (others > 0) routines.fold_add({partials, spacing, 1}, {result, 0, 1}, others, size);
  };
}

KILN_INSTANTIATE(recurrence)
KILN_INSTANTIATE(recurrence_grad)

}  // namespace kiln::cpu
