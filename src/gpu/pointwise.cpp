// Stages in which each thread makes a run of the result's elements by itself.
#include <algorithm>
#include <bit>

#include "core/random.h"
#include "gpu/body.h"

namespace kiln::gpu {
namespace {

// A result that goes nowhere has no memory to tell by.
DType held_type(const KernelSpec& spec, const Context& context) {
  return context.outputs[0].empty() ? spec.outputs[0].dtype : context.outputs[0][0].dtype;
}

// Prints the code that fills `value` with `width` elements, from the one numbered `item`.
class Producer {
 public:
  Producer(const KernelSpec& spec, Context& context, Index width)
      : spec_(spec),
        context_(context),
        in_(context.inputs),
        out_(spec.outputs[0].layout),
        width_(width) {}

  std::string print() {
    switch (spec_.node.op) {
      case Op::map:
        return "";
      case Op::iota:
        return each("value[v] = AS($T, item + v);\n");
      case Op::literal:
        return literal_numbers();
      case Op::uniform:
        return uniform();
      case Op::cast:
        return cast();
      case Op::argmax:
        return argmax();
      case Op::gather:
      case Op::draw:
        return table_row();
      case Op::pad:
        return pad();
      case Op::concat:
        return concat();
      case Op::max_pool:
      case Op::average_pool:
        return pool();
      case Op::max_pool_grad:
      case Op::average_pool_grad:
        return unpool();
      default:
        fail(ErrorKind::internal, "A GPU has no kernel for ", name_of(spec_.node.op), ".");
    }
  }

 private:
  std::string code(std::string_view pattern, Blanks blanks = {}) const {
    blanks.insert({{"T", type_name(spec_.outputs[0].dtype)}, {"width", width_}});
    return fill(pattern, blanks);
  }
  std::string each(std::string_view pattern, Blanks blanks = {}) const {
    return unrolled("v", width_, code(pattern, std::move(blanks)));
  }
  std::string zeros() const { return each("value[v] = AS($T, 0);\n"); }
  // The result's index along one axis.
  std::string along(int axis) const {
    return code("(item / $stride % $extent)",
                {{"stride", out_.strides[axis]}, {"extent", out_.shape[axis]}});
  }

  std::string literal_numbers() const {
    std::vector<double> wide;
    wide.reserve(spec_.node.ints.size());
    for (const Index bits : spec_.node.ints) wide.push_back(std::bit_cast<double>(bits));
    const std::vector<float> narrow(wide.begin(), wide.end());
    const DType dtype = spec_.outputs[0].dtype;
    const auto bytes =
        dtype == DType::f32 ? std::as_bytes(std::span(narrow)) : std::as_bytes(std::span(wide));
    return load({"value"}, context_.resources.constant(dtype, bytes), "item", width_);
  }

  std::string uniform() const {
    context_.resources.random = true;
    return code("u64 key = derive_key(AS(u64, $key), $stream);\n",
                {{"key", in_[0].at("0u")}, {"stream", spec_.node.ints[0]}}) +
           each(R"(u32 bits = AS(u32, item + v);
$scramble;
value[v] = AS($T, bits) * $unit;
)",
                {{"scramble", KILN_TEXT_OF(KILN_SCRAMBLE(bits, AS(u32, key), AS(u32, key >> 32)))},
                 {"unit", literal(random_unit, spec_.outputs[0].dtype)}});
  }

