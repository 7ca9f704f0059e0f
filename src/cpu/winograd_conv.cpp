// Winograd's convolution (Lavin and Gray, 2016). Tiles of the images and the kernel are moved to a
// grid of points, where the convolution is one small product for each point.
#include <atomic>

#include "compile/not_finite.h"
#include "cpu/inference.h"

namespace kiln::cpu {
namespace {

using Forms = std::array<int, 2>;

// Tiles that share one pass over the weights, and filters whose sums are held at once.
constexpr Index least_tiles = 24;
constexpr Index block_filters = 64;
// Transforming one vector to or from a point costs about this many multiply-adds.
constexpr double transform_cost = 8;

// In multiply-adds of one vector. Weights come from memory, which few rows can't hide.
double product_cost(Index rows, Index weights, Index lanes) {
  const auto hidden = static_cast<double>(3 * lanes);
  const auto used = static_cast<double>(rows);
  return static_cast<double>(weights) / static_cast<double>(lanes) *
         (std::max(used, hidden) + std::min(used, hidden) / 4);
}

// What each tap contributes to each point.
std::vector<double> kernel_transform(const WinogradForm& form) {
  std::vector<double> points{0};
  for (int j = 0; j < form.pairs(); ++j)
    points.insert(points.end(), {form.roots[j], -form.roots[j]});
  std::vector<double> factors(form.points() * form.taps);
  factors.back() = 1;
  for (int i = 0; i < count(points); ++i) {
    double factor = 1;
    for (const double other : points) factor /= other == points[i] ? 1 : points[i] - other;
    for (int tap = 0; tap < form.taps; ++tap, factor *= points[i])
      factors[i * form.taps + tap] = factor;
  }
  return factors;
}

// From [height, width, channels, filters] to rows for each point and channel.
Value transformed_kernel(Value kernel, const Forms& forms) {
  Graph& graph = *kernel.graph;
  const std::vector<double> down = kernel_transform(winograd_forms[forms[0]]);
  const std::vector<double> across = kernel_transform(winograd_forms[forms[1]]);
  const Index height = kernel.extent(0);
  const Index width = kernel.extent(1);
  const Index wide = std::ssize(across) / width;
  const Index points = std::ssize(down) / height * wide;
  std::vector<double> factors;
  for (Index point = 0; point < points; ++point) {
    for (Index tap = 0; tap < height * width; ++tap) {
      factors.push_back(down[point / wide * height + tap / width] *
                        across[point % wide * width + tap % width]);
    }
  }
  return matmul(literal(graph, factors, {DType::f32, {points, height * width}}),
                reshape(kernel, {height * width, kernel.extent(2) * kernel.extent(3)}));
}

class WinogradConvolution {
 public:
  WinogradConvolution(const KernelSpec& spec, const InstructionSet& set)
      : routines_(set.f32),
        g_(Window::unpack(spec.node.ints), spec.inputs[0].layout.shape),
        down_(winograd_forms[spec.node.ints[10]]),
        across_(winograd_forms[spec.node.ints[11]]),
        vertical_(set.inference->winograd[spec.node.ints[10]]),
        horizontal_(set.inference->winograd[spec.node.ints[11]]),
        points_(down_.points() * across_.points()),
        tile_lines_(ceil_div(g_.out_height, down_.outputs)),
        line_tiles_(ceil_div(g_.out_width, across_.outputs)),
        filters_(spec.outputs[0].layout.shape[3]),
        weights_(set.f32, points_ * g_.channels, filters_, 1),
        ending_(spec, set.f32, true),
        zeros_(g_.width * g_.channels) {}

  void operator()(Pointers pointers) const {
    const Index lines = g_.images * tile_lines_;
    const auto cost = [&](Index some, Index panels) {
      const Index columns = panels * weights_.panels[0].stride;
      const Index tiles = some * line_tiles_;
      return static_cast<double>((tiles + weights_.lanes) * g_.channels * columns) +
             transform_cost * static_cast<double>(tiles * (g_.channels + columns));
    };
    std::atomic<bool> finite{true};
    share_out(product_tasks(lines * line_tiles_, filters_, points_ * g_.channels, 0), lines,
              count(weights_.panels), cost, [&](Range some, Range panels) {
                if (!run_part(pointers, some, panels)) finite = false;
              });
    if (!finite) throw NotFinite{};
  }

 private:
  // A matrix [tiles, width] for each point.
  struct Planes {
    float* data;
    Index width;
    Index stride;

    Planes(Scratch use, Index points, Index tiles, Index width)
        // An odd number of cache lines spreads the planes over the cache's sets.
        : width(width), stride(round_up(tiles * width, 32) + 16) {
      data = scratch<float>(use, points * stride);
    }
    float* at(Index point, Index tile) const { return data + point * stride + tile * width; }
  };

