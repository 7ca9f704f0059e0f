// Operators that follow or find indices. The host works out offsets, and the elements move where
// they are.
#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "core/interrupt.h"
#include "onnx/host.h"
#include "onnx/operator.h"

namespace kiln::onnx {
namespace {

using C = const Call&;

Tensor flat(const Tensor& x) { return reshape(x, {x.size()}); }

// For GatherElements and ScatterElements: where in x each index points.
Tensor element_offsets(const Tensor& x, Index given_axis, const Tensor& indices) {
  const int axis = x.axis(given_axis);
  require(indices.rank() == x.rank(), "The indices need as many axes as the data.");
  for (int other = 0; other < x.rank(); ++other)
    require(other == axis || indices.extent(other) <= x.extent(other),
            "There are too many indices.");
  Layout others{indices.shape(), dense_strides(x.shape()), 0};
  const Index stride = std::exchange(others.strides[axis], 0);
  return on_host({indices}, Type::i64, others.shape,
                 [=, extent = x.extent(axis)](const Arrays& in) {
                   Integers offsets = host::offsets_of(others);
                   for (Index i = 0; i < in[0].size(); ++i)
                     offsets[i] += checked_index(in[0].integer(i), extent) * stride;
                   return Array(Type::i64, others.shape, offsets);
                 });
}

// For GatherND and ScatterND: x as rows, and the row that each tuple of indices names.
std::pair<Tensor, Tensor> addressed_rows(const Tensor& x, const Tensor& indices, Index batch_axes) {
  const Index depth = indices.extent(-1);
  require(
      batch_axes >= 0 && batch_axes < indices.rank() && batch_axes + depth <= x.rank() &&
          std::equal(x.shape().begin(), x.shape().begin() + batch_axes, indices.shape().begin()),
      "The indices do not fit the data.");
  const int named = static_cast<int>(batch_axes + depth);
  const Shape extents(x.shape().begin() + batch_axes, x.shape().begin() + named);
  const Shape shape(indices.shape().begin(), indices.shape().end() - 1);
  const Index per_batch = indices.extents(static_cast<int>(batch_axes), indices.rank() - 1);
  Shape table(x.shape().begin() + named, x.shape().end());
  table.insert(table.begin(), x.extents(0, named));
  return {reshape(x, table), on_host({indices}, Type::i64, shape, [=](const Arrays& in) {
            Integers rows(checked_count(shape));
            for (Index i = 0; i < std::ssize(rows); ++i) {
              rows[i] = i / per_batch;
              for (Index j = 0; j < depth; ++j)
                rows[i] =
                    rows[i] * extents[j] + checked_index(in[0].integer(i * depth + j), extents[j]);
            }
            return Array(Type::i64, shape, rows);
          })};
}

Tensor gather_nd(C call) {
  const auto [rows, numbers] = addressed_rows(call[0], call[1], call.integer("batch_dims", 0));
  return take(rows, 0, numbers);
}

Array combined_rows(Fn fn, const Array& table, const Integers& rows, const Array& updates) {
  const Index width = table.shape()[1];
  const auto combine = [&](auto totals, const auto& values, const auto& function) {
    for (Index i = 0; i < updates.size(); ++i) {
      auto& total = totals[rows[i / width] * width + i % width];
      total = function(total, values[i]);
    }
    return Array(table.type(), table.shape(), totals);
  };
  if (is_real(table.type()))
    return combine(table.reals(), updates.reals(),
                   [&](double a, double b) { return evaluate(fn, a, b); });
  return combine(table.integers(), updates.integers(), [&](Index a, Index b) {
    return host::apply_to_integers(fn, a, b, 0, table.type() != Type::u64);
  });
}

// Puts, or combines, rows of `updates` at the checked `rows` of `table`.
Tensor scatter_rows(Fn fn, Tensor table, const Tensor& rows, Tensor updates) {
  const Shape shape{table.extent(0), table.extents(1, table.rank())};
  require(table.type() == updates.type(), "The updates must have the data's type.");
  table = reshape(table, shape);
  updates = reshape(updates, {rows.size(), shape[1]});
  if (updates.size() == 0) return table;
  if (fn == Fn::copy) {
    const Tensor sources = on_host({rows}, Type::i64, {shape[0]}, [shape](const Arrays& in) {
      Integers from(shape[0]);
      std::iota(from.begin(), from.end(), 0);
      for (Index i = 0; i < in[0].size(); ++i) from[in[0].integer(i)] = shape[0] + i;
      return Array(Type::i64, {shape[0]}, from);
    });
    return take(concat({table, updates}, 0), 0, sources);
  }
  if (fn == Fn::add && is_real(table.type()) && shape[0] <= INT32_MAX) {
    const Value places = cast(cast(flat(rows), Type::i32).value(), DType::i32);
    return table + Tensor(scatter_add(updates.value(), places, shape[0]), table.type());
  }
  return on_host({table, rows, updates}, table.type(), shape, [fn](const Arrays& in) {
    return combined_rows(fn, in[0], in[1].integers(), in[2]);
  });
}

Fn reduction_of(C call) {
  constexpr Fn functions[] = {Fn::copy, Fn::add, Fn::mul, Fn::max, Fn::min};
  return functions[call.choice("reduction", {"none", "add", "mul", "max", "min"})];
}

Tensor scatter_elements(C call) {
  const Tensor offsets = element_offsets(call[0], call.integer("axis", 0), call[1]);
  return reshape(scatter_rows(reduction_of(call), flat(call[0]), offsets, call[2]),
                 call[0].shape());
}

Tensor scatter_nd(C call) {
  const auto [rows, numbers] = addressed_rows(call[0], call[1], 0);
  return reshape(scatter_rows(reduction_of(call), rows, numbers, call[2]), call[0].shape());
}

Tensor tensor_scatter(C call) {
  const Tensor& cache = call[0];
  const int axis = cache.axis(call.integer("axis", -2));
  const Index room = cache.extent(axis);
  const Shape blocks{cache.extent(0), cache.extents(1, axis), call[1].extent(axis)};
  const bool circular = call.choice("mode", {"linear", "circular"}) == 1;
  const Tensor starts =
      call.optional(2) ? reshape(call[2], {blocks[0]}) : full(Type::i64, {blocks[0]}, 0);
  const Tensor rows = on_host({starts}, Type::i64, blocks, [=](const Arrays& in) {
    Integers places(checked_count(blocks));
    for (Index i = 0; i < std::ssize(places); ++i) {
      const Index start = in[0].integer(i / blocks[2] / blocks[1]);
      require(start >= 0 && room > 0 && (circular || start <= room - blocks[2]),
              "A write leaves the cache.");
      places[i] = i / blocks[2] * room + (start % room + i % blocks[2]) % room;
    }
    return Array(Type::i64, blocks, places);
  });
  const Tensor table =
      reshape(cache, {cache.extents(0, axis + 1), cache.extents(axis + 1, cache.rank())});
  return reshape(scatter_rows(Fn::copy, table, rows, call[1]), cache.shape());
}

Tensor max_unpool(C call) {
  const Tensor& x = call[0];
  const Integers kernel = call.integers("kernel_shape");
  const Integers strides = call.integers("strides");
  const Integers pads = call.integers("pads");
  Shape shape = x.shape();
  for (int i = 0; i < count(kernel); ++i) {
    Index& extent = shape.at(i + 2);
    extent = checked_count({extent - 1, strides.empty() ? 1 : strides.at(i)}) +
             checked_count({kernel[i]});
    if (!pads.empty())
      extent -= checked_count({pads.at(i)}) + checked_count({pads.at(i + count(kernel))});
  }
  const Tensor zeros = full(x.type(), {checked_count(shape)}, 0);
  Tensor y =
      reshape(scatter_rows(Fn::copy, zeros, element_offsets(zeros, 0, flat(call[1])), x), shape);
  const Shape wanted = call.optional(2) ? call[2].integers() : shape;
  checked_count(wanted);
  for (int axis = 0; axis < y.rank(); ++axis) y = pad(y, axis, 0, wanted.at(axis) - shape[axis]);
  return y;
}

Tensor reverse_sequence(C call) {
  const Tensor& x = call[0];
  const int time_axis = x.axis(call.integer("time_axis", 0));
  const Tensor times = along(counting(x.extent(time_axis)), time_axis, x.rank());
  const Tensor lengths = along(call[1], x.axis(call.integer("batch_axis", 1)), x.rank());
  const Tensor sources = select(less(times, lengths), lengths - times - 1.0, times);
  return take_elements(x, time_axis, broadcast(sources, x.shape()));
}

Integers true_positions(const Tensor& x) {
  const Array truths = cast(x.read(), Type::boolean).read();
  Integers positions;
  for (Index i = 0; i < truths.size(); ++i) {
    if (truths.data()[i] != std::byte{0}) positions.push_back(i);
  }
  return positions;
}

Tensor non_zero(C call) {
  const Integers positions = true_positions(call[0]);
  const Shape strides = dense_strides(call[0].shape());
  Integers indices;
  for (int axis = 0; axis < count(strides); ++axis) {
    for (const Index at : positions) indices.push_back(at / strides[axis] % call[0].shape()[axis]);
  }
  return Array(Type::i64, {count(strides), std::ssize(positions)}, indices);
}

Tensor compress(C call) {
  return take(call.has("axis") ? call[0] : flat(call[0]), call.integer("axis", 0),
              integer_vector(true_positions(call[1])));
}

// Whether one element sorts before another. NaN is the largest.
std::function<bool(Index, Index)> ordering(const Array& x) {
  if (x.type() == Type::string)
    return [x](Index a, Index b) { return x.strings()[a] < x.strings()[b]; };
  if (is_real(x.type())) {
    return [values = x.reals()](Index a, Index b) {
      return values[a] < values[b] || (std::isnan(values[b]) && !std::isnan(values[a]));
    };
  }
  return [values = x.integers(), is_signed = x.type() != Type::u64](Index a, Index b) {
    return host::apply_to_integers(Fn::less, values[a], values[b], 0, is_signed) != 0;
  };
}

Tensors top_k(C call) {
  const Index axis = call.integer("axis", -1);
  const Index k = call.integers("k", 1).at(0);
  const Index extent = call[0].extent(axis);
  require(k >= 0 && k <= extent, "`k` exceeds the axis.");
  const Array x = move_axis(call[0].read(), axis, -1).read();
  const auto before = ordering(x);
  const bool largest = call.flag("largest", true);
  Integers winners;
  Integers places(extent);
  for (Index row = 0; row < x.size(); row += extent) {
    poll_interrupt();
    std::iota(places.begin(), places.end(), row);
    std::partial_sort(places.begin(), places.begin() + k, places.end(), [&](Index a, Index b) {
      const Index low = largest ? b : a;
      const Index high = largest ? a : b;
      return before(low, high) || (a < b && !before(high, low));
    });
    for (Index i = 0; i < k; ++i) winners.push_back(places[i] - row);
  }
  Shape shape = x.shape();
  shape.back() = k;
  const Tensor indices = move_axis(Array(Type::i64, shape, winners), -1, axis);
  return {take_elements(call[0], axis, indices), indices};
}

Tensors unique(C call) {
  const Tensor x = call.has("axis") ? call[0] : flat(call[0]);
  const Index axis = call.integer("axis", 0);
  const Index length = x.extent(axis);
  const Index width = length == 0 ? 0 : x.size() / length;
  const auto before = ordering(move_axis(x.read(), axis, 0).read());
  const auto row_before = [&](Index a, Index b) {
    for (Index i = 0; i < width; ++i) {
      if (before(a * width + i, b * width + i)) return true;
      if (before(b * width + i, a * width + i)) return false;
    }
    return false;
  };
  // From the first of some equal rows to its place in the result.
  std::map<Index, Index, decltype(row_before)> groups(row_before);
  Integers firsts;
  for (Index row = 0; row < length; ++row) {
    if (groups.emplace(row, std::ssize(firsts)).second) firsts.push_back(row);
  }
  if (call.flag("sorted", true)) {
    firsts.clear();
    for (auto& group : groups) {
      group.second = std::ssize(firsts);
      firsts.push_back(group.first);
    }
  }
  Integers inverse;
  Integers counts(firsts.size());
  for (Index row = 0; row < length; ++row) ++counts[inverse.emplace_back(groups.at(row))];
  return {take(x, axis, integer_vector(firsts)), integer_vector(firsts), integer_vector(inverse),
          integer_vector(counts)};
}

// clang-format off
constexpr Operator index_table[] = {
    {"Gather", [](C call) { return take(call[0], call.integer("axis", 0), call[1]); }},
    {"GatherElements", [](C call) { return take_elements(call[0], call.integer("axis", 0), call[1]); }},
    {"GatherND", gather_nd}, {"Scatter", scatter_elements}, {"ScatterElements", scatter_elements},
    {"ScatterND", scatter_nd}, {"TensorScatter", tensor_scatter}, {"MaxUnpool", max_unpool},
    {"ReverseSequence", reverse_sequence}, {"NonZero", non_zero}, {"Compress", compress},
    {"TopK", top_k}, {"Unique", unique}};
// clang-format on

}  // namespace

Tensor take_elements(const Tensor& x, Index axis, const Tensor& indices) {
  return take(flat(x), 0, element_offsets(x, axis, indices));
}

Operators index_operators() { return index_table; }

}  // namespace kiln::onnx
