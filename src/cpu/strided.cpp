// Kernels that walk strided operands of any rank: maps, reductions, padding and concatenation.
#include <limits>

#include "cpu/evaluator.h"

namespace kiln::cpu {
namespace {

struct Axis {
  Index extent;
  std::array<Index, max_fused_operands + 1> strides;
};

// Drops axes of one element and joins those that every operand steps through as one. At least two
// remain, the last of which the operands from `first_output` on step through by 0 or 1.
std::vector<Axis> collapse(const Shape& shape, const std::vector<Shape>& strides,
                           int first_output) {
  std::vector<Axis> axes;
  for (int index = 0; index < count(shape); ++index) {
    if (shape[index] == 1) continue;
    Axis axis{shape[index], {}};
    bool joins = !axes.empty();
    for (int i = 0; i < count(strides); ++i) {
      axis.strides[i] = strides[i][index];
      joins = joins && axes.back().strides[i] == axis.strides[i] * axis.extent;
    }
    if (joins) {
      axis.extent *= axes.back().extent;
      axes.pop_back();
    }
    axes.push_back(axis);
  }
  if (axes.empty() || axes.back().strides[first_output] > 1) {
    axes.push_back({1, {}});
    axes.back().strides.fill(1);
  }
  if (axes.size() == 1) axes.insert(axes.begin(), {1, {}});
  return axes;
}

// An expression over every element of a shape.
template <class T>
class Walk {
 public:
  using Bases = std::array<T*, max_fused_operands + 1>;

  Walk(Evaluator<T> evaluator, const Shape& shape, const std::vector<Shape>& strides, int inputs)
      : evaluator_(std::move(evaluator)),
        axes_(collapse(shape, strides, inputs)),
        work_(element_count(shape) * evaluator_.cost()) {}

  Bases bases(Pointers pointers) const {
    Bases found{};
    for (int i = 0; i < evaluator_.operand_count(); ++i) found[i] = static_cast<T*>(pointers[i]);
    return found;
  }
  int tasks() const { return tasks_for(work_, 2 * element_grain); }

  // The outermost axis that shares out evenly, or else the longest.
  const Axis& shared_axis(int tasks) const {
    for (const Axis& axis : axes_) {
      if (axis.extent >= Index{8} * tasks) return axis;
    }
    return *std::ranges::max_element(axes_, {}, &Axis::extent);
  }

  void run_part(const Bases& bases, int task, int tasks) const {
    const Axis& shared = shared_axis(tasks);
    descend(bases, axes_.data(), &shared,
            share(shared.extent, task, tasks, &shared == &axes_.back() ? 16 : 1));
  }

  void run(const Bases& bases) const {
    if (work_ == 0) return;
    const int parts = tasks();
    parallel(parts, [&](int task) { run_part(bases, task, parts); });
  }

 private:
  void descend(const Bases& bases, const Axis* axis, const Axis* shared, Range part) const {
    const auto range = [&](const Axis* of) { return of == shared ? part : Range{0, of->extent}; };
    const int operands = evaluator_.operand_count();
    const Range outer = range(axis);
    if (axis + 1 == &axes_.back()) {
      const Range inner = range(axis + 1);
      Matrices<T> matrices;
      for (int i = 0; i < operands; ++i) {
        matrices[i] = Matrix<T>{bases[i], axis->strides[i], axis[1].strides[i]}.from(outer.begin,
                                                                                     inner.begin);
      }
      return evaluator_.run(matrices, outer.size(), inner.size());
    }
    for (Index index = outer.begin; index < outer.end; ++index) {
      Bases moved = bases;
      for (int i = 0; i < operands; ++i) moved[i] += index * axis->strides[i];
      descend(moved, axis + 1, shared, part);
    }
  }

  Evaluator<T> evaluator_;
  std::vector<Axis> axes_;
  Index work_;
};

std::vector<Shape> operand_strides(const KernelSpec& spec) {
  std::vector<Shape> strides;
  strides.reserve(spec.inputs.size() + spec.outputs.size());
  for (const Operand& input : spec.inputs) strides.push_back(input.layout.strides);
  for (const Operand& output : spec.outputs) strides.push_back(output.layout.strides);
  return strides;
}

template <class T>
Evaluator<T> body_evaluator(const KernelSpec& spec, const Routines<T>& routines,
                            typename Routines<T>::Fold fold = nullptr) {
  std::vector<int> overwrites;
  overwrites.reserve(spec.outputs.size());
  for (const Operand& output : spec.outputs) overwrites.push_back(output.overwrites);
  return {routines, *spec.node.body, spec.outputs[0].dtype, overwrites, fold};
}

// Fills boxes of the output, each from an input or with zeros.
template <class T>
class Assembly {
 public:
  Assembly(const KernelSpec& spec, const Routines<T>& routines)
      : copy_(routines, {1, {}, {{Fn::copy, {}}}, {1}}, spec.outputs[0].dtype, {-1}),
        strides_(spec.outputs[0].layout.strides),
        output_(count(spec.inputs)) {}

