// Element types, shapes and strided layouts. Shapes are row-major: the last axis is contiguous.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace kiln {

using Index = std::int64_t;
using Shape = std::vector<Index>;

inline constexpr int max_rank = 8;

enum class DType : std::uint8_t { f64, f32, f16, bf16, i64, i32, i16, i8, u8, boolean };

Index size_of(DType dtype);
const char* name_of(DType dtype);
inline bool is_float(DType dtype) { return dtype <= DType::bf16; }

template <class Container>
constexpr int count(const Container& items) {
  return static_cast<int>(items.size());
}
constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
constexpr Index round_up(Index a, Index b) { return ceil_div(a, b) * b; }

// Throws a memory error when the product is too large to address.
Index element_count(const Shape& shape);
Shape dense_strides(const Shape& shape);
std::string describe(const Shape& shape);

struct TensorType {
  DType dtype = DType::f32;
  Shape shape;

  Index bytes() const { return element_count(shape) * size_of(dtype); }
  bool operator==(const TensorType&) const = default;
};

// Where a tensor's elements lie in a storage. Offset and strides count elements.
struct Layout {
  Shape shape;
  Shape strides;
  Index offset = 0;

  static Layout dense(const Shape& shape) { return {shape, dense_strides(shape), 0}; }
  bool is_dense() const;
  // True when the axes before the last step through memory as one axis.
  bool has_uniform_rows() const;
  Index row_stride() const;
  Index column_stride() const { return shape.empty() || shape.back() == 1 ? 0 : strides.back(); }
  bool operator==(const Layout&) const = default;
};

}  // namespace kiln
