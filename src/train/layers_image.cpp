// Convolution, pooling and augmentation. A sequence is treated as an image one pixel high.
#include <algorithm>

#include "train/layer_context.h"

namespace kiln {
namespace {

Pair pair_of(const Settings& config, const char* name, int axes) {
  if (!config.has(name)) return {1, 1};
  const Shape sizes = config.sizes(name);
  if (count(sizes) != axes) fail(ErrorKind::argument, "`", name, "` must have length ", axes, ".");
  return axes == 1 ? Pair{1, sizes[0]} : Pair{sizes[0], sizes[1]};
}

Value images_of(const LayerContext& context, int axes) {
  if (axes == 2) return context.input_with(3, "height x width x channels");
  const Value x = context.input_with(2, "time x features");
  return reshape(x, {x.extent(0), 1, x.extent(1), x.extent(2)});
}

Value with_axes(Value images, int axes) {
  return axes == 2 ? images
                   : reshape(images, {images.extent(0), images.extent(2), images.extent(3)});
}

void require_room(const Window& window, Value images, const char* size) {
  for (int axis = 0; axis < 2; ++axis) {
    const Index room = window.padded(axis, images.extent(axis + 1));
    if (window.span(axis) <= room) continue;
    fail(ErrorKind::shape, "`", size, "` spans ", window.span(axis), ", but the input has only ",
         room, " along that axis.");
  }
}

Window unpadded_window(const Settings& config, const char* size, int axes) {
  return {pair_of(config, size, axes), pair_of(config, "strides", axes),
          pair_of(config, "dilation", axes)};
}

Window window_over(Value images, const Settings& config, const char* size, int axes) {
  Window window = unpadded_window(config, size, axes);
  const std::string padding = config.word_or("padding", "valid");
  if (padding == "same") window = with_same_padding(window, images);
  if (padding == "causal") window.before[1] = window.span(1) - 1;
  require_room(window, images, size);
  return window;
}

// Padded steps read as zeros, just as the space beyond a sequence's ends does.
Value masked_images(const LayerContext& context, int axes) {
  const Value images = images_of(context, axes);
  const Value mask = context.input().mask;
  return mask ? gate(images, reshape(mask, {images.extent(0), 1, images.extent(2), 1})) : images;
}

// A window is real if the step that it stands for is; without padding, if all of its steps are.
Value window_mask(const LayerContext& context, const Window& window) {
  const Value mask = context.input().mask;
  if (!mask) return {};
  Value steps = reshape(mask, {mask.extent(0), 1, mask.extent(1), 1});
  const bool valid = context.config().word_or("padding", "valid") == "valid";
  steps = -max_pool(-steps, valid ? window : Window{{1, 1}, window.strides});
  return reshape(steps, {steps.extent(0), steps.extent(2)});
}

template <int axes>
Signal conv_layer(LayerContext& context) {
  const Settings& config = context.config();
  const Value images = masked_images(context, axes);
  const Window window = window_over(images, config, "kernel_size", axes);
  const Index filters = config.size("filters");
  const Index taps = window.size[0] * window.size[1];
  const Shape shape{window.size[0], window.size[1], images.extent(3), filters};
  const Value kernel = context.kernel("kernel", {shape.end() - axes - 2, shape.end()},
                                      glorot(taps * shape[2], taps * filters));
  const Value y = conv(images, reshape(kernel, shape), context.bias("bias", filters), window);
  // The activation comes before any reshape, so that it joins the convolution's kernel.
  Signal out = context.activated(y, window_mask(context, window));
  out.value = with_axes(out.value, axes);
  if (out.logits) out.logits = with_axes(out.logits, axes);
  return out;
}

Signal depthwise_conv(LayerContext& context) {
  const Settings& config = context.config();
  Value images = images_of(context, 2);
  const Window window = window_over(images, config, "kernel_size", 2);
  const Index copies = config.size("depth_multiplier");
  const Index channels = images.extent(3) * copies;
  const Index taps = window.size[0] * window.size[1];
  const Value kernel =
      context.kernel("kernel", {window.size[0], window.size[1], images.extent(3), copies},
                     glorot(taps, taps * copies));
  Shape shape = images.shape();
  images = reshape(images, {shape[0], shape[1], shape[2], shape[3], 1});
  images = broadcast(images, {shape[0], shape[1], shape[2], shape[3], copies});
  shape[3] = channels;
  Value y = depthwise(reshape(images, shape),
                      reshape(kernel, {window.size[0], window.size[1], channels}), window);
  if (const Value bias = context.bias("bias", channels)) y = y + bias;
  return context.activated(y);
}

Signal transposed_conv(LayerContext& context) {
  const Settings& config = context.config();
  Window window = unpadded_window(config, "kernel_size", 2);
  const Value x = images_of(context, 2);
  const Index filters = config.size("filters");
  const Index taps = window.size[0] * window.size[1];
  const Value kernel =
      context.kernel("kernel", {window.size[0], window.size[1], filters, x.extent(3)},
                     glorot(taps * x.extent(3), taps * filters));
  Shape shape{x.extent(0), 0, 0, filters};
  for (int axis = 0; axis < 2; ++axis) {
    const Index overhang = std::max<Index>(0, window.span(axis) - window.strides[axis]);
    const Index cut = config.word("padding") == "same" ? overhang : 0;
    window.before[axis] = cut / 2;
    window.after[axis] = cut - cut / 2;
    shape[axis + 1] = x.extent(axis + 1) * window.strides[axis] + overhang - cut;
  }
  Value y = conv_input_grad(x, kernel, window, shape);
  if (const Value bias = context.bias("bias", filters)) y = y + bias;
  return context.activated(y);
}

template <int axes, Value (*pool)(Value, const Window&)>
Signal pool_layer(LayerContext& context) {
  const Value images = images_of(context, axes);
  const Window window = window_over(images, context.config(), "pool_size", axes);
  return {with_axes(pool(context.is_only_reader() ? trimmed_for(window, images) : images, window),
                    axes),
          window_mask(context, window)};
}

template <int axes, Fn fn>
Signal global_pool(LayerContext& context) {
  const Value x = images_of(context, axes);
  const Shape flat{x.extent(0), x.extent(3)};
  if (!context.input().mask) {
    return {reshape(fn == Fn::add ? mean(x, {1, 2}) : reduce(fn, x, {1, 2}), flat)};
  }
  const Value mask = reshape(context.input().mask, {x.extent(0), 1, x.extent(2), 1});
  const Value steps = sum(mask, {2});
  if (fn == Fn::add) return {reshape(sum(gate(x, mask), {2}) / max(steps, 1), flat)};
  return {reshape(gate(reduce(fn, select(mask, x, -1e30), {2}), steps), flat)};
}

Signal upsampling(LayerContext& context) {
  const Value x = images_of(context, 2);
  const Pair size = pair_of(context.config(), "size", 2);
  const Shape s = x.shape();
  const Value repeated = broadcast(reshape(x, {s[0], s[1], 1, s[2], 1, s[3]}),
                                   {s[0], s[1], size[0], s[2], size[1], s[3]});
  return {reshape(repeated, {s[0], s[1] * size[0], s[2] * size[1], s[3]})};
}

// 0, 1, ... along one axis of [n, height, width].
Value positions_along(Value images, int axis, Index length) {
  Shape shape(3, 1);
  shape[axis] = length;
  return reshape(iota(*images.graph, images.dtype(), length), shape);
}

// The pixels of each image at `ys` and `xs`, which broadcast to [n, height, width].
Value pixels_at(Value images, Value ys, Value xs) {
  const Value image = positions_along(images, 0, images.extent(0));
  const Value line = madd(image, static_cast<double>(images.extent(1)), ys);
  return rows_at(images, madd(line, static_cast<double>(images.extent(2)), xs));
}

Signal random_flip(LayerContext& context) {
  const Value x = images_of(context, 2);
  if (!context.training()) return {x};
  const auto along = [&](int axis, const char* unless_mode) {
    const Value ahead = positions_along(x, axis, x.extent(axis));
    if (context.config().word("mode") == unless_mode) return ahead;
    const Value back = static_cast<double>(x.extent(axis) - 1) - ahead;
    return select(context.random({x.extent(0), 1, 1}) - 0.5, back, ahead);
  };
  const Value ys = along(1, "horizontal");
  return {pixels_at(x, ys, along(2, "vertical"))};
}

Signal random_crop(LayerContext& context) {
  const Pair size = pair_of(context.config(), "size", 2);
  const auto margin = static_cast<Index>(context.config().number("margin"));
  const Shape border{0, margin, margin, 0};
  Value x = pad(images_of(context, 2), border, border);
  require_room({size}, x, "size");
  if (!context.training()) {
    x = slice(x, 1, (x.extent(1) - size[0]) / 2, size[0]);
    return {slice(x, 2, (x.extent(2) - size[1]) / 2, size[1])};
  }
  const auto along = [&](int axis) {
    const auto choices = static_cast<double>(x.extent(axis) - size[axis - 1] + 1);
    const Value draw = min(context.random({x.extent(0), 1, 1}) * choices, choices - 1);
    return cast(cast(draw, DType::i32), x.dtype()) + positions_along(x, axis, size[axis - 1]);
  };
  const Value ys = along(1);
  return {pixels_at(x, ys, along(2))};
}

}  // namespace

std::span<const LayerType> image_layers() {
  static constexpr LayerType table[] = {{"conv_1d", conv_layer<1>},
                                        {"conv_2d", conv_layer<2>},
                                        {"depthwise_conv_2d", depthwise_conv},
                                        {"conv_2d_transpose", transposed_conv},
                                        {"max_pooling_1d", pool_layer<1, max_pool>},
                                        {"max_pooling_2d", pool_layer<2, max_pool>},
                                        {"average_pooling_1d", pool_layer<1, average_pool>},
                                        {"average_pooling_2d", pool_layer<2, average_pool>},
                                        {"global_max_pooling_1d", global_pool<1, Fn::max>},
                                        {"global_max_pooling_2d", global_pool<2, Fn::max>},
                                        {"global_average_pooling_1d", global_pool<1, Fn::add>},
                                        {"global_average_pooling_2d", global_pool<2, Fn::add>},
                                        {"upsampling_2d", upsampling},
                                        {"random_flip", random_flip},
                                        {"random_crop", random_crop}};
  return table;
}

}  // namespace kiln
