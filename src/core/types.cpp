#include "core/types.h"

#include "core/error.h"

namespace kiln {

Index size_of(DType dtype) {
  static constexpr Index sizes[] = {8, 4, 2, 2, 8, 4, 2, 1, 1, 1};
  return sizes[static_cast<int>(dtype)];
}

const char* name_of(DType dtype) {
  static constexpr const char* names[] = {"f64", "f32", "f16", "bf16", "i64",
                                          "i32", "i16", "i8",  "u8",   "bool"};
  return names[static_cast<int>(dtype)];
}

Index element_count(const Shape& shape) {
  // Leaves room to multiply by an element size and to add many such sizes.
  constexpr Index limit = Index{1} << 48;
  Index total = 1;
  for (const Index extent : shape) {
    if (__builtin_mul_overflow(total, extent, &total) || total > limit) {
      fail(ErrorKind::memory, "A tensor of shape ", describe(shape), " is too large for memory.");
    }
  }
  return total;
}

Shape dense_strides(const Shape& shape) {
  Shape strides(shape.size());
  Index step = 1;
  for (int axis = count(shape) - 1; axis >= 0; --axis) {
    strides[axis] = step;
    step *= shape[axis];
  }
  return strides;
}

std::string describe(const Shape& shape) {
  std::string out;
  for (const Index extent : shape) out += (out.empty() ? "" : " x ") + std::to_string(extent);
  return shape.empty() ? "scalar" : out;
}

bool Layout::is_dense() const {
  Index step = 1;
  for (int axis = count(shape) - 1; axis >= 0; --axis) {
    if (shape[axis] != 1 && strides[axis] != step) return false;
    step *= shape[axis];
  }
  return true;
}

Index Layout::row_stride() const {
  for (int axis = count(shape) - 2; axis >= 0; --axis) {
    if (shape[axis] != 1) return strides[axis];
  }
  return 0;
}

bool Layout::has_uniform_rows() const {
  Index step = row_stride();
  for (int axis = count(shape) - 2; axis >= 0; --axis) {
    if (shape[axis] != 1 && strides[axis] != step) return false;
    step *= shape[axis];
  }
  return true;
}

}  // namespace kiln