  // To or from doubles that are held as integers. Denormals become zero.
  std::string cast_by_bits() const {
    const bool narrows = spec_.inputs[0].dtype == DType::f64;
    if (narrows && !is_float(spec_.outputs[0].dtype)) {
      return each(
          R"(u32 power = AS(u32, $given >> 52) & 0x7ffu;
u64 digits = AS(u64, $given) << 11 | 0x8000000000000000UL;
$T whole = power < 1023u ? AS($T, 0) : AS($T, digits >> (1086u - power));
value[v] = power >= 1023u + $top ? AS($T, 1UL << $top) : ($given < AS(i64, 0) ? -whole : whole);
)",
          {{"given", in_[0].at("item + v")}, {"top", 8 * size_of(spec_.outputs[0].dtype) - 1}});
    }
    if (!narrows && spec_.inputs[0].dtype != DType::f32)
      fail(ErrorKind::internal, "Only floats widen by bits.");
    return each(narrows ? R"(u64 size = AS(u64, $given) & 0x7fffffffffffffffUL;
u32 bits = AS(u32, (size - 0x3800000000000000UL + 0xfffffffUL + (size >> 29 & 1UL)) >> 29);
if (size < 0x3810000000000000UL) bits = 0u;
if (size >= 0x47f0000000000000UL) bits = size > 0x7ff0000000000000UL ? 0x7fc00000u : 0x7f800000u;
value[v] = FROM_BITS(bits | AS(u32, AS(u64, $given) >> 63) << 31);
)"
                        : R"(u32 size = BITS_OF($given) & 0x7fffffffu;
u64 bits = (AS(u64, size) << 29) + (size >= 0x7f800000u ? 0x7000000000000000UL : 0x3800000000000000UL);
if (size < 0x800000u) bits = 0UL;
value[v] = AS(i64, bits | AS(u64, BITS_OF($given) >> 31) << 63);
)",
                {{"given", in_[0].at("item + v")}});
  }

  // A float that no integer can hold becomes the least integer, which is no valid index.
  std::string cast() const {
    const DType from = in_[0].dtype;
    const DType to = spec_.outputs[0].dtype;
    if (from != spec_.inputs[0].dtype || to != held_type(spec_, context_)) return cast_by_bits();
    const double bound = to == DType::i32 ? 0x1p31 : 0x1p63;
    return text(type_name(from), " given[", width_, "];\n") +
           load({"given"}, in_[0], "item", width_) +
           each(is_float(from) && !is_float(to)
                    ? "value[v] = AS($T, fabs(given[v]) < $bound ? given[v] : -$bound);\n"
                    : "value[v] = AS($T, given[v]);\n",
                {{"bound", literal(bound, from)}});
  }

  std::string argmax() const {
    const Index columns = spec_.inputs[0].layout.shape.back();
    return each(
        R"(Ix row = (item + v) * $columns;
$T best = $first;
value[v] = AS($T, 0);
UNROLL for (u32 i = 1u; i < $columns; ++i) {
  $T x = $next;
  if (x > best) { best = x; value[v] = AS($T, i); }
}
)",
        {{"columns", columns}, {"first", in_[0].at("row")}, {"next", in_[0].at("row + i")}});
  }

  std::string table_row() const {
    Blanks blanks{{"rows", out_.shape[0]},
                  {"columns", out_.strides[0]},
                  {"table_rows", spec_.inputs[0].layout.shape[0]},
                  {"zeros", zeros()}};
    blanks["load"] =
        load({"value"}, in_[0], fill("row * $columns + item % $columns", blanks), width_);
    if (spec_.node.op == Op::gather) {
      blanks["index"] = in_[1].at(fill("item / $columns", blanks));
      return code("Ix row = AS(Ix, $index);\nif (row < $table_rows) {\n$load} else {\n$zeros}\n",
                  blanks);
    }
    blanks["cursor"] = in_[1].at("0u");
    blanks["ordered"] = spec_.node.own_inputs == 3 ? in_[2].at("place") : "place";
    return code(R"(u32 place = AS(u32, $cursor) * $rows + AS(u32, item / $columns);
u64 row = AS(u64, $ordered);
$load)",
                blanks);
  }

  // Loads from input `which`, which lies in the result from `corner` on, if the item is inside it.
  std::string from_box(int which, const Shape& corner) const {
    const Layout& part = spec_.inputs[which].layout;
    if (element_count(part.shape) == 0) return "";
    Position position;
    std::string inside = "true";
    for (int axis = 0; axis < count(corner); ++axis) {
      position.parts.push_back({{axis}, along(axis) + " - " + Text(corner[axis])});
      if (part.shape[axis] < out_.shape[axis])
        inside += " && " + position.parts.back().index + " < " + Text(part.shape[axis]);
    }
    return text("if (", inside, ") {\n", load({"value"}, in_[which], part, position, width_),
                "}\n");
  }

  std::string pad() const { return zeros() + from_box(0, spec_.node.ints); }

  std::string concat() const {
    const Index axis = spec_.node.ints[0];
    Shape corner(out_.shape.size(), 0);
    std::string parts = zeros();
    for (int i = 0; i < count(in_); ++i) {
      parts += from_box(i, corner);
      corner[axis] += spec_.inputs[i].layout.shape[axis];
    }
    return parts;
  }

  // `source` is the shape of the images that are read.
  Blanks window_blanks(const Window& w, const Shape& source) const {
    Blanks blanks{{"image", along(0)},
                  {"y", along(1)},
                  {"x", along(2)},
                  {"channel", along(3)},
                  {"height", source[1]},
                  {"breadth", source[2]},
                  {"channels", source[3]},
                  {"taps", w.size[0] * w.size[1]},
                  {"taps_across", w.size[1]},
                  {"stride_y", w.strides[0]},
                  {"stride_x", w.strides[1]},
                  {"gap_y", w.dilation[0]},
                  {"gap_x", w.dilation[1]},
                  {"span_y", w.span(0)},
                  {"span_x", w.span(1)}};
    blanks["at"] = fill("(($image * $height + y) * $breadth + x) * $channels + $channel", blanks);
    blanks["load"] = code("$T given[$width];\n") + load({"given"}, in_[0], blanks["at"], width_);
    return blanks;
  }

  std::string pool() const {
    const bool maximum = spec_.node.op == Op::max_pool;
    Blanks blanks = window_blanks(Window::unpack(spec_.node.ints), spec_.inputs[0].layout.shape);
    blanks["take"] =
        each(maximum ? R"(if (tap == 0u || given[v] > value[v] || given[v] != given[v]) {
  value[v] = given[v];
  winner[v] = AS($T, tap);
}
)"
                     : "value[v] += given[v];\n");
    blanks["end"] = maximum ? store({"winner"}, context_.outputs.back(), "item", width_)
                            : each("value[v] /= AS($T, $taps);\n", blanks);
    return zeros() + code(R"($T winner[$width];
UNROLL_BY(9) for (u32 tap = 0u; tap < $taps; ++tap) {
  Ix y = $y * $stride_y + tap / $taps_across * $gap_y;
  Ix x = $x * $stride_x + tap % $taps_across * $gap_x;
  $load$take}
$end)",
                          blanks);
  }

  // Each pixel collects from the windows that cover it, so no two threads write to one place.
  std::string unpool() const {
    const Window w = Window::unpack(spec_.node.ints);
    Blanks blanks = window_blanks(w, spec_.inputs[0].layout.shape);
    const Index across = ceil_div(w.span(1), w.strides[1]);
    blanks.insert({{"across", across}, {"covers", across * ceil_div(w.span(0), w.strides[0])}});
    blanks["take"] =
        spec_.node.op == Op::average_pool_grad
            ? each("value[v] += given[v] / AS($T, $taps);\n", blanks)
            : code("$T winner[$width];\n") + load({"winner"}, in_[1], blanks["at"], width_) +
                  each(R"(if (winner[v] == AS($T, down / $gap_y * $taps_across + right / $gap_x))
  value[v] += given[v];
)",
                       blanks);
    return zeros() + code(R"(UNROLL_BY(4) for (u32 cover = 0u; cover < $covers; ++cover) {
  Ix y = $y / $stride_y - cover / $across;
  Ix x = $x / $stride_x - cover % $across;
  Ix down = $y - y * $stride_y;
  Ix right = $x - x * $stride_x;
  if (y < $height && x < $breadth && down < $span_y && right < $span_x && down % $gap_y == 0u &&
      right % $gap_x == 0u) {
  $load$take}
}
)",
                          blanks);
  }

  const KernelSpec& spec_;
  Context& context_;
  const std::vector<Memory>& in_;
  const Layout& out_;
  Index width_;
};

