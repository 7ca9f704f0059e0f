#include "cpu/product.h"

#include <cstring>
#include <limits>

#include "core/system.h"

namespace kiln::cpu {
namespace {

constexpr Index first_cache_bytes = Index{32} << 10;
constexpr Index zero_offset = 0;

// A block of panels takes half of the second cache.
template <class T>
Index panel_budget() {
  static const Index bytes = std::clamp<Index>(level2_cache_bytes() / 2, 128 << 10, 1 << 20);
  return bytes / static_cast<Index>(sizeof(T));
}

// Shares out the fetching of some memory among the steps of the tiles to come.
template <class T>
class Prefetcher {
 public:
  Prefetcher(const std::array<std::span<const T>, 2>& spans, Index steps) : spans_(spans) {
    const auto bytes = static_cast<Index>(spans[0].size_bytes() + spans[1].size_bytes());
    if (bytes > 0) step_ = std::min(cache_line, ceil_div(bytes, std::max<Index>(steps, 1)));
  }

  void assign(Tile<T>& tile) {
    if (step_ == 0) return;
    if (spans_[0].empty()) std::swap(spans_[0], spans_[1]);
    tile.ahead_step = spans_[0].empty() ? 0 : step_;
    if (tile.ahead_step == 0) return;
    tile.ahead = reinterpret_cast<const char*>(spans_[0].data());
    const std::size_t fetched = step_ * tile.depth * tile.segment_count / sizeof(T);
    spans_[0] = spans_[0].subspan(std::min(fetched, spans_[0].size()));
  }

 private:
  std::array<std::span<const T>, 2> spans_;
  Index step_ = 0;
};

// One task's share of a product.
template <class T>
class Multiplier {
 public:
  Multiplier(const Routines<T>& routines, const ProductShape& shape, const Factors<T>& factors,
             const Sink<T>& sink)
      : routines_(routines),
        shape_(shape),
        factors_(factors),
        sink_(sink),
        prefetcher_(factors.ahead, shape.m / max_tile_rows * shape.k() *
                                       ceil_div(shape.n, routines.lanes * routines.tile_vectors)) {}

  void run(Range rows, Range columns, Range inner) const {
    if (rows.size() == 0 || columns.size() == 0) return;
    const Parts depths(inner, shape_.step == 1 ? panel_budget<T>() / 64 : 512, depth_unit(shape_));
    const Index width = routines_.lanes * routines_.tile_vectors;
    const Index fitting = panel_budget<T>() / std::max<Index>(depths[0].size(), 1);
    const Parts blocks(columns, std::clamp<Index>(fitting, width, 1024), width);
    // Sums over several depths wait in memory, which bands of rows keep small.
    const bool holds_sums = depths.size() > 1 && sink_.direct == nullptr;
    const Parts bands(rows, holds_sums ? 1024 : rows.size());
    for (Index band = 0; band < bands.size(); ++band) {
      for (Index block = 0; block < blocks.size(); ++block) {
        for (Index depth = 0; depth < depths.size(); ++depth) {
          run_block(
              {bands[band], blocks[block], depths[depth], depth == 0, depth + 1 == depths.size()});
        }
      }
    }
  }

  static Index depth_unit(const ProductShape& shape) {
    return shape.segments.size() > 1 ? shape.depth : 1;
  }

 private:
  struct Block {
    Range rows;
    Range columns;
    Range inner;
    bool first;
    bool last;
  };

  Panels<T> panels_for(const Block& block) const {
    const Matrix<T> b = factors_.b.from(block.inner.begin, block.columns.begin);
    const Index depth = block.inner.size();
    const bool compact = factors_.b_is_cached ||
                         b.row_stride <= routines_.lanes * routines_.tile_vectors ||
                         depth * b.row_stride * static_cast<Index>(sizeof(T)) <= first_cache_bytes;
    const Index columns = block.columns.size();
    return {routines_,
            b,
            depth,
            columns,
            block.rows.size() > max_tile_rows && !compact,
            scratch<T>(Scratch::panels, Panels<T>::storage_for(routines_, depth, columns))};
  }

