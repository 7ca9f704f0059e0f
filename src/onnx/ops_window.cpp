// Convolution and pooling with any number of spatial axes, by the engine's ops for two.
#include <algorithm>
#include <cmath>

#include "graph/byte_products.h"
#include "graph/nn_ops.h"
#include "onnx/host.h"
#include "onnx/trace.h"
#include "onnx/windows.h"

namespace kiln::onnx {
namespace {

using C = const Call&;
using X = const Tensor&;

enum AutoPad { explicit_pads, valid, same_upper, same_lower };

int auto_pad(C call) {
  if (call.word("auto_pad", "").empty()) return explicit_pads;
  return call.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
}

Sweeps declared_sweeps(C call, const Shape& sizes) {
  const auto listed = [&](const char* name, int length, Index least) {
    Integers values = call.integers(name);
    if (values.empty()) values.assign(length, least);
    if (count(values) != length ||
        std::ranges::any_of(values, [&](Index v) { return v < least || v > 1 << 20; }))
      fail(ErrorKind::shape, "`", name, "` does not fit the input.");
    return values;
  };
  const int rank = count(sizes);
  const Integers strides = listed("strides", rank, 1);
  const Integers dilations = listed("dilations", rank, 1);
  const Integers pads =
      auto_pad(call) == explicit_pads ? listed("pads", 2 * rank, 0) : Integers(2 * rank);
  require(rank > 0 && checked_count(sizes) > 0, "The window is empty.");
  Sweeps sweeps;
  for (int i = 0; i < rank; ++i)
    sweeps.push_back({sizes[i], strides[i], dilations[i], pads[i], pads[i + rank]});
  return sweeps;
}

void share_padding(Sweep& sweep, Index total, bool more_after) {
  const Index lesser = total >> 1;
  sweep.before = more_after ? lesser : total - lesser;
  sweep.after = total - sweep.before;
}

Window window_of(const Sweep& y, const Sweep& x) {
  return {{y.size, x.size},
          {y.stride, x.stride},
          {y.dilation, x.dilation},
          {y.before, x.before},
          {y.after + y.overhang, x.after + x.overhang}};
}

constexpr Sweep still{1, 1, 1, 0, 0, 0, 1};

// A composite op has no gradient of its own.
Value differentiable(Value y) {
  if (Trace::current().mode() != Trace::Mode::embedded) return y;
  const Node node = y.graph->producer(y.id);
  const Values defined = definition(node, y.graph->handles(node.inputs));
  return defined.empty() ? y : defined[0];
}

// On images [n, ..., channels] and a kernel [..., channels of a group, filters].
Tensor convolve_last(X x, X kernel, X bias, Sweeps sweeps, bool bytes) {
  if (count(sweeps) == 1) {
    const Tensor rows = move_axis(with_rank(x, 4), 0, 1);
    return pick(convolve_last(rows, with_rank(kernel, 4), bias, {still, sweeps[0]}, bytes), 1, 0);
  }
  if (count(sweeps) == 2) {
    const Value y = grouped_conv(x.value(), kernel.value(), bias ? bias.value() : Value{},
                                 window_of(sweeps[0], sweeps[1]));
    return {differentiable(bytes ? of_bytes(y) : y), x.type()};
  }
  // Each tap along the first spatial axis is a convolution with that axis as more of the batch.
  const Sweep first = sweeps[0];
  sweeps.erase(sweeps.begin());
  const Tensor padded = pad(x, 1, first.before, first.after);
  Shape folded(x.shape().begin() + 1, x.shape().end());
  folded[0] = x.extent(0) * first.positions;
  Tensor total;
  for (Index tap = 0; tap < first.size; ++tap) {
    const Tensor planes = slice(padded, 1, tap * first.dilation, first.positions, first.stride);
    const Tensor part = convolve_last(reshape(planes, folded), pick(kernel, 0, tap),
                                      total ? Tensor() : bias, sweeps, bytes);
    total = total ? total + part : part;
  }
  Shape shape = total.shape();
  shape[0] = first.positions;
  shape.insert(shape.begin(), x.extent(0));
  return reshape(total, shape);
}

Tensor convolve_first(X x, X kernel, X bias, const Sweeps& sweeps, Index groups, bool bytes) {
  if (groups < 1 || x.rank() != kernel.rank() || kernel.size() == 0 || x.extent(1) % groups != 0 ||
      x.extent(1) / groups != kernel.extent(1)) {
    fail(ErrorKind::shape, "A kernel of ", describe(kernel.shape()), " in ", groups,
         " groups does not fit an input of ", describe(x.shape()), ".");
  }
  require(is_real(x.type()) && kernel.type() == x.type() && (!bias || bias.type() == x.type()),
          "Its inputs must have one floating-point type.");
  if (bias && bias.shape() != Shape{kernel.extent(0)})
    fail(ErrorKind::shape, "A bias of ", describe(bias.shape()), " does not fit ", kernel.extent(0),
         " filters.");
  require(x.size() > 0 || x.extent(0) == 0, "The images are empty.");
  const Tensor last = move_axis(move_axis(kernel, 1, -1), 0, -1);
  return move_axis(convolve_last(move_axis(x, 1, -1), last, bias, sweeps, bytes), -1, 1);
}

Tensor conv_of(C call) {
  const Tensor y = product_of_bytes(
      call[0], call[1], 0, 1, [&](X x, X kernel) { return convolve(call, x, kernel, {}, true); });
  if (!y) return convolve(call, call[0], call[1], call.optional(2));
  return call.optional(2) ? y + along(call[2], 1, y.rank()) : y;
}

// Puts stride - 1 zeros after each element but the last.
Tensor spread_out(X x, int axis, Index stride) {
  if (stride == 1) return x;
  const Tensor column = reshape(x, {x.extents(0, axis + 1), 1, x.extents(axis + 1, x.rank())});
  Shape shape = x.shape();
  shape[axis] *= stride;
  return pad(reshape(pad(column, 1, 0, stride - 1), shape), axis, 0, 1 - stride);
}

// The transposed convolution with no padding, so that every product has a place.
Tensor whole_transposed(X x, X kernel, Sweeps sweeps, Index groups) {
  require(groups > 0 && x.rank() == kernel.rank() && x.extent(1) == kernel.extent(0) &&
              x.type() == kernel.type() && is_real(x.type()) && x.size() > 0 && kernel.size() > 0,
          "The kernel does not fit the input.");
  Shape shape{x.extent(0)};
  for (int i = 0; i < count(sweeps); ++i) {
    sweeps[i].before = sweeps[i].after = 0;
    shape.push_back(sweeps[i].positions =
                        (x.extent(i + 2) - 1) * sweeps[i].stride + sweeps[i].span());
  }
  shape.push_back(kernel.extent(1) * groups);
  checked_count(shape);
  if (count(sweeps) == 2 && groups == 1) {
    const Value y =
        conv_input_grad(move_axis(x, 1, 3).value(), transpose(kernel, {2, 3, 1, 0}).value(),
                        window_of(sweeps[0], sweeps[1]), shape);
    return move_axis({y, x.type()}, 3, 1);
  }
  const Index taps = kernel.extents(2, kernel.rank());
  const Tensor grouped =
      reshape(kernel, {groups, kernel.extent(0) / groups, kernel.extent(1), taps});
  Shape turned = kernel.shape();
  turned[0] = shape.back();
  turned[1] = grouped.extent(1);
  Tensor spread = x;
  for (int i = 0; i < count(sweeps); ++i) {
    spread = spread_out(spread, i + 2, std::exchange(sweeps[i].stride, 1));
    sweeps[i].before = sweeps[i].after = sweeps[i].span() - 1;
  }
  const Tensor flipped = reshape(move_axis(slice(grouped, 3, taps - 1, taps, -1), 1, 2), turned);
  return convolve_first(spread, flipped, {}, sweeps, groups, false);
}

Tensor conv_transpose(C call) {
  const Tensor& x = call[0];
  Sweeps sweeps = declared_sweeps(call, spatial_shape(call[1]));
  Tensor y = whole_transposed(x, call[1], sweeps, call.integer("group", 1));
  const Integers extra = call.integers("output_padding");
  const Integers wanted = call.integers("output_shape");
  for (int i = 0; i < count(sweeps); ++i) {
    const Index added = extra.empty() ? 0 : checked_count({extra.at(i)});
    Index target = auto_pad(call) >= same_upper ? x.extent(i + 2) * sweeps[i].stride : -1;
    if (!wanted.empty()) target = checked_count({wanted.at(wanted.size() - sweeps.size() + i)});
    const Index excess = y.extent(i + 2) + added - target;
    if (target >= 0)
      share_padding(sweeps[i], std::max<Index>(excess, 0), auto_pad(call) == same_upper);
    if (target >= 0 && excess < 0) sweeps[i].after = excess;
    y = pad(y, i + 2, -sweeps[i].before, added - sweeps[i].after);
  }
  return call.optional(2) ? y + along(call[2], 1, y.rank()) : y;
}

Tensor column_to_image(C call) {
  const Shape image = call[1].integers();
  const Shape block = call[2].integers();
  checked_count(image);
  const Sweeps sweeps = sweeps_of(call, block, image);
  const Index taps = checked_count(block);
  const Tensor& x = call[0];
  const Index channels = x.extent(1) / taps;
  Shape planes{x.extent(0) * channels, taps};
  Shape kernel{taps, 1};
  Shape shape{x.extent(0), channels};
  for (int i = 0; i < count(sweeps); ++i) {
    planes.push_back(sweeps[i].positions);
    kernel.push_back(block[i]);
    shape.push_back(image[i]);
  }
  const Tensor identity = cast(equal(along(counting(taps), 0, 2), counting(taps)), x.type());
  Tensor y = whole_transposed(reshape(x, planes), reshape(identity, kernel), sweeps, 1);
  for (int i = 0; i < count(sweeps); ++i) {
    y = pad(y, i + 2, 0, sweeps[i].before + image[i] - y.extent(i + 2));
    y = pad(y, i + 2, -sweeps[i].before, 0);
  }
  return reshape(y, shape);
}

// The sum or the maximum of each window. Both can be taken an axis at a time.
Tensor pooled(Fn fn, X given, const Sweeps& sweeps) {
  require(given.size() > 0 || given.extent(0) == 0, "The images are empty.");
  require(is_real(given.type()) || bits_of(given.type()) == 8, "It does not take this type.");
  Tensor x = move_axis(given, 1, -1);
  for (int axis = 0; axis < count(sweeps); axis += 2) {
    const bool both = axis + 1 < count(sweeps);
    const int end = axis + (both ? 3 : 2);
    const Tensor images = reshape(x, {x.extents(0, axis + 1), x.extent(axis + 1),
                                      both ? x.extent(axis + 2) : 1, x.extents(end, x.rank())});
    Shape shape = x.shape();
    for (int i = axis; i + 1 < end; ++i) shape[i + 1] = sweeps[i].positions;
    const Window window = window_of(sweeps[axis], both ? sweeps[axis + 1] : still);
    x = reshape({differentiable(padded_pool(fn, images.value(), window)), x.type()}, shape);
  }
  return move_axis(x, -1, 1);
}

Sweeps pooling_sweeps(C call) {
  return sweeps_of(call, call.integers("kernel_shape"), spatial_shape(call[0]));
}

Tensor average_pool_of(C call) {
  const Sweeps sweeps = pooling_sweeps(call);
  const bool counts_padding = call.flag("count_include_pad");
  const Tensor sums = pooled(Fn::add, call[0], sweeps);
  Tensor divisor = scalar(Type::f64, 1);
  for (int i = 0; i < count(sweeps); ++i) {
    const Sweep& sweep = sweeps[i];
    const Index least = counts_padding ? -sweep.before : 0;
    const Index end = call[0].extent(i + 2) + (counts_padding ? sweep.after : 0);
    Integers counts;
    for (Index at = 0; at < sweep.positions; ++at) {
      const auto taps_before = [&](Index limit) {
        return std::clamp<Index>(ceil_div(limit - sweep.source(at, 0), sweep.dilation), 0,
                                 sweep.size);
      };
      counts.push_back(taps_before(end) - taps_before(least));
    }
    if (std::ranges::count(counts, counts[0]) == std::ssize(counts)) counts.resize(1);
    divisor = divisor * along(Array(Type::f64, {std::ssize(counts)}, counts), i + 2, sums.rank());
  }
  return sums * cast(1.0 / divisor, sums.type());
}

// Where each window's first maximum lies, as a position in the whole input.
Tensor winners(X x, const Sweeps& sweeps, const Shape& shape, bool column_major) {
  return on_host({x}, Type::i64, shape, [=](const Arrays& in) {
    const Shape extents(in[0].shape().begin() + 2, in[0].shape().end());
    const Shape strides = dense_strides(extents);
    const Index plane = element_count(extents);
    Shape sizes;
    for (const Sweep& sweep : sweeps) sizes.push_back(sweep.size);
    Integers found(checked_count(shape), -1);
    for (Index at = 0; at < std::ssize(found); ++at) {
      double best = 0;
      host::each_offset(Layout::dense(sizes), [&](Index tap) {
        Index position = at;
        Index offset = 0;
        Index reported = 0;
        for (int i = count(sweeps) - 1; i >= 0; --i) {
          const Index source = sweeps[i].source(position % sweeps[i].positions, tap % sizes[i]);
          if (source < 0 || source >= extents[i]) return;
          offset += source * strides[i];
          reported = reported * extents[i] + source;
          position /= sweeps[i].positions;
          tap /= sizes[i];
        }
        const double value = in[0].real(position * plane + offset);
        if (found[at] >= 0 && !(value > best)) return;
        best = value;
        found[at] = position * plane + (column_major ? reported : offset);
      });
    }
    return Array(Type::i64, shape, found);
  });
}

Tensors max_pool_of(C call) {
  const Sweeps sweeps = pooling_sweeps(call);
  const Tensor y = pooled(Fn::max, call[0], sweeps);
  return {y, call.wants(1) ? winners(call[0], sweeps, y.shape(), call.flag("storage_order"))
                           : Tensor()};
}

Tensor lp_pooled(C call, const std::function<Tensor(X)>& total) {
  const auto p = static_cast<double>(call.integer("p", 2));
  return p == 2 ? sqrt(total(call[0] * call[0])) : pow(total(pow(abs(call[0]), p)), 1 / p);
}

Axes spatial_axes(C call) { return axes_between(2, call[0].rank()); }

// clang-format off
constexpr Operator window_table[] = {
    {"Conv", conv_of},
    {"ConvTranspose", conv_transpose}, {"Col2Im", column_to_image},
    {"MaxPool", max_pool_of}, {"AveragePool", average_pool_of},
    {"LpPool", [](C call) { return lp_pooled(call, [&](X x) { return pooled(Fn::add, x, pooling_sweeps(call)); }); }},
    {"GlobalMaxPool", [](C call) { return reduce(Fn::max, call[0], spatial_axes(call)); }},
    {"GlobalAveragePool", [](C call) { return mean(call[0], spatial_axes(call)); }},
    {"GlobalLpPool", [](C call) { return lp_pooled(call, [&](X x) { return sum(x, spatial_axes(call)); }); }}};
// clang-format on

}  // namespace

Shape spatial_shape(const Tensor& x) {
  require(x.rank() > 2, "It needs at least three axes.");
  return {x.shape().begin() + 2, x.shape().end()};
}

Sweeps sweeps_of(const Call& call, const Shape& sizes, const Shape& extents) {
  require(sizes.size() == extents.size(), "The window and the input differ in their axes.");
  Sweeps sweeps = declared_sweeps(call, sizes);
  const int mode = auto_pad(call);
  for (int i = 0; i < count(sweeps); ++i) {
    Sweep& sweep = sweeps[i];
    if (mode >= same_upper) {
      const Index last = (ceil_div(extents[i], sweep.stride) - 1) * sweep.stride;
      share_padding(sweep, std::max<Index>(0, last + sweep.span() - extents[i]),
                    mode == same_upper);
    }
    const Index slack = sweep.before + extents[i] + sweep.after - sweep.span();
    const bool rounds_up = call.flag("ceil_mode") && mode == explicit_pads;
    if (slack < 0 && (!rounds_up || slack <= -sweep.stride))
      fail(ErrorKind::shape, "A window of ", sweep.span(), " does not fit in an axis of ",
           extents[i], ".");
    sweep.positions = (rounds_up ? ceil_div(slack, sweep.stride) : slack / sweep.stride) + 1;
    if (rounds_up && sweep.positions > 1 && sweep.source(sweep.positions - 1, 0) >= extents[i])
      --sweep.positions;
    sweep.overhang = std::max<Index>(0, (sweep.positions - 1) * sweep.stride - slack);
  }
  return sweeps;
}

Tensor convolve(const Call& call, const Tensor& x, const Tensor& kernel, const Tensor& bias,
                bool bytes) {
  const Sweeps sweeps = sweeps_of(call, spatial_shape(kernel), spatial_shape(x));
  return convolve_first(x, kernel, bias, sweeps, call.integer("group", 1), bytes);
}

Tensor folded_into_convolution(const Tensor& x, const Tensor& scale, const Tensor& shift) {
  const Tensor::State& state = x.state();
  if (state.order != Axes{0, 3, 1, 2} || scale.shape() != Shape{1, x.extent(1), 1, 1} ||
      shift.shape() != scale.shape() || !scale.is_constant() || !shift.is_constant()) {
    return {};
  }
  Graph& graph = *state.value.graph;
  const Node source = graph.producer(state.value.id);
  if (source.op != Op::conv && source.op != Op::grouped_conv) return {};
  const Values inputs = graph.handles(source.inputs);
  const Value factor = reshape(scale, {scale.size()}).value();
  const Value offset = reshape(shift, {shift.size()}).value();
  const Value y = grouped_conv(inputs[0], inputs[1] * factor,
                               count(inputs) == 3 ? madd(inputs[2], factor, offset) : offset,
                               Window::unpack(source.ints));
  return {y, x.type(), state.order};
}

Operators window_operators() { return window_table; }

}  // namespace kiln::onnx
