// Operators that resample images, and those of detectors.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/interrupt.h"
#include "onnx/host.h"
#include "onnx/windows.h"

namespace kiln::onnx {
namespace {

using C = const Call&;
using X = const Tensor&;

enum Filter { nearest, linear, cubic };

// The weight of a sample at some distance. `a` is the cubic's coefficient.
double filter_weight(int filter, double distance, double a) {
  const double d = std::fabs(distance);
  if (filter == linear) return std::max(0.0, 1 - d);
  if (d <= 1) return ((a + 2) * d - (a + 3)) * d * d + 1;
  return d < 2 ? a * (((d - 5) * d + 8) * d - 4) : 0;
}

// One axis of a Resize.
struct Stretch {
  Index from;
  Index to;
  double scale = 1;
  double start = 0;
  double end = 1;
};

enum Transformation { half_pixel, symmetric, pytorch, corners, asymmetric, crop, half_for_nearest };

double source_of(int transformation, const Stretch& axis, double x) {
  const auto last = static_cast<double>(axis.from - 1);
  const double exact = axis.scale * static_cast<double>(axis.from);
  const double centred = (x + 0.5) / axis.scale - 0.5;
  switch (transformation) {
    case symmetric:
      return centred + (last + 1) / 2 * (1 - static_cast<double>(axis.to) / exact);
    case pytorch:
      return axis.to > 1 ? centred : 0;
    case corners:
      return axis.to > 1 ? x * last / (exact - 1) : 0;
    case asymmetric:
      return x / axis.scale;
    case crop:
      return last * (axis.start + (axis.end - axis.start) * (axis.to > 1 ? x / (exact - 1) : 0.5));
    case half_for_nearest:
      return centred + 0.5;
    default:
      return centred;
  }
}

Index nearest_source(int rounding, double x) {
  const double rounded[] = {std::ceil(x - 0.5), std::floor(x + 0.5), std::floor(x), std::ceil(x)};
  return truncated(rounded[rounding]);
}

// A weighted sum of shifted copies, with a copy for each tap of the filter.
Tensor interpolated(C call, X x, int axis, const Stretch& stretch, int filter,
                    const Reals& sources) {
  const double widening = call.flag("antialias") ? std::max(1.0, 1 / stretch.scale) : 1;
  const Index reach = truncated(std::ceil(filter * widening));
  const Shape shape{checked_count({2, reach}), stretch.to};
  Integers places(checked_count(shape));
  Reals weights(places.size());
  const double a = call.real("cubic_coeff_a", -0.75);
  const bool excludes = call.flag("exclude_outside");
  for (Index at = 0; at < stretch.to; ++at) {
    const double source = std::clamp(sources[at], -0x1p40, 0x1p40);
    double total = 0;
    for (Index tap = 0; tap < shape[0]; ++tap) {
      const Index place = truncated(std::floor(source)) + 1 - reach + tap;
      const Index i = tap * stretch.to + at;
      places[i] = std::clamp<Index>(place, 0, stretch.from - 1);
      if (excludes && places[i] != place) continue;
      total += weights[i] =
          filter_weight(filter, (static_cast<double>(place) - source) / widening, a);
    }
    for (Index tap = 0; total != 0 && tap < shape[0]; ++tap)
      weights[tap * stretch.to + at] /= total;
  }
  Tensor result;
  for (Index tap = 0; tap < shape[0]; ++tap) {
    const Index first = tap * stretch.to;
    const Tensor samples =
        take(x, axis, integer_vector({&places[first], &places[first] + stretch.to}));
    const Array row(x.type(), {stretch.to}, Reals(&weights[first], &weights[first] + stretch.to));
    const Tensor weight = along(row, axis, x.rank());
    result = result ? madd(samples, weight, result) : samples * weight;
  }
  return result;
}

Tensor resized_axis(C call, X x, int axis, const Stretch& stretch, int filter) {
  const bool early = call.opset() < 11;
  const int transformation = early
                                 ? asymmetric
                                 : call.choice("coordinate_transformation_mode",
                                               {"half_pixel", "half_pixel_symmetric",
                                                "pytorch_half_pixel", "align_corners", "asymmetric",
                                                "tf_crop_and_resize", "tf_half_pixel_for_nn"});
  if (stretch.scale == 1 && stretch.from == stretch.to && stretch.start == 0 && stretch.end == 1)
    return x;
  if (stretch.to == 0) return slice(x, axis, 0, 0);
  require(stretch.from > 0, "An empty axis can't be resized.");
  const int rounding = early ? (stretch.scale < 1 ? 3 : 2)
                             : call.choice("nearest_mode", {"round_prefer_floor",
                                                            "round_prefer_ceil", "floor", "ceil"});
  Reals sources;
  Integers places;
  Integers outside;
  for (Index at = 0; at < stretch.to; ++at) {
    const double source =
        sources.emplace_back(source_of(transformation, stretch, static_cast<double>(at)));
    places.push_back(std::clamp<Index>(nearest_source(rounding, source), 0, stretch.from - 1));
    outside.push_back(source < 0 || source > static_cast<double>(stretch.from - 1) ? 1 : 0);
  }
  Tensor y = filter == nearest ? take(x, axis, integer_vector(places))
                               : interpolated(call, x, axis, stretch, filter, sources);
  if (transformation != crop) return y;
  return select(along(Array(Type::boolean, {stretch.to}, outside), axis, x.rank()),
                call.real("extrapolation_value", 0), y);
}

std::vector<Stretch> stretches_of(C call, const Axes& axes) {
  const auto given = [&](int input) { return call.optional(input) && call[input].size() > 0; };
  const int scales_input = call.opset() < 11 ? 1 : 2;
  const Reals scales =
      given(scales_input) ? call[scales_input].read().reals() : call.reals("scales");
  const Integers sizes = scales.empty() ? call[3].integers() : Integers{};
  require(std::max(scales.size(), sizes.size()) == axes.size(),
          "It needs a scale or size for each axis.");
  const bool crops = call.word("coordinate_transformation_mode", "") == "tf_crop_and_resize";
  const Reals region = crops ? call[1].read().reals() : Reals{};
  std::vector<Stretch> stretches;
  for (int i = 0; i < count(axes); ++i) {
    Stretch stretch{call[0].extent(axes[i]), sizes.empty() ? 0 : sizes[i]};
    const auto from = static_cast<double>(stretch.from);
    stretch.scale =
        sizes.empty() ? scales[i] : (from == 0 ? 1 : static_cast<double>(stretch.to) / from);
    // The product is rounded to f32, as the scale was.
    if (sizes.empty()) stretch.to = truncated(static_cast<float>(from * stretch.scale));
    if (crops) stretch.start = region.at(i);
    if (crops) stretch.end = region.at(i + axes.size());
    require(stretch.scale >= 0, "A scale or size is negative.");
    stretches.push_back(stretch);
  }
  const int policy =
      call.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (policy == 0 || sizes.empty()) return stretches;
  const auto [least, most] = std::ranges::minmax(stretches, {}, &Stretch::scale);
  for (Stretch& stretch : stretches) {
    stretch.scale = policy == 1 ? least.scale : most.scale;
    stretch.to = truncated(stretch.scale * static_cast<double>(stretch.from) + 0.5);
  }
  return stretches;
}

Tensor resize(C call) {
  const Axes axes = call.has("axes") ? call.integers("axes") : axes_between(0, call[0].rank());
  const std::vector<Stretch> stretches = stretches_of(call, axes);
  const int filter = call.choice("mode", {"nearest", "linear", "cubic"});
  const Type type = call[0].type();
  const bool rounds = filter != nearest && !is_real(type);
  Tensor x = rounds ? cast(call[0], Type::f32) : call[0];
  for (int i = count(axes) - 1; i >= 0; --i) {
    require(x.extent(axes[i]) == stretches[i].from, "An axis is named twice.");
    checked_count({stretches[i].to, x.size() / std::max<Index>(1, stretches[i].from)});
    x = resized_axis(call, x, x.axis(axes[i]), stretches[i], filter);
  }
  return rounds ? cast(clamp(round(x), lowest(type), highest(type)), type) : x;
}

Tensor affine_grid(C call) {
  const Shape size = call[1].integers();
  require(count(size) == 4 || count(size) == 5, "It needs a size of four or five axes.");
  const Shape space(size.begin() + 2, size.end());
  const Type type = call[0].type();
  const bool aligned = call.flag("align_corners");
  Tensors coordinates;
  for (int axis = count(space) - 1; axis >= 0; --axis) {
    const auto extent = static_cast<double>(space[axis]);
    const Tensor steps = counting(space[axis], Type::f64) * 2.0;
    const Tensor places = aligned ? steps / std::max(1.0, extent - 1) : (steps + 1.0) / extent;
    coordinates.push_back(broadcast(along(cast(places - 1.0, type), axis, count(space)), space));
  }
  coordinates.push_back(full(type, space, 1));
  const Tensor points = reshape(stack(coordinates, -1), {element_count(space), count(coordinates)});
  Shape shape = space;
  shape.insert(shape.begin(), call[0].extent(0));
  shape.push_back(count(space));
  return reshape(matmul(points, move_axis(call[0], 1, 2)), shape);
}

// Pixels, as offsets in one plane, whose weighted sum is a sample.
struct Tap {
  Index offset;
  double weight;
};
using Taps = std::vector<Tap>;

enum Padding { zeros, border, reflection };

struct Sampler {
  Shape extents;
  int filter = linear;
  int padding = zeros;
  bool aligned = false;

