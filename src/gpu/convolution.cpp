// Convolutions and their gradients as products whose factors are read in place.
#include "gpu/product.h"

namespace kiln::gpu {
namespace {

struct Geometry {
  Window window;
  Shape images;
  Shape results;
  Blanks blanks;

  Geometry(const Window& w, const Shape& images, Index filters)
      : window(w),
        images(images),
        results{images[0], w.positions(0, images[1]), w.positions(1, images[2]), filters},
        blanks{{"height", images[1]},      {"breadth", images[2]},      {"channels", images[3]},
               {"out_height", results[1]}, {"out_breadth", results[2]}, {"filters", filters},
               {"taps_down", w.size[0]},   {"taps_across", w.size[1]},  {"stride_y", w.strides[0]},
               {"stride_x", w.strides[1]}, {"gap_y", w.dilation[0]},    {"gap_x", w.dilation[1]},
               {"before_y", w.before[0]},  {"before_x", w.before[1]}} {}

  Index pixels() const { return results[0] * results[1] * results[2]; }
  Index patch() const { return window.size[0] * window.size[1] * images[3]; }

  // Element `element` of the patch of result pixel `pixel`. The pixels of a `pool` are neighbours.
  std::string locate_patch(const char* pixel, const char* element, const Window& pool = {}) const {
    Blanks names = blanks;
    names.insert({{"pixel", pixel},
                  {"element", element},
                  {"pool_size", pool.size[0] * pool.size[1]},
                  {"pool_across", pool.size[1]},
                  {"pools_down", pool.positions(0, results[1])},
                  {"pools_across", pool.positions(1, results[2])},
                  {"pool_stride_y", pool.strides[0]},
                  {"pool_stride_x", pool.strides[1]},
                  {"pool_gap_y", pool.dilation[0]},
                  {"pool_gap_x", pool.dilation[1]}});
    const bool padded =
        std::max({window.before[0], window.before[1], window.after[0], window.after[1]}) > 0;
    names["check"] = padded ? fill("valid = valid && y < $height && x < $breadth;", names) : "";
    return fill(R"(Ix pool = $pixel / $pool_size;
Ix member = $pixel % $pool_size;
Ix tap = $element / $channels;
Ix y = (pool / $pools_across % $pools_down * $pool_stride_y + member / $pool_across * $pool_gap_y) *
    $stride_y + tap / $taps_across * $gap_y - $before_y;
Ix x = (pool % $pools_across * $pool_stride_x + member % $pool_across * $pool_gap_x) * $stride_x +
    tap % $taps_across * $gap_x - $before_x;
$check
at = ((pool / $pools_across / $pools_down * $height + y) * $breadth + x) * $channels +
    $element % $channels;)",
                names);
  }

  // A dense matrix with a column for each filter.
  Factor by_filter() const {
    return {false, common_width({results[3]}), fill("at = k * $filters + i;", blanks)};
  }
};

Product forward(const Geometry& g, const Window& pool) {
  const Index pooled = pool.size[0] * pool.size[1];
  const Index pools =
      g.results[0] * pool.positions(0, g.results[1]) * pool.positions(1, g.results[2]);
  return {1,
          pools * pooled,
          g.results[3],
          g.patch(),
          {true, common_width({g.images[3]}), g.locate_patch("i", "k", pool)},
          g.by_filter(),
          "row = i;",
          pooled};
}

Product kernel_gradient(const Geometry& g) {
  return {1,
          g.patch(),
          g.results[3],
          g.pixels(),
          {false, common_width({g.images[3]}), g.locate_patch("k", "i")},
          g.by_filter(),
          "row = i;"};
}

// With a stride, a pixel meets only the taps of its own phase, so each phase is a product of its
// own.
Product input_gradient(const Geometry& g) {
  const Window& w = g.window;
  Pair phases{};
  Pair taps{};
  Pair extents{};
  for (int axis = 0; axis < 2; ++axis) {
    phases[axis] = w.dilation[axis] == 1 ? w.strides[axis] : 1;
    taps[axis] = ceil_div(w.size[axis], phases[axis]);
    extents[axis] = ceil_div(g.images[axis + 1], phases[axis]);
  }
  Blanks names = g.blanks;
  names.insert({{"phases_y", phases[0]},
                {"phases_x", phases[1]},
                {"own_across", taps[1]},
                {"down", extents[0]},
                {"across", extents[1]}});
  names["pixel"] = fill(R"(Ix image = i / $across / $down;
Ix y = i / $across % $down * $phases_y + batch / $phases_x;
Ix x = i % $across * $phases_x + batch % $phases_x;
)",
                        names);
  names["tap"] = fill(R"(Ix tap_y = k / $filters / $own_across * $phases_y +
    (batch / $phases_x + $before_y) % $phases_y;
Ix tap_x = k / $filters % $own_across * $phases_x + (batch % $phases_x + $before_x) % $phases_x;
valid = valid && tap_y < $taps_down && tap_x < $taps_across;
)",
                      names);
  const Index width = common_width({g.results[3]});
  const std::string gradient = fill(R"($pixel$tap y += $before_y - tap_y * $gap_y;
x += $before_x - tap_x * $gap_x;
valid = valid && y < $out_height * $stride_y && x < $out_breadth * $stride_x;
valid = valid && y % $stride_y == 0u && x % $stride_x == 0u;
at = ((image * $out_height + y / $stride_y) * $out_breadth + x / $stride_x) * $filters + k % $filters;)",
                                    names);
  return {
      phases[0] * phases[1],
      g.images[0] * extents[0] * extents[1],
      g.images[3],
      taps[0] * taps[1] * g.results[3],
      {true, width, gradient},
      {true, width,
       fill("$tap at = ((tap_y * $taps_across + tap_x) * $channels + i) * $filters + k % $filters;",
            names)},
      fill("$pixel valid = valid && y < $height && x < $breadth;\n"
           "row = (image * $height + y) * $breadth + x;",
           names)};
}

}  // namespace

Stage convolution_stage(const KernelSpec& spec, const Target& target) {
  const Node& node = spec.node;
  const Operand& images = node.op == Op::conv_input_grad ? spec.outputs[0] : spec.inputs[0];
  const Geometry g(Window::unpack(node.ints), images.layout.shape, spec.inputs[1].layout.shape[3]);
  if (node.op == Op::conv_input_grad) return product_stage(spec, target, input_gradient(g));
  if (node.op == Op::conv_kernel_grad) return product_stage(spec, target, kernel_gradient(g));
  return product_stage(spec, target,
                       forward(g, node.op == Op::conv ? Window{} : Window::unpack(node.ints, 1)));
}

}  // namespace kiln::gpu
