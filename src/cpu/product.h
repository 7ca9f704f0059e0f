// The blocked matrix product. Its left operand is addressed through strides and offsets, which lets
// a convolution read windows of an image in place.
#pragma once

#include "cpu/evaluator.h"

namespace kiln::cpu {

// Cuts a range into nearly equal parts of at most `most`, at multiples of `unit`.
class Parts {
 public:
  Parts(Range whole, Index most, Index unit = 1) : whole_(whole), unit_(unit) {
    if (whole.size() <= most) return;
    const Index units = ceil_div(whole.size(), unit);
    size_ = ceil_div(units, std::max<Index>(1, most / unit));
    base_ = units / size_;
    larger_ = units % size_;
  }
  Index size() const { return size_; }
  Range operator[](Index part) const {
    if (size_ == 1) return whole_;
    const auto start = [&](Index i) {
      return std::min(whole_.end, whole_.begin + (i * base_ + std::min(i, larger_)) * unit_);
    };
    return {start(part), start(part + 1)};
  }

 private:
  Range whole_;
  Index unit_;
  Index size_ = 1;
  Index base_ = 0;
  Index larger_ = 0;
};

// Maps a row's number, split into three digits, to where the row starts.
struct RowMap {
  // The ranges of the middle and the last digit.
  std::array<Index, 2> extents;
  std::array<Index, 3> strides;

  static RowMap linear(Index stride) { return {{1, Index{1} << 60}, {0, 0, stride}}; }
};

// Steps through a map's rows without dividing.
class RowCursor {
 public:
  RowCursor(const RowMap& map, Index row);
  Index next() {
    const Index current = offset_;
    offset_ += map_.strides[2];
    if (++last_ == map_.extents[1]) carry();
    return current;
  }

 private:
  void carry() {
    last_ = 0;
    offset_ += map_.strides[1] - map_.extents[1] * map_.strides[2];
    if (++middle_ < map_.extents[0]) return;
    middle_ = 0;
    offset_ += map_.strides[0] - map_.extents[0] * map_.strides[1];
  }
  RowMap map_;
  Index middle_ = 0;
  Index last_;
  Index offset_;
};

// An [m, k] by [k, n] product. Along a row of the left operand, k runs through `segments`, each of
// `depth` elements `step` apart.
struct ProductShape {
  Index m;
  Index n;
  RowMap rows;
  std::vector<Index> segments;
  Index depth;
  Index step;

  Index k() const { return count(segments) * depth; }
};

template <class T>
struct Factors {
  const T* a;
  Matrix<T> b;
  // Null, a bias with a row stride of 0, or the place where the product goes.
  Matrix<T> addend;
  // Whether b lies in cache with rows that share no sets, so that packing would gain nothing.
  bool b_is_cached = false;
  // What the caller needs next, to be fetched during a product that runs on one thread.
  std::array<std::span<const T>, 2> ahead{};
};

// Receives a product: written to `direct`, or if that is null handed over in finished blocks.
template <class T>
struct Sink {
  T* direct = nullptr;
  Index stride = 0;

  Sink(T* direct, Index stride) : direct(direct), stride(stride) {}
  virtual ~Sink() = default;
  virtual void take(T* /*values*/, Index /*stride*/, Range /*rows*/, Range /*columns*/) const {}
  // Warns that a block is coming, while there is still time to fetch what it needs.
  virtual void expect(Range /*rows*/, Range /*columns*/) const {}
};

// Sends a product that starts at row `first` of a kernel's result through its epilogue.
template <class T>
class EpilogueSink : public Sink<T> {
 public:
  EpilogueSink(const Epilogue<T>& epilogue, Pointers pointers, Index first, Index columns)
      : Sink<T>(epilogue.direct(pointers), columns),
        epilogue_(epilogue),
        pointers_(pointers),
        first_(first) {
    if (this->direct != nullptr) this->direct += first * columns;
  }
  void take(T* values, Index stride, Range rows, Range columns) const override {
    epilogue_.apply(pointers_, values, stride, {rows.begin + first_, rows.end + first_}, columns);
  }
  void expect(Range rows, Range columns) const override {
    epilogue_.prefetch(pointers_, {rows.begin + first_, rows.end + first_}, columns);
  }

 private:
  const Epilogue<T>& epilogue_;
  Pointers pointers_;
  Index first_;
};

// Columns of the right operand, cut into panels that each fill a register tile's width.
template <class T>
class Panels {
 public:
  // Copies `b` to `storage`, which holds storage_for(...) elements, unless it can be read in place
  // and `copy` is false.
  Panels(const Routines<T>& routines, const Matrix<T>& b, Index depth, Index columns, bool copy,
         T* storage);
  static Index storage_for(const Routines<T>& routines, Index depth, Index columns) {
    return depth * round_up(columns, routines.lanes);
  }

  Index size() const { return wide_panels_ + narrow_panels_; }
  int tile_rows() const { return routines_.tile_rows[widest_ - 1]; }
  Range columns(Index panel) const;
  // Fills in the right operand of `tile`, offsets its addend and result to the panel, and runs it.
  void multiply(Index panel, Index rows, const Tile<T>& tile) const;
  // c = a b + addend, for a plain `a`; the addend may be null. Meanwhile `ahead` is fetched.
  void multiply_rows(const Matrix<T>& a, Index rows, const Matrix<T>& addend, const Matrix<T>& c,
                     std::span<const T> ahead = {}) const;

 private:
  bool copied(Range panel) const { return copy_ || (panel.size() & (routines_.lanes - 1)) != 0; }

  const Routines<T>& routines_;
  Matrix<T> b_;
  Index depth_;
  Index columns_;
  bool copy_;
  T* storage_;
  // The first panels are `widest_` vectors wide and the others one less.
  Index widest_;
  Index wide_panels_;
  Index narrow_panels_;
};

// Adds `parts` dense partial products in order, and hands the sums on.
template <class T>
void merge(const Routines<T>& routines, const ProductShape& shape, T* partials, int parts,
           const Sink<T>& sink, int tasks);

// How many tasks a product deserves, given the cost of its epilogue for each element.
int product_tasks(Index m, Index n, Index k, Index epilogue_cost);

template <class T>
void multiply(const Routines<T>& routines, const ProductShape& shape, const Factors<T>& factors,
              const Sink<T>& sink, int tasks);

}  // namespace kiln::cpu