  // An infinity or a NaN would spoil its whole tile. It reaches every filter, so one is enough to
  // check.
  bool run_part(Pointers pointers, Range lines, Range panels) const {
    const Index parts = std::max<Index>(1, lines.size() / ceil_div(least_tiles, line_tiles_));
    const Parts bands(lines, ceil_div(lines.size(), parts));
    const Parts blocks(panels, ceil_div(block_filters, weights_.panels[0].stride));
    for (Index i = 0; i < bands.size(); ++i) {
      const Range band = bands[i];
      const Index tiles = band.size() * line_tiles_;
      const Planes images(Scratch::padded, points_, tiles, g_.channels);
      transform_images(static_cast<float*>(pointers[0]), band, images);
      for (Index j = 0; j < blocks.size(); ++j) {
        const Range columns = weights_.columns(blocks[j]);
        const Planes sums(Scratch::staged, points_, tiles, columns.size());
        multiply(static_cast<float*>(pointers[1]), images, tiles, blocks[j],
                 blocks[(j + 1) % blocks.size()].begin, sums);
        if (j == 0 && !first_column_is_finite(sums, tiles)) return false;
        for (Index line = band.begin; line < band.end; ++line)
          finish_line(pointers, sums, (line - band.begin) * line_tiles_, line, columns);
      }
    }
    return true;
  }

  bool first_column_is_finite(const Planes& sums, Index tiles) const {
    bool finite = true;
    for (Index point = 0; point < points_; ++point) {
      for (Index tile = 0; tile < tiles; ++tile) finite &= std::isfinite(*sums.at(point, tile));
    }
    return finite;
  }

  void transform_images(const float* images, Range band, const Planes& planes) const {
    const Index channels = g_.channels;
    const Index left = g_.window.before[1];
    const Index padded =
        std::max(line_tiles_ * across_.outputs + across_.taps - 1, left + g_.width);
    const Planes lines(Scratch::strip, down_.points(), padded, channels);
    WinogradRuns columns{{}, {}, 0, 0, 1, g_.width * channels};
    WinogradRuns rows{{}, {}, across_.outputs * channels, channels, line_tiles_, channels};
    for (int a = 0; a < down_.points(); ++a) {
      columns.to[a] = lines.at(a, left);
      std::fill(lines.at(a, 0), lines.at(a, left), 0);
      std::fill(lines.at(a, left + g_.width), lines.at(a, padded), 0);
    }
    for (Index line = band.begin; line < band.end; ++line) {
      const float* const image = images + line / tile_lines_ * g_.unpadded_size();
      for (int a = 0; a < down_.points(); ++a) {
        const Index y = line % tile_lines_ * down_.outputs + a - g_.window.before[0];
        columns.from[a] = y < 0 || y >= g_.height ? zeros_.data() : image + y * columns.length;
      }
      vertical_.to_points(columns);
      for (int a = 0; a < down_.points(); ++a) {
        for (int b = 0; b < across_.points(); ++b) {
          rows.from[b] = lines.at(a, b);
          rows.to[b] = planes.at(a * across_.points() + b, (line - band.begin) * line_tiles_);
        }
        horizontal_.to_points(rows);
      }
    }
  }

  // The tiles on each panel fetch the weights that follow, which at the end are panel `next`'s.
  void multiply(const float* storage, const Planes& images, Index rows, Range block, Index next,
                const Planes& sums) const {
    constexpr Index start = 0;
    const Parts tiles({0, rows}, weights_.tile_rows);
    const float* starts[max_tile_rows];
    Tile<float> tile{};
    tile.a = starts;
    tile.segments = &start;
    tile.segment_count = tile.a_step = 1;
    tile.depth = g_.channels;
    tile.c_stride = sums.width;
    tile.ahead_step = weights_.ahead_step(tiles.size());
    const Index first_column = weights_.columns(block).begin;
    for (Index point = 0; point < points_; ++point) {
      const bool last = point + 1 == points_;
      for (Index p = block.begin; p < block.end; ++p) {
        const Index coming =
            last ? std::min<Index>(next + p - block.begin, count(weights_.panels) - 1) : p;
        weights_.aim(tile, storage, weights_.panels[coming], last ? 0 : (point + 1) * g_.channels);
        tile.ahead = reinterpret_cast<const char*>(tile.b);
        const PackedMatrix::Panel& panel = weights_.panels[p];
        weights_.aim(tile, storage, panel, point * g_.channels);
        for (Index index = 0; index < tiles.size(); ++index) {
          const Range some = tiles[index];
          for (Index r = 0; r < some.size(); ++r) starts[r] = images.at(point, some.begin + r);
          tile.c = sums.at(point, some.begin) + panel.columns.begin - first_column;
          routines_.tile[panel.vectors - 1][some.size() - 1](tile);
          tile.ahead += tile.ahead_step * tile.depth;
        }
      }
    }
  }