  double folded(double x, double extent) const {
    if (padding == reflection) {
      const double low = aligned ? 0 : -0.5;
      const double range = aligned ? extent - 1 : extent;
      const double phase = range == 0 ? 0 : std::fmod(std::fabs(x - low), 2 * range);
      x = low + (phase > range ? 2 * range - phase : phase);
    }
    return padding == zeros ? x : std::clamp(x, 0.0, extent - 1);
  }

  // `point` is in pixels, for each axis.
  Taps taps_at(const Reals& point) const {
    Taps taps{{0, 1}};
    for (int axis = 0; axis < count(extents); ++axis) {
      const auto extent = static_cast<double>(extents[axis]);
      const double x = filter == cubic ? point[axis] : folded(point[axis], extent);
      const Taps earlier = std::exchange(taps, {});
      for (int i = 0; i < std::max(1, 2 * filter); ++i) {
        const double place = filter == nearest ? std::nearbyint(x) : std::floor(x) + 1 - filter + i;
        const double weight = filter == nearest ? 1 : filter_weight(filter, place - x, -0.75);
        const double pixel = folded(place, extent);
        if (!(pixel >= 0 && pixel < extent)) continue;
        for (const Tap& tap : earlier)
          taps.push_back({tap.offset * extents[axis] + truncated(pixel), tap.weight * weight});
      }
    }
    return taps;
  }
};

double sample(const Reals& images, Index start, const Taps& taps) {
  double total = 0;
  for (const Tap& tap : taps) total += images[start + tap.offset] * tap.weight;
  return total;
}

Tensor grid_sample(C call) {
  const Reals images = call[0].read().reals();
  const Reals grid = call[1].read().reals();
  constexpr int filters[] = {linear, linear, nearest, cubic, cubic};
  const Sampler sampler{
      spatial_shape(call[0]),
      filters[call.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"})],
      call.choice("padding_mode", {"zeros", "border", "reflection"}), call.flag("align_corners")};
  const int rank = count(sampler.extents);
  require(call[1].rank() == rank + 2 && call[1].extent(-1) == rank &&
              call[1].extent(0) == call[0].extent(0) && call[0].extents(2, rank + 2) > 0,
          "The grid does not fit the images.");
  const Index channels = call[0].extent(1);
  const Index points = call[1].extents(1, rank + 1);
  const Index plane = element_count(sampler.extents);
  Shape shape(call[1].shape().begin(), call[1].shape().end() - 1);
  shape.insert(shape.begin() + 1, channels);
  Reals result(checked_count(shape));
  Reals point(rank);
  for (Index at = 0; at < shape[0] * points; ++at) {
    poll_interrupt();
    for (int axis = 0; axis < rank; ++axis) {
      const double unit = (grid[at * rank + rank - 1 - axis] + 1) / 2;
      const auto extent = static_cast<double>(sampler.extents[axis]);
      point[axis] = static_cast<float>(sampler.aligned ? unit * (extent - 1) : unit * extent - 0.5);
    }
    const Taps taps = sampler.taps_at(point);
    for (Index c = at / points * channels; c < (at / points + 1) * channels; ++c)
      result[c * points + at % points] = sample(images, c * plane, taps);
  }
  return Array(call[0].type(), shape, result);
}

// The host samples the displaced windows, and a product applies the kernel.
Tensor deform_conv(C call) {
  const Tensor& x = call[0];
  const Reals images = x.read().reals();
  const Reals offsets = call[2].read().reals();
  const Reals mask = call.optional(4) ? call[4].read().reals() : Reals{};
  const Sampler sampler{spatial_shape(x)};
  const Sweeps sweeps = sweeps_of(call, spatial_shape(call[1]), sampler.extents);
  const int rank = count(sweeps);
  const Index taps = element_count(spatial_shape(call[1]));
  const Index groups = call.integer("group", 1);
  const Index offset_groups = call.integer("offset_group", 1);
  Shape shape{x.extent(0), call[1].extent(0)};
  for (const Sweep& sweep : sweeps) shape.push_back(sweep.positions);
  const Index points = checked_count({shape.begin() + 2, shape.end()});
  require(groups > 0 && offset_groups > 0 && x.extent(1) % offset_groups == 0,
          "The groups do not fit.");
  const Index windows = checked_count({x.extent(0), offset_groups, taps, points});
  require(std::ssize(offsets) == windows * rank && (mask.empty() || std::ssize(mask) == windows),
          "The offsets or the mask do not fit.");
  const Index channels = x.extent(1) / offset_groups;
  const Index plane = element_count(sampler.extents);
  Reals columns(checked_count({x.extent(0), x.extent(1), taps, points}));
  Reals point(rank);
  for (Index at = 0; at < windows; ++at) {
    poll_interrupt();
    Index position = at % points;
    Index tap = at / points % taps;
    for (int axis = rank - 1; axis >= 0; --axis) {
      const Sweep& sweep = sweeps[axis];
      point[axis] =
          static_cast<double>(sweep.source(position % sweep.positions, tap % sweep.size)) +
          offsets[(at / points * rank + axis) * points + at % points];
      position /= sweep.positions;
      tap /= sweep.size;
    }
    const Taps pixels = sampler.taps_at(point);
    const Index first = at / points / taps * channels;
    for (Index c = first; c < first + channels; ++c)
      columns[c * taps * points + at % (taps * points)] =
          sample(images, c * plane, pixels) * (mask.empty() ? 1 : mask[at]);
  }
  const Index depth = x.extent(1) / groups * taps;
  const Tensor y = reshape(matmul(reshape(call[1], {groups, shape[1] / groups, depth}),
                                  Array(x.type(), {shape[0], groups, depth, points}, columns)),
                           shape);
  return call.optional(3) ? y + along(call[3], 1, y.rank()) : y;
}

// `bin(region, row, column)` gives the pixels of a bin, and whether to take their maximum.
template <class Bin>
Tensor pooled_regions(C call, const Integers& image_numbers, Index height, Index width,
                      const Bin& bin) {
  require(call[0].rank() == 4 && call[0].extents(2, 4) > 0, "It needs images of four axes.");
  const Reals images = call[0].read().reals();
  const Index channels = call[0].extent(1);
  const Index plane = call[0].extents(2, 4);
  const Shape shape{std::ssize(image_numbers), channels, height, width};
  Reals result(checked_count(shape));
  const Index bins = height * width;
  for (Index at = 0; at < shape[0] * bins; ++at) {
    poll_interrupt();
    const Index region = at / bins;
    const Index first = checked_index(image_numbers[region], call[0].extent(0)) * channels;
    const auto [taps, maximum] = bin(region, at % bins / width, at % width);
    for (Index c = 0; c < channels && !taps.empty(); ++c) {
      const Index start = (first + c) * plane;
      double value = maximum ? -INFINITY : sample(images, start, taps);
      for (Index i = 0; maximum && i < std::ssize(taps); ++i)
        value = std::max(value, images[start + taps[i].offset] * taps[i].weight);
      result[(region * channels + c) * bins + at % bins] = value;
    }
  }
  return Array(call[0].type(), shape, result);
}

Tensor roi_align(C call) {
  const Integers image_numbers = call[2].integers();
  const Reals boxes = reshape(call[1], {std::ssize(image_numbers), 4}).read().reals();
  const Sampler sampler{spatial_shape(call[0]), linear, border};
  const Index bins[] = {call.integer("output_height", 1), call.integer("output_width", 1)};
  const bool maximum = call.choice("mode", {"avg", "max"}) == 1;
  const bool centred = call.opset() >= 16 && call.choice("coordinate_transformation_mode",
                                                         {"half_pixel", "output_half_pixel"}) == 0;
  const double scale = call.real("spatial_scale", 1);
  const Index ratio = call.integer("sampling_ratio", 0);
  return pooled_regions(
      call, image_numbers, bins[0], bins[1], [&](Index region, Index row, Index column) {
        Reals places[2];
        for (int axis = 0; axis < 2; ++axis) {
          const double low = boxes[region * 4 + 1 - axis] * scale;
          const double length = boxes[region * 4 + 3 - axis] * scale - low;
          const double size =
              (centred ? length : std::max(length, 1.0)) / static_cast<double>(bins[axis]);
          const Index samples = ratio > 0 ? ratio : truncated(std::ceil(static_cast<float>(size)));
          require(samples <= 2048, "A bin of a region is over 2048 pixels wide.");
          for (Index i = 0; i < samples; ++i) {
            const double part = (static_cast<double>(i) + 0.5) / static_cast<double>(samples);
            places[axis].push_back(low - (centred ? 0.5 : 0) +
                                   size * (static_cast<double>(axis == 0 ? row : column) + part));
          }
        }
        const double share =
            maximum ? 1 : 1 / static_cast<double>(places[0].size() * places[1].size());
        const auto inside = [&](int axis, double at) {
          return at >= -1 && at <= static_cast<double>(sampler.extents[axis]);
        };
        Taps taps;
        for (const double y : places[0]) {
          for (const double x : places[1]) {
            for (const Tap& tap :
                 inside(0, y) && inside(1, x) ? sampler.taps_at({y, x}) : Taps{{0, 0}})
              taps.push_back({tap.offset, tap.weight * share});
          }
        }
        return std::pair(taps, maximum);
      });
}

Tensor max_roi_pool(C call) {
  const Reals boxes = reshape(call[1], {call[1].extent(0), 5}).read().reals();
  const Integers bins = call.integers("pooled_shape");
  const double scale = call.real("spatial_scale", 1);
  const Integers image_numbers = pick(call[1], 1, 0).integers();
  return pooled_regions(
      call, image_numbers, bins.at(0), bins.at(1), [&](Index region, Index row, Index column) {
        const auto edge = [&](int axis, Index bin, bool upper) {
          const double low = std::round(boxes[region * 5 + 2 - axis] * scale);
          const double length =
              std::max(std::round(boxes[region * 5 + 4 - axis] * scale) - low + 1, 1.0);
          const float at =
              static_cast<float>(length) / static_cast<float>(bins[axis]) * static_cast<float>(bin);
          return std::clamp<Index>(truncated(low + (upper ? std::ceil(at) : std::floor(at))), 0,
                                   call[0].extent(axis + 2));
        };
        Taps taps;
        for (Index y = edge(0, row, false); y < edge(0, row + 1, true); ++y) {
          for (Index x = edge(1, column, false); x < edge(1, column + 1, true); ++x)
            taps.push_back({y * call[0].extent(3) + x, 1});
        }
        return std::pair(taps, true);
      });
}

struct Box {
  float low[2];
  float high[2];

  float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }
  bool overlaps(const Box& other, float threshold) const {
    float shared = 1;
    for (int i = 0; i < 2; ++i)
      shared *= std::max(0.0F, std::min(high[i], other.high[i]) - std::max(low[i], other.low[i]));
    return shared > 0 && shared / (area() + other.area() - shared) > threshold;
  }
};

Tensor non_max_suppression(C call) {
  const Reals scores = call[1].read().reals();
  const Index length = call[1].extent(2);
  const Index classes = call[1].extent(1);
  require(call[1].rank() == 3 && call[0].shape() == Shape{call[1].extent(0), length, 4},
          "The boxes do not fit the scores.");
  const Reals corners = call[0].read().reals();
  const Index most = call.optional(2) ? call[2].integer() : 0;
  const auto overlap = static_cast<float>(call.optional(3) ? call[3].real() : 0);
  const double least = call.optional(4) ? call[4].real() : -INFINITY;
  const bool centred = call.flag("center_point_box");
  std::vector<Box> boxes(corners.size() / 4);
  for (std::size_t i = 0; i < 2 * boxes.size(); ++i) {
    const double a = corners[i / 2 * 4 + i % 2];
    const double b = corners[i / 2 * 4 + i % 2 + 2];
    boxes[i / 2].low[i % 2] = static_cast<float>(centred ? a - b / 2 : std::min(a, b));
    boxes[i / 2].high[i % 2] = static_cast<float>(centred ? a + b / 2 : std::max(a, b));
  }
  Integers chosen;
  for (Index list = 0; list * length < std::ssize(scores); ++list) {
    const double* const score = &scores[list * length];
    Integers order(length);
    std::iota(order.begin(), order.end(), 0);
    std::erase_if(order, [&](Index i) { return !(score[i] > least); });
    std::ranges::sort(order, [&](Index a, Index b) {
      return score[a] > score[b] || (score[a] == score[b] && a < b);
    });
    std::vector<Box> kept;
    for (const Index i : order) {
      if (std::ssize(kept) >= most) break;
      poll_interrupt();
      const Box& box = boxes[list / classes * length + i];
      if (std::ranges::any_of(kept, [&](const Box& other) { return box.overlaps(other, overlap); }))
        continue;
      kept.push_back(box);
      chosen.insert(chosen.end(), {list / classes, list % classes, i});
    }
  }
  return Array(Type::i64, {std::ssize(chosen) / 3, 3}, chosen);
}

// clang-format off
constexpr Operator image_table[] = {
    {"Resize", resize}, {"Upsample", resize}, {"AffineGrid", affine_grid},
    {"GridSample", grid_sample}, {"DeformConv", deform_conv}, {"RoiAlign", roi_align},
    {"MaxRoiPool", max_roi_pool}, {"NonMaxSuppression", non_max_suppression}};
// clang-format on

}  // namespace

Operators image_operators() { return image_table; }

}  // namespace kiln::onnx