  // The tile's way along k, and the address that its rows' offsets count from.
  const T* aim(Tile<T>& tile, Range inner) const {
    tile.a_step = shape_.step;
    if (shape_.segments.size() == 1) {
      tile.segments = &zero_offset;
      tile.segment_count = 1;
      tile.depth = inner.size();
      return factors_.a + shape_.segments[0] + inner.begin * shape_.step;
    }
    tile.depth = shape_.depth;
    tile.segments = shape_.segments.data() + inner.begin / std::max<Index>(1, shape_.depth);
    tile.segment_count = inner.size() / std::max<Index>(1, shape_.depth);
    return factors_.a;
  }

  // A transposed operand with long strides maps to few cache sets, so strips of it are copied.
  bool copies_strips(const Block& block) const {
    return shape_.segments.size() == 1 && shape_.rows.strides == std::array<Index, 3>{0, 0, 1} &&
           shape_.step > 2 * strip_rows && block.columns.size() > routines_.lanes &&
           block.inner.size() * shape_.step * static_cast<Index>(sizeof(T)) > first_cache_bytes;
  }

  void run_block(const Block& block) const {
    const Panels<T> panels = panels_for(block);
    const Index width = block.columns.size();
    const bool strips = copies_strips(block);
    const Index stripe_rows = strips ? strip_rows : std::max<Index>(1, 48 * 64 / width);
    const Parts stripes(block.rows, round_up(stripe_rows, panels.tile_rows()),
                        strips ? strip_rows : panels.tile_rows());
    const bool whole = block.first && block.last;
    T* const buffer =
        sink_.direct != nullptr
            ? nullptr
            : scratch<T>(Scratch::stripe, (whole ? stripes[0] : block.rows).size() * width);
    for (Index index = 0; index < stripes.size(); ++index) {
      const Range rows = stripes[index];
      const Matrix<T> c =
          buffer == nullptr
              ? Matrix<T>{sink_.direct, sink_.stride, 1}.from(rows.begin, block.columns.begin)
              : Matrix<T>{buffer, width, 1}.from(whole ? 0 : rows.begin - block.rows.begin, 0);
      run_stripe(block, panels, rows, c, strips);
      if (buffer != nullptr && block.last) sink_.take(c.data, width, rows, block.columns);
    }
  }

  void run_stripe(const Block& block, const Panels<T>& panels, Range rows, const Matrix<T>& c,
                  bool strips) const {
    const T* starts[max_tile_rows];
    Tile<T> tile{};
    tile.a = starts;
    tile.c_stride = c.row_stride;
    tile.addend_stride = block.first ? factors_.addend.row_stride : c.row_stride;
    const T* a = aim(tile, block.inner);
    RowCursor cursor(shape_.rows, strips ? 0 : rows.begin);
    if (strips) {
      T* const strip = scratch<T>(Scratch::strip, tile.depth * strip_rows);
      routines_.copy(a + rows.begin, tile.a_step, strip, strip_rows, tile.depth, rows.size());
      a = strip;
      tile.a_step = strip_rows;
    }
    const Matrix<T>& addend = factors_.addend;
    tile.ahead = reinterpret_cast<const char*>(starts);
    const bool warns = block.last && sink_.direct == nullptr &&
                       shape_.m * shape_.n * static_cast<Index>(sizeof(T)) > 4 * first_cache_bytes;
    const Parts tiles(rows, panels.tile_rows());
    for (Index index = 0; index < tiles.size(); ++index) {
      const Range some = tiles[index];
      for (Index r = 0; r < some.size(); ++r) starts[r] = a + cursor.next();
      tile.c = c.at(some.begin - rows.begin, 0);
      tile.addend = tile.c;
      if (block.first)
        tile.addend = addend.data == nullptr ? nullptr : addend.at(some.begin, block.columns.begin);
      for (Index panel = 0; panel < panels.size(); ++panel) {
        if (warns) {
          const Range columns = panels.columns(panel);
          sink_.expect(some,
                       {columns.begin + block.columns.begin, columns.end + block.columns.begin});
        }
        prefetcher_.assign(tile);
        panels.multiply(panel, some.size(), tile);
      }
    }
  }

