// Convolutions and products by constant weights. At a small batch each weight comes from memory and
// is used briefly, so the tiles on one block of panels fetch the next.
#include <cstring>

#include "core/system.h"
#include "cpu/inference.h"

namespace kiln::cpu {
namespace {

// Rows that share one pass over the weights, and that are padded together.
constexpr Index band_rows = 384;
// Rows that go through a fused body together.
constexpr Index stripe_tiles = 8;
constexpr Index most_panels = 16;

Index terms_in_a_float(Terms terms) { return terms == Terms::floats ? 1 : 2; }

// Writes `count` floats' worth of terms.
void encode(const InstructionSet& set, Terms terms, const float* from, float* to, Index count) {
  if (terms == Terms::floats) std::memcpy(to, from, count * sizeof(float));
  if (terms == Terms::bf16) set.f32.pair(from, nullptr, to, count);
  if (terms == Terms::integers) set.inference->pair_integers(from, to, count);
}

WindowGeometry encoded_geometry(const KernelSpec& spec, Terms terms) {
  Shape shape = spec.inputs[0].layout.shape;
  shape[3] /= terms_in_a_float(terms);
  return {Window::unpack(spec.node.ints), shape};
}

class PackedConvolution {
 public:
  PackedConvolution(const KernelSpec& spec, const InstructionSet& set)
      : set_(set),
        terms_(static_cast<Terms>(spec.node.ints[10])),
        g_(encoded_geometry(spec, terms_)),
        group_channels_(g_.channels / spec.node.ints[11]),
        depth_(g_.taps() * group_channels_),
        filters_(spec.outputs[0].layout.shape.back()),
        weights_(set.f32, depth_, filters_, spec.node.ints[11]),
        ending_(spec, set.f32, true),
        gives_integers_(spec.outputs[0].dtype == DType::i32) {
    const Index run = group_channels_ == g_.channels ? g_.run_length() : group_channels_;
    const std::vector<Index> runs = g_.runs(std::max(run, g_.channels));
    for (Index first = 0; first < g_.channels; first += group_channels_) {
      for (const Index start : runs) segments_.push_back(first + start);
    }
    // A block and the next one take half of the second cache.
    const Index budget = std::clamp<Index>(level2_cache_bytes(), 256 << 10, 2 << 20) / 16;
    const Index deepest = terms_ == Terms::integers ? depth_ : 1024;
    const Parts groups({0, count(runs)}, std::max<Index>(1, deepest / run));
    const Parts cuts({0, run}, deepest);
    for (Index i = 0; i < groups.size(); ++i) {
      for (Index j = 0; j < cuts.size(); ++j)
        pieces_.push_back({groups[i], cuts[j], groups[i].begin * run + cuts[j].begin});
    }
    const Index panel = groups[0].size() * cuts[0].size() * weights_.panels[0].stride;
    block_panels_ = std::clamp<Index>(budget / panel, 1, most_panels);
  }

  void operator()(Pointers pointers) const {
    const Index rows = g_.images * g_.positions();
    // In multiply-adds of one vector: the arithmetic, and reading both operands.
    const auto cost = [&](Index some, Index panels) {
      const Index columns = panels * weights_.panels[0].stride;
      const Index groups = ceil_div(columns * g_.channels, filters_ * group_channels_);
      return static_cast<double>(some * columns / weights_.lanes + columns + some * groups / 2);
    };
    share_out(product_tasks(rows, filters_, depth_, ending_.rest.cost()), rows,
              count(weights_.panels), cost,
              [&](Range some, Range panels) { run_part(pointers, some, panels); });
  }

 private:
  // Part of the summed axis: the elements `inner` of some segments, from this row of the weights.
  struct Piece {
    Range segments;
    Range inner;
    Index row;
  };
  struct Band {
    Range rows;
    // The padded images from element `skipped` on.
    const float* images;
    Index skipped;
  };