  void add(int input, const Shape& shape, const Shape& strides, Index offset) {
    boxes_.push_back({input, offset, {copy_, shape, {strides, strides_}, 1}});
  }
  void add_zeros(const Shape& shape, Index offset) {
    add(-1, shape, Shape(shape.size(), 0), offset);
  }

  void operator()(Pointers pointers) const {
    T zero = 0;
    for (const Box& box : boxes_) {
      box.walk.run({box.input < 0 ? &zero : static_cast<T*>(pointers[box.input]),
                    static_cast<T*>(pointers[output_]) + box.offset});
    }
  }

 private:
  struct Box {
    int input;
    Index offset;
    Walk<T> walk;
  };
  Evaluator<T> copy_;
  Shape strides_;
  int output_;
  std::vector<Box> boxes_;
};

}  // namespace

template <class T>
Run prepare_map(const KernelSpec& spec, const Routines<T>& routines) {
  const Walk<T> walk(body_evaluator(spec, routines), spec.outputs[0].layout.shape,
                     operand_strides(spec), count(spec.inputs));
  return [walk](Pointers pointers) { walk.run(walk.bases(pointers)); };
}

template <class T>
Run prepare_reduce(const KernelSpec& spec, const Routines<T>& routines) {
  const Fn fn = spec.node.fn;
  const auto fold =
      fn == Fn::add ? routines.fold_add : (fn == Fn::max ? routines.fold_max : routines.fold_min);
  constexpr T infinity = std::numeric_limits<T>::infinity();
  const T identity = fn == Fn::add ? 0 : (fn == Fn::max ? -infinity : infinity);
  const int output = count(spec.inputs);
  const Shape& kept = spec.outputs[0].layout.shape;
  std::vector<Shape> strides = operand_strides(spec);
  for (int axis = 0; axis < count(kept); ++axis) {
    if (kept[axis] == 1) strides[output][axis] = 0;
  }
  const Walk<T> walk(body_evaluator(spec, routines, fold), spec.node.ints, strides, output);
  const Index size = element_count(kept);
  return [=](Pointers pointers) {
    T* const result = static_cast<T*>(pointers[output]);
    std::fill_n(result, size, identity);
    const int tasks = walk.tasks();
    if (tasks == 1 || walk.shared_axis(tasks).strides[output] != 0) {
      return walk.run(walk.bases(pointers));
    }
    // Tasks share a reduced axis, so each has its own totals, which are combined in order.
    const Index spacing = round_up(size, cache_line);
    T* const partials = scratch<T>(Scratch::partials, tasks * spacing);
    parallel(tasks, [&](int task) {
      auto bases = walk.bases(pointers);
      bases[output] = partials + task * spacing;
      std::fill_n(bases[output], size, identity);
      walk.run_part(bases, task, tasks);
    });
    fold({partials, spacing, 1}, {result, 0, 1}, tasks, size);
  };
}

template <class T>
Run prepare_pad(const KernelSpec& spec, const Routines<T>& routines) {
  Assembly<T> assembly(spec, routines);
  const Layout& in = spec.inputs[0].layout;
  const Layout& out = spec.outputs[0].layout;
  // Each axis gives up its two margins, and the box that is left shrinks to the input.
  Shape box = out.shape;
  Index offset = 0;
  for (int axis = 0; axis < count(box); ++axis) {
    box[axis] = spec.node.ints[axis];
    assembly.add_zeros(box, offset);
    offset += box[axis] * out.strides[axis];
    box[axis] = out.shape[axis] - box[axis] - in.shape[axis];
    assembly.add_zeros(box, offset + in.shape[axis] * out.strides[axis]);
    box[axis] = in.shape[axis];
  }
  assembly.add(0, in.shape, in.strides, offset);
  return assembly;
}

template <class T>
Run prepare_concat(const KernelSpec& spec, const Routines<T>& routines) {
  Assembly<T> assembly(spec, routines);
  const Index axis = spec.node.ints[0];
  Index offset = 0;
  for (int i = 0; i < count(spec.inputs); ++i) {
    const Layout& part = spec.inputs[i].layout;
    assembly.add(i, part.shape, part.strides, offset);
    offset += part.shape[axis] * spec.outputs[0].layout.strides[axis];
  }
  return assembly;
}

KILN_INSTANTIATE(map)
KILN_INSTANTIATE(reduce)
KILN_INSTANTIATE(pad)
KILN_INSTANTIATE(concat)

}  // namespace kiln::cpu