  static constexpr Index strip_rows = 48;
  const Routines<T>& routines_;
  const ProductShape& shape_;
  const Factors<T>& factors_;
  const Sink<T>& sink_;
  mutable Prefetcher<T> prefetcher_;
};

// How many tasks share the rows, the columns and the inner axis.
struct Grid {
  int rows = 1;
  int columns = 1;
  int inner = 1;
};

// The estimate is in units of one vector multiply-add.
Grid choose_grid(const ProductShape& shape, Index lanes, int tasks) {
  Grid best;
  Index least = std::numeric_limits<Index>::max();
  const Index most_inner = shape.segments.size() > 1 ? count(shape.segments) : shape.depth;
  for (int inner = 1; inner <= std::min<Index>(tasks, std::max<Index>(1, most_inner)); ++inner) {
    for (int columns = 1; tasks % inner == 0 && columns <= tasks / inner; ++columns) {
      const Grid grid{tasks / inner / columns, columns, inner};
      const Index m = ceil_div(shape.m, grid.rows);
      const Index vectors = ceil_div(ceil_div(shape.n, lanes), grid.columns);
      const Index k = ceil_div(shape.k(), grid.inner);
      // A tile one vector wide waits on loads.
      const Index arithmetic = m * k * vectors + (vectors == 1 ? m * k / 4 : 0);
      const Index reading = k * vectors * 12 + m * k * 12 / lanes;
      const Index merging = inner == 1 ? 0 : 8000 + m * vectors * 30;
      if (arithmetic + reading + merging < least) {
        least = arithmetic + reading + merging;
        best = grid;
      }
    }
  }
  return best;
}

}  // namespace

RowCursor::RowCursor(const RowMap& map, Index row) : map_(map), last_(row) {
  Index first = 0;
  if (row >= map.extents[1]) {
    last_ = row % map.extents[1];
    middle_ = row / map.extents[1] % map.extents[0];
    first = row / map.extents[1] / map.extents[0];
  }
  offset_ = first * map.strides[0] + middle_ * map.strides[1] + last_ * map.strides[2];
}

template <class T>
Panels<T>::Panels(const Routines<T>& routines, const Matrix<T>& b, Index depth, Index columns,
                  bool copy, T* storage)
    : routines_(routines),
      b_(b),
      depth_(depth),
      columns_(columns),
      copy_(copy || b.column_stride != 1),
      storage_(storage) {
  const Index vectors = ceil_div(columns, routines.lanes);
  const Index panels = ceil_div(vectors, routines.tile_vectors);
  widest_ = ceil_div(vectors, panels);
  narrow_panels_ = widest_ * panels - vectors;
  wide_panels_ = panels - narrow_panels_;
  for (Index panel = 0; panel < panels && depth > 0; ++panel) {
    const Range range = this->columns(panel);
    if (!copied(range)) continue;
    const Index width = round_up(range.size(), routines.lanes);
    T* const to = storage + range.begin * depth;
    // Stale padding could be denormal, which is slow.
    if (width != range.size()) std::memset(to, 0, depth * width * sizeof(T));
    copy_matrix(routines, b.from(0, range.begin), to, width, depth, range.size());
  }
}

template <class T>
Range Panels<T>::columns(Index panel) const {
  const auto start = [&](Index i) {
    return (i * (widest_ - 1) + std::min(i, wide_panels_)) * routines_.lanes;
  };
  return {start(panel), std::min(columns_, start(panel + 1))};
}

template <class T>
void Panels<T>::multiply(Index panel, Index rows, const Tile<T>& tile) const {
  const Range range = columns(panel);
  const Index vectors = panel < wide_panels_ ? widest_ : widest_ - 1;
  const bool packed = copied(range);
  routines_.tile[vectors - 1][rows - 1](
      {tile.a, tile.segments, tile.segment_count, tile.depth, tile.a_step,
       packed ? storage_ + range.begin * depth_ : b_.data + range.begin,
       packed ? vectors * routines_.lanes : b_.row_stride,
       tile.addend == nullptr ? nullptr : tile.addend + range.begin, tile.addend_stride,
       tile.c + range.begin, tile.c_stride, range.size() - (vectors - 1) * routines_.lanes,
       tile.ahead, tile.ahead_step});
}

template <class T>
void Panels<T>::multiply_rows(const Matrix<T>& a, Index rows, const Matrix<T>& addend,
                              const Matrix<T>& c, std::span<const T> ahead) const {
  const Parts tiles({0, rows}, tile_rows());
  const T* starts[max_tile_rows];
  Tile<T> tile{};
  tile.a = starts;
  tile.segments = &zero_offset;
  tile.segment_count = 1;
  tile.depth = depth_;
  tile.a_step = a.column_stride;
  tile.addend_stride = addend.row_stride;
  tile.c_stride = c.row_stride;
  tile.ahead = reinterpret_cast<const char*>(ahead.empty() ? a.data : ahead.data());
  tile.ahead_step = std::min(
      cache_line, ceil_div(static_cast<Index>(ahead.size_bytes()), size() * tiles.size() * depth_));
  for (Index panel = 0; panel < size(); ++panel) {
    for (Index index = 0; index < tiles.size(); ++index) {
      const Range some = tiles[index];
      for (Index r = 0; r < some.size(); ++r) starts[r] = a.at(some.begin + r, 0);
      tile.c = c.at(some.begin, 0);
      tile.addend = addend.data == nullptr ? nullptr : addend.at(some.begin, 0);
      multiply(panel, some.size(), tile);
      tile.ahead += tile.ahead_step * depth_;
    }
  }
}

template <class T>
void merge(const Routines<T>& routines, const ProductShape& shape, T* partials, int parts,
           const Sink<T>& sink, int tasks) {
  const Index size = shape.m * shape.n;
  tasks = std::min(tasks, tasks_for(size * parts, element_grain / 2));
  parallel(tasks, [&](int task) {
    const Parts chunks(share(shape.m, task, tasks), std::max<Index>(1, 2048 / shape.n));
    for (Index chunk = 0; chunk < chunks.size(); ++chunk) {
      const Range rows = chunks[chunk];
      T* const sums = partials + rows.begin * shape.n;
      if (parts > 1)
        routines.fold_add({sums + size, size, 1}, {sums, 0, 1}, parts - 1, rows.size() * shape.n);
      if (sink.direct == nullptr) {
        sink.take(sums, shape.n, rows, {0, shape.n});
      } else {
        routines.copy(sums, shape.n, sink.direct + rows.begin * sink.stride, sink.stride,
                      rows.size(), shape.n);
      }
    }
  });
}

int product_tasks(Index m, Index n, Index k, Index epilogue_cost) {
  // With few rows, reading the right operand outweighs the arithmetic.
  return tasks_for((m + 8) * round_up(n, 16) * k + m * n * epilogue_cost * 4, Index{1} << 18);
}

template <class T>
void multiply(const Routines<T>& routines, const ProductShape& shape, const Factors<T>& factors,
              const Sink<T>& sink, int tasks) {
  if (tasks == 1) {
    return Multiplier(routines, shape, factors, sink)
        .run({0, shape.m}, {0, shape.n}, {0, shape.k()});
  }
  const Grid grid = choose_grid(shape, routines.lanes, tasks);
  const Index size = shape.m * shape.n;
  T* const partials = grid.inner == 1 ? nullptr : scratch<T>(Scratch::partials, grid.inner * size);
  const int layer = grid.rows * grid.columns;
  parallel(layer * grid.inner, [&](int task) {
    const int part = task / layer;
    const Sink<T> partial(partials + part * size, shape.n);
    const Factors<T> own{factors.a, factors.b, part == 0 ? factors.addend : Matrix<T>{},
                         factors.b_is_cached};
    Multiplier(routines, shape, own, partials == nullptr ? sink : partial)
        .run(share(shape.m, task % layer / grid.columns, grid.rows),
             share(shape.n, task % grid.columns, grid.columns, routines.lanes),
             share(shape.k(), part, grid.inner, Multiplier<T>::depth_unit(shape)));
  });
  if (partials != nullptr) merge(routines, shape, partials, grid.inner, sink, tasks);
}

template void merge(const Routines<float>&, const ProductShape&, float*, int, const Sink<float>&,
                    int);
template void merge(const Routines<double>&, const ProductShape&, double*, int, const Sink<double>&,
                    int);
template class Panels<float>;
template class Panels<double>;
template void multiply(const Routines<float>&, const ProductShape&, const Factors<float>&,
                       const Sink<float>&, int);
template void multiply(const Routines<double>&, const ProductShape&, const Factors<double>&,
                       const Sink<double>&, int);

}  // namespace kiln::cpu