  Band staged(const float* images, Range rows) const {
    if (!g_.is_padded() && terms_ == Terms::floats) return {rows, images, 0};
    const auto line_of = [&](Index row) { return RowCursor(g_.origins(), row).next() / g_.line; };
    const Range lines{line_of(rows.begin), line_of(rows.end - 1) + g_.window.span(0)};
    float* const copy = scratch<float>(Scratch::padded, lines.size() * g_.line);
    const Index height = g_.image_size / g_.line;
    const Index left = g_.window.before[1] * g_.channels;
    const Index length = g_.width * g_.channels;
    for (Index line = lines.begin; line < lines.end; ++line) {
      float* const to = copy + (line - lines.begin) * g_.line;
      const Index y = line % height - g_.window.before[0];
      if (y < 0 || y >= g_.height) {
        std::fill_n(to, g_.line, 0);
        continue;
      }
      const Index source = (line / height * g_.height + y) * length * terms_in_a_float(terms_);
      std::fill_n(to, left, 0);
      encode(set_, terms_, images + source, to + left, length);
      std::fill(to + left + length, to + g_.line, 0);
    }
    return {rows, copy, lines.begin * g_.line};
  }

  void run_part(Pointers pointers, Range rows, Range panels) const {
    const Parts bands(rows, band_rows, weights_.tile_rows);
    const Parts blocks(panels, block_panels_);
    for (Index i = 0; i < bands.size(); ++i) {
      const Band band = staged(static_cast<float*>(pointers[0]), bands[i]);
      for (Index block = 0; block < blocks.size(); ++block) {
        const Range next = blocks[(block + 1) % blocks.size()];
        for (int piece = 0; piece < count(pieces_); ++piece)
          run_block(pointers, band, blocks[block], piece, next);
      }
    }
  }

  // One panel's part in a block, of which only a few pointers change from tile to tile.
  struct Column {
    const std::array<void (*)(const Tile<float>&), max_tile_rows>* routines;
    Tile<float> tile;
    Finish<float> finish;
    Index first;
  };

  // With the tile's rows and their sums left to fill in.
  void aim(Column& column, Pointers pointers, const PackedMatrix::Panel& panel,
           const PackedMatrix::Panel& next, int number) const {
    const Piece& piece = pieces_[number];
    const bool last = number + 1 == count(pieces_);
    const auto& routines = terms_ == Terms::integers
                               ? set_.inference->integer_tile
                               : (terms_ == Terms::bf16 ? set_.paired->tile : set_.f32.tile);
    const auto* const storage = static_cast<float*>(pointers[1]);
    column.routines = &routines[panel.vectors - 1];
    column.first = panel.columns.begin;
    column.finish = ending_.finish(pointers, 0, column.first);
    Tile<float>& tile = column.tile;
    weights_.aim(tile, storage, last ? next : panel, last ? 0 : pieces_[number + 1].row);
    tile.ahead = reinterpret_cast<const char*>(tile.b);
    weights_.aim(tile, storage, panel, piece.row);
    tile.segments = &segments_[panel.group * pieces_.back().segments.end + piece.segments.begin];
    tile.segment_count = piece.segments.size();
    tile.depth = piece.inner.size();
    tile.a_step = 1;
    tile.addend = ending_.bias(pointers, column.first);
    tile.finish = last && !gives_integers_ ? &column.finish : nullptr;
  }