  void finish_line(Pointers pointers, const Planes& sums, Index first_tile, Index line,
                   Range columns) const {
    const Index width = columns.size();
    const Planes lines(Scratch::strip, down_.points(), line_tiles_ * across_.outputs, width);
    WinogradRuns rows{{}, {}, width, across_.outputs * width, line_tiles_, width};
    float* const direct = ending_.direct(pointers);
    WinogradRuns last{{}, {}, width, direct != nullptr ? filters_ : width, g_.out_width, width};
    for (int a = 0; a < down_.points(); ++a) {
      for (int b = 0; b < across_.points(); ++b)
        rows.from[b] = sums.at(a * across_.points() + b, first_tile);
      for (int b = 0; b < across_.outputs; ++b) rows.to[b] = lines.at(a, b);
      horizontal_.from_points(rows);
      last.from[a] = lines.at(a, 0);
    }
    const Index top = line % tile_lines_ * down_.outputs;
    const Index real = std::min<Index>(down_.outputs, g_.out_height - top);
    const Index first = line / tile_lines_ * g_.positions() + top * g_.out_width;
    // It takes the sums for a fused body, or else the lines below the image.
    float* const spare =
        scratch<float>(Scratch::stripe, down_.outputs * g_.out_width * last.to_step);
    for (Index a = 0; a < down_.outputs; ++a) {
      const Index row = first + std::min(a, real - 1) * g_.out_width;
      last.to[a] = direct != nullptr && a < real ? direct + row * filters_ + columns.begin
                                                 : spare + a * g_.out_width * last.to_step;
      last.finish = ending_.finish(pointers, row, columns.begin);
      last.addends[a] = last.finish.addend;
    }
    last.bias = ending_.bias(pointers, columns.begin);
    vertical_.finish(last);
    if (direct == nullptr)
      ending_.rest.apply(pointers, spare, width, {first, first + real * g_.out_width}, columns);
  }

  const Routines<float>& routines_;
  WindowGeometry g_;
  WinogradForm down_;
  WinogradForm across_;
  InferenceRoutines::Transforms vertical_;
  InferenceRoutines::Transforms horizontal_;
  Index points_;
  // The lines of tiles in an image, and the tiles in a line.
  Index tile_lines_;
  Index line_tiles_;
  Index filters_;
  PackedMatrix weights_;
  Ending ending_;
  std::vector<float> zeros_;
};

}  // namespace

Value winograd_conv(const InstructionSet& set, const Values& inputs, const Window& window,
                    Terms terms, const TensorType& result) {
  const Index lanes = set.f32.lanes;
  const Index channels = inputs[1].extent(2);
  const Index filters = inputs[1].extent(3);
  if (window.strides != Pair{1, 1} || window.dilation != Pair{1, 1} || channels < 16) return {};
  const Index pair_weights = channels * round_up(filters, lanes);
  double least =
      product_cost(element_count(result.shape) / filters,
                   window.size[0] * window.size[1] * pair_weights / terms_in_a_float(terms), lanes);
  Forms best{};
  for (int number = 1; number < count(winograd_forms) * count(winograd_forms); ++number) {
    const Forms forms{number / count(winograd_forms), number % count(winograd_forms)};
    const WinogradForm& down = winograd_forms[forms[0]];
    const WinogradForm& across = winograd_forms[forms[1]];
    const Index points = down.points() * across.points();
    // Errors grow quickly with the points.
    if (Pair{down.taps, across.taps} != window.size || points > 36) continue;
    const Index tiles = result.shape[0] * ceil_div(result.shape[1], down.outputs) *
                        ceil_div(result.shape[2], across.outputs);
    const Index vectors = ceil_div(channels, lanes) + ceil_div(filters, lanes);
    const double cost = product_cost(tiles, points * pair_weights, lanes) +
                        transform_cost * static_cast<double>(tiles * points * vectors);
    if (cost < least) best = forms;
    least = std::min(least, cost);
  }
  if (best == Forms{}) return {};
  const Value moved = transformed_kernel(inputs[1], best);
  Node node{.op = Op::winograd_conv, .ints = window.pack()};
  node.ints.insert(node.ints.end(), best.begin(), best.end());
  Values operands = inputs;
  operands[1] =
      packed_weights(set, reshape(moved, {moved.extent(0) * channels, filters}), Terms::floats, 1);
  return inputs[0].graph->add_one(node, operands, result);
}

Run prepare_winograd_conv(const KernelSpec& spec, const InstructionSet& set) {
  return WinogradConvolution(spec, set);
}

}  // namespace kiln::cpu