// The longest run that never straddles a row or the edge of a part.
Index widest_run(const KernelSpec& spec) {
  const Node& node = spec.node;
  const Layout& out = spec.outputs[0].layout;
  switch (node.op) {
    case Op::argmax:
      return 1;
    case Op::gather:
    case Op::draw:
      return common_width({out.strides[0]});
    case Op::pad:
    case Op::concat: {
      Index width = common_width({out.shape.back(), node.op == Op::pad ? node.ints.back() : 0});
      for (const Operand& part : spec.inputs)
        width = common_width({width, part.layout.shape.back()});
      return width;
    }
    default:
      const bool pools = node.op >= Op::max_pool && node.op <= Op::average_pool_grad;
      return common_width({pools ? out.shape.back() : element_count(out.shape)});
  }
}

// For one of the op's own inputs.
int ordered_axes(const KernelSpec& spec, int input) {
  const Shape& shape = spec.inputs[input].layout.shape;
  const Shape& result = spec.outputs[0].layout.shape;
  const Op op = spec.node.op;
  if (op == Op::draw || (op == Op::gather && input == 0)) return 0;
  if (op == Op::gather || (op >= Op::max_pool && op <= Op::average_pool_grad)) return 1;
  return static_cast<int>(std::ranges::mismatch(shape, result).in1 - shape.begin());
}

}  // namespace

Stage pointwise_stage(const KernelSpec& spec) {
  const Shape& shape = spec.outputs[0].layout.shape;
  Stage stage{.items = element_count(shape), .grain = 1};
  stage.work = stage.items;
  for (int i = 0; i < spec.node.own_inputs; ++i) {
    stage.ordered_axes.push_back(ordered_axes(spec, i));
    if (stage.ordered_axes.back() > 0)
      stage.work = std::max(stage.work, element_count(spec.inputs[i].layout.shape));
  }
  stage.ordered_axes.resize(spec.inputs.size() + spec.outputs.size(), count(shape));
  stage.print = [&spec, &shape, items = stage.items](Context& context) {
    // Short runs while there are threads to spare.
    Index width = common_width({widest_run(spec), context.share});
    while (width > 1 && context.share / width <= block_threads / 2) width /= 2;
    return fill(R"(for (u32 nth = THREAD * $width; nth < $share; nth += $stride) {
Ix item = block * $share + nth;
if (item >= $items) break;
$T value[$width];
{
$produce}
$body}
)",
                {{"T", type_name(held_type(spec, context))},
                 {"width", width},
                 {"share", context.share},
                 {"stride", width * block_threads},
                 {"items", items},
                 {"produce", Producer(spec, context, width).print()},
                 {"body", Body(spec, context, width).whole(Position::flat(shape, "item"))}});
  };
  return stage;
}

}  // namespace kiln::gpu