  void run_block(Pointers pointers, const Band& band, Range block, int number, Range next) const {
    const Range columns = weights_.columns(block);
    float* const direct = ending_.direct(pointers);
    const Matrix<float> sums =
        direct != nullptr
            ? Matrix<float>{direct, filters_, 1}.from(band.rows.begin, columns.begin)
            : Matrix<float>{scratch<float>(Scratch::stripe, band.rows.size() * columns.size()),
                            columns.size(), 1};
    const bool hands_on = direct == nullptr && number + 1 == count(pieces_);
    // Sums that are finished at once all pass through the same few rows.
    const bool reuses = hands_on && number == 0;
    const Parts tiles(band.rows, weights_.tile_rows);
    const Index ahead_step = weights_.ahead_step(tiles.size());
    const Index fetched =
        ahead_step * pieces_[number].segments.size() * pieces_[number].inner.size();
    const float* starts[max_tile_rows];
    Column storage[most_panels];
    const std::span parts(storage, block.size());
    for (Index i = 0; i < block.size(); ++i) {
      aim(parts[i], pointers, weights_.panels[block.begin + i],
          weights_.panels[std::min(next.begin + i, next.end - 1)], number);
      parts[i].tile.a = starts;
      parts[i].tile.c_stride = sums.row_stride;
      parts[i].tile.addend_stride = number == 0 ? 0 : sums.row_stride;
      parts[i].tile.ahead_step = ahead_step;
    }
    const Index skipped = band.skipped - pieces_[number].inner.begin;
    RowCursor cursor(g_.origins(), band.rows.begin);
    Index stripe = band.rows.begin;
    for (Index index = 0; index < tiles.size(); ++index) {
      const Range rows = tiles[index];
      for (Index r = 0; r < rows.size(); ++r) starts[r] = band.images + (cursor.next() - skipped);
      float* const to = sums.at(rows.begin - (reuses ? stripe : band.rows.begin), 0);
      const float* const residual = ending_.finish(pointers, rows.begin, 0).addend;
      for (Column& part : parts) {
        part.tile.c = to + (part.first - columns.begin);
        if (number > 0) part.tile.addend = part.tile.c;
        if (residual != nullptr) part.finish.addend = residual + part.first;
        (*part.routines)[rows.size() - 1](part.tile);
        part.tile.ahead += fetched;
      }
      if (hands_on && ((index + 1) % stripe_tiles == 0 || rows.end == band.rows.end)) {
        ending_.rest.apply(pointers, sums.at(reuses ? 0 : stripe - band.rows.begin, 0),
                           sums.row_stride, {stripe, rows.end}, columns);
        stripe = rows.end;
      }
    }
  }

  const InstructionSet& set_;
  Terms terms_;
  // These three count floats, each of which may hold two terms.
  WindowGeometry g_;
  Index group_channels_;
  Index depth_;
  Index filters_;
  PackedMatrix weights_;
  Ending ending_;
  bool gives_integers_;
  // For each group in turn.
  std::vector<Index> segments_;
  std::vector<Piece> pieces_;
  Index block_panels_;
};

}  // namespace

Value packed_weights(const InstructionSet& set, Value weights, Terms terms, Index groups) {
  const Index each = terms_in_a_float(terms);
  const Index depth = weights.extent(0) / each;
  const Index columns = weights.extent(1);
  const PackedMatrix matrix(set.f32, depth, columns, groups);
  const auto pack = [=, &set](Pointers pointers, Solver*) {
    const int tasks = tasks_for(matrix.size, element_grain);
    parallel(tasks, [&](int task) {
      const Range part = share(depth, task, tasks);
      // A few rows at a time keep both sides in cache.
      for (Index first = part.begin; first < part.end; first += 16) {
        for (const PackedMatrix::Panel& panel : matrix.panels) {
          for (Index row = first; row < std::min(part.end, first + 16); ++row) {
            float* const to = static_cast<float*>(pointers[1]) + panel.offset + row * panel.stride;
            encode(set, terms,
                   static_cast<float*>(pointers[0]) + (row * columns + panel.columns.begin) * each,
                   to, panel.columns.size());
            std::fill(to + panel.columns.size(), to + panel.stride, 0);
          }
        }
      }
    });
  };
  if (each > 1) weights = swap_last_axes(reshape(weights, {depth, each, columns}));
  // The `ints` tell apart the packings of one matrix.
  return weights.graph->add_one({.op = Op::foreign,
                                 .ints = {static_cast<Index>(terms), groups},
                                 .foreign = std::make_shared<Foreign>(Foreign{pack, nullptr})},
                                {weights}, {DType::f32, {matrix.size}});
}

Value packed_conv(const InstructionSet& set, const Values& inputs, const Window& window,
                  Terms terms, const TensorType& result) {
  const Index filters = inputs[1].extent(3);
  const Index groups = inputs[0].extent(3) / inputs[1].extent(2);
  const Value rows = reshape(inputs[1], {element_count(inputs[1].shape()) / filters, filters});
  Node node{.op = Op::packed_conv, .ints = window.pack()};
  node.ints.insert(node.ints.end(), {static_cast<Index>(terms), groups});
  Values operands = inputs;
  operands[1] = packed_weights(set, rows, terms, groups);
  return inputs[0].graph->add_one(node, operands, result);
}

Run prepare_packed_conv(const KernelSpec& spec, const InstructionSet& set) {
  return PackedConvolution(spec, set);
}

}  // namespace kiln::cpu
