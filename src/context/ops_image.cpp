// Convolutions, pooling, resizing and windows. ggml's images are [width, height, channels, n].
#include <cmath>

#include "context/operation.h"

namespace kiln::context {
namespace {

// Windows that are written out tap by tap may have no more than this.
constexpr Index most_taps = 4096;
constexpr Index longest_step = 1 << 20;

Value channels_last(Value x) { return transpose(x, {0, 2, 3, 1}); }
Value channels_first(Value x) { return transpose(x, {0, 3, 1, 2}); }

// A sequence [length, channels, n] as images one pixel high.
Value as_images(const Call& call, const char* name, bool planar) {
  const Value x = call.floats4(name);
  if (planar) return x;
  call.require(x.extent(0) == 1, "A one-dimensional op takes at most three axes");
  return reshape(x, {x.extent(1), x.extent(2), 1, x.extent(3)});
}

Value as_given(Value images, bool planar) {
  return planar ? images : reshape(images, {images.extent(0), images.extent(1), images.extent(3)});
}

// From the arguments s0, p0, d0, and s1, p1, d1 for height.
Window window_of(const Call& call, Pair size, bool planar) {
  Window window{size};
  for (int dim = 0; dim < (planar ? 2 : 1); ++dim) {
    window.strides[1 - dim] = call.whole(text("s", dim), 1, longest_step);
    window.before[1 - dim] = window.after[1 - dim] = call.whole(text("p", dim), 0, longest_step);
    if (call.has(text("d", dim)))
      window.dilation[1 - dim] = call.whole(text("d", dim), 1, longest_step);
  }
  return window;
}

// With a `stride`, the op has no settings of its own, and pads by half the kernel.
Value convolved(Call& call, bool planar, bool by_channel, Index stride = 0) {
  const Value kernel = as_images(call, "a", planar);
  const Value images = channels_last(as_images(call, "b", planar));
  const Pair size{kernel.extent(2), kernel.extent(3)};
  const Pair half{0, size[1] / 2};
  const Window window =
      stride == 0 ? window_of(call, size, planar) : Window{size, {1, stride}, {1, 1}, half, half};
  const Value taps = transpose(kernel, {2, 3, 1, 0});
  if (!by_channel) {
    call.require(kernel.extent(1) == images.extent(3), "`a` and `b` must have the same channels");
    return as_given(channels_first(conv(images, taps, {}, window)), planar);
  }
  call.require(kernel.extent(1) == 1 && kernel.extent(0) == images.extent(3) &&
                   window.size[0] * window.size[1] <= most_taps,
               "`a` needs one kernel, of at most 4096 taps, for each channel of `b`");
  const Value own = reshape(taps, {window.size[0], window.size[1], images.extent(3)});
  return as_given(channels_first(depthwise(images, own, window)), planar);
}

Value transposed_conv(Call& call, bool planar) {
  const Value kernel = as_images(call, "a", planar);
  const Value images = channels_last(as_images(call, "b", planar));
  call.require(kernel.extent(0) == images.extent(3),
               "The last axis of `a` must be the channels of `b`");
  Window window{{kernel.extent(2), kernel.extent(3)}};
  if (planar) {
    window.strides.fill(call.whole("stride", 1, longest_step));
  } else {
    window = window_of(call, window.size, false);
  }
  Shape shape{images.extent(0), 0, 0, kernel.extent(1)};
  for (int axis = 0; axis < 2; ++axis) {
    shape[axis + 1] = (images.extent(axis + 1) - 1) * window.strides[axis] + window.span(axis) -
                      2 * window.before[axis];
    call.require(shape[axis + 1] >= 1, "The padding leaves no output");
  }
  const Value taps = transpose(kernel, {2, 3, 1, 0});
  return as_given(channels_first(conv_input_grad(images, taps, window, shape)), planar);
}

// Replaces an axis by two: the window's positions, then its taps.
Value unfolded(const Call& call, Value x, int axis, const Window& window, int side) {
  const Index extent = x.extent(axis);
  call.require(window.span(side) <= window.padded(side, extent),
               "The kernel must fit in the padded input");
  Shape margin(x.rank(), 0);
  margin[axis] = window.before[side];
  const DType dtype = counting_type(window.padded(side, extent));
  const Index places = window.positions(side, extent);
  const Value picks =
      madd(positions(call.graph, dtype, places, 0, 2), window.strides[side],
           positions(call.graph, dtype, window.size[side], 1, 2) * window.dilation[side]);
  Shape shape = x.shape();
  shape[axis] = window.size[side];
  shape.insert(shape.begin() + axis, places);
  return reshape(take(pad(x, margin, margin), axis, cast(picks, DType::i32)), shape);
}

Value im2col(Call& call) {
  const bool planar = call.flag("is_2D");
  const Value kernel = as_images(call, "a", planar);
  const Value images = as_images(call, "b", planar);
  call.require(kernel.extent(1) == images.extent(1), "`a` and `b` must have the same channels");
  call.result_dtype = call.dtype("dst_type");
  const Window window = window_of(call, {kernel.extent(2), kernel.extent(3)}, planar);
  const Value patches = transpose(
      unfolded(call, unfolded(call, images, 3, window, 1), 2, window, 0), {0, 2, 4, 1, 3, 5});
  Shape shape{patches.extent(0), patches.extent(1), patches.extent(2),
              images.extent(1) * window.size[0] * window.size[1]};
  if (!planar) shape.erase(shape.begin() + 1);
  return reshape(patches, shape);
}

// An average counts the padding.
Value pooled(Call& call, bool planar) {
  const Value a = call.floats4("a");
  const Pair size{planar ? call.whole("k1", 1, longest_step) : 1,
                  call.whole("k0", 1, longest_step)};
  const Window window = window_of(call, size, planar);
  const bool average = call.flag("op");
  const Value images = reshape(a, {1, a.extent(0) * a.extent(1), a.extent(2), a.extent(3)});
  const Value whole = padded_pool(average ? Fn::add : Fn::max, channels_last(images), window);
  const Node node = call.graph.producer(whole.id);
  // Only the definition has a gradient.
  Value result = channels_first(definition(node, call.graph.handles(node.inputs))[0]);
  if (average) result = result / static_cast<double>(size[0] * size[1]);
  return reshape(result, {a.extent(0), a.extent(1), result.extent(2), result.extent(3)});
}

// Keys' cubic with a = -0.75, at distances up to 2.
Value cubic_weight(Value d) {
  return select(less(d, 1), (d * 1.25 - 2.25) * d * d + 1, ((d * -0.75 + 3.75) * d - 6) * d + 3);
}

// Pixels are sampled at their centres, and edges repeat.
Value resized(Value x, int axis, Index factor, Index mode) {
  const Index extent = x.extent(axis);
  const Value centre = (positions(*x.graph, x.dtype(), extent * factor, axis, 4) + 0.5) / factor;
  const auto at = [&](Value place) {
    return take(x, axis, cast(min(max(place, 0), extent - 1), DType::i32));
  };
  if (mode == 0) return at(floor(centre));
  Value total;
  for (Index tap = 1 - mode; tap <= mode; ++tap) {
    const Value place = floor(centre - 0.5) + tap;
    const Value distance = abs(centre - 0.5 - place);
    const Value term = at(place) * (mode == 1 ? 1 - distance : cubic_weight(distance));
    total = total ? total + term : term;
  }
  return total;
}

// These take [channels, width, height].
Value into_windows(Call& call) {
  const Value a = call.floats4("a");
  call.require(a.extent(0) == 1, "`a` must be [channels, width, height]");
  const Index w = call.whole("w", 1, longest_step);
  const Index down = ceil_div(a.extent(1), w);
  const Index across = ceil_div(a.extent(2), w);
  const Value whole =
      pad(a, {0, 0, 0, 0}, {0, down * w - a.extent(1), across * w - a.extent(2), 0});
  return reshape(transpose(reshape(whole, {down, w, across, w, a.extent(3)}), {0, 2, 1, 3, 4}),
                 {down * across, w, w, a.extent(3)});
}

Value from_windows(Call& call) {
  const Value a = call.floats4("a");
  const Index w = call.whole("w", 1, longest_step);
  const Index down = ceil_div(call.whole("h0", 1), w);
  const Index across = ceil_div(call.whole("w0", 1), w);
  call.require(a.shape() == Shape{down * across, w, w, a.extent(3)},
               "`a` must hold the windows that cover the image");
  const Value whole =
      reshape(transpose(reshape(a, {down, across, w, w, a.extent(3)}), {0, 2, 1, 3, 4}),
              {down * w, across * w, a.extent(3)});
  return slice(slice(whole, 0, 0, call.whole("h0")), 1, 0, call.whole("w0"));
}

Value relative_positions(Call& call) {
  const Value a = call.floats4("a");
  const Index size = call.whole("kh", 1);
  call.require(call.whole("qh", 1) == size && a.shape() == Shape{1, 1, 2 * size - 1, a.extent(3)},
               "`qh` must equal `kh`, and `a` have 2 * kh - 1 rows");
  call.result_dtype = call.tensor("a")->dtype();
  const DType dtype = counting_type(2 * size);
  const Value rows = positions(call.graph, dtype, size, 0, 2) -
                     positions(call.graph, dtype, size, 1, 2) + (size - 1);
  return reshape(take(a, 2, cast(rows, DType::i32)), {size, size, a.extent(3)});
}

Value with_relative_positions(Call& call) {
  const Value a = call.floats4("a");
  const Value across = call.floats4("pw");
  const Value down = call.floats4("ph");
  const Index side = across.extent(3);
  const Index queries = element_count(across.shape()) / side;
  call.require(
      across.shape() == down.shape() &&
          a.shape() == Shape{1, across.extent(0), across.extent(1) * across.extent(2), side * side},
      "`pw` and `ph` must be [k, width, height, n], and `a` [k * k, width * height, n]");
  return reshape(reshape(a, {queries, side, side}) + reshape(across, {queries, 1, side}) +
                     reshape(down, {queries, side, 1}),
                 a.shape());
}

}  // namespace

void define_image_ops(Operations& table) {
  for (const bool planar : {false, true}) {
    const std::string rank = planar ? "_2d" : "_1d";
    for (const char* suffix : {"", "_direct"}) {
      define(table, "conv" + rank + suffix,
             [=](Call& call) { return convolved(call, planar, false); });
      define(table, "conv" + rank + "_dw" + suffix,
             [=](Call& call) { return convolved(call, planar, true); });
    }
    define(table, "pool" + rank, [=](Call& call) { return pooled(call, planar); });
  }
  define(table, "conv_1d_1s", [](Call& call) { return convolved(call, false, false, 1); });
  define(table, "conv_1d_2s", [](Call& call) { return convolved(call, false, false, 2); });
  define(table, "conv_transpose_1d", [](Call& call) { return transposed_conv(call, false); });
  define(table, "conv_transpose_2d_p0", [](Call& call) { return transposed_conv(call, true); });
  define(table, "im2col", im2col);
  define(table, "upscale", [](Call& call) {
    const Index factor = call.whole("scale_factor", 1, 4096);
    const Index mode = call.whole("mode", 0, 2);
    return resized(resized(call.floats4("a"), 3, factor, mode), 2, factor, mode);
  });
  define(table, "win_part", into_windows);
  define(table, "win_unpart", from_windows);
  define(table, "get_rel_pos", relative_positions);
  define(table, "add_rel_pos", with_relative_positions);
}

}  // namespace kiln::context
