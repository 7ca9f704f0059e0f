// How a kernel finds, loads and stores the elements of a tensor.
#pragma once

#include "gpu/source.h"

namespace kiln::gpu {

// A parameter of the kernel, or some of a block's shared memory.
struct Memory {
  std::string name;
  DType dtype = DType::f32;
  // Appended to every index.
  std::string shift{};
  // The first element lies at a multiple of this many: 1, 2 or 4.
  Index alignment = 4;

  std::string at(const std::string& index) const { return name + "[" + index + shift + "]"; }
};

// One element of a shape: each expression counts through some of its axes, in row-major order.
struct Position {
  struct Part {
    std::vector<Index> axes;
    std::string index;
  };
  std::vector<Part> parts;

  static Position flat(const Shape& shape, const std::string& index);
  static Position in_rows(const Shape& shape, const std::string& row, const std::string& column);
};

// Leaves out the layout's own offset, which is in its Memory.
std::string offset_of(const Layout& layout, const Position& position);
// The offset for `index`, which counts through the axes from `begin` to before `end`.
std::string offset_of(const Layout& layout, int begin, int end, const std::string& index);

// The widest of 4, 2 and 1 that divides every number.
Index common_width(std::initializer_list<Index> numbers);
// How many neighbours along `axis` can be moved as one.
Index run_width(const Layout& layout, int axis);

// A private array, from element `first` on.
struct Registers {
  std::string name;
  std::string first = "0u";
};

// Each moves `width` adjacent elements from a multiple of `width`.
std::string load(const Registers& to, const Memory& from, const std::string& offset, Index width);
std::string store(const Registers& from, const std::vector<Memory>& to, const std::string& offset,
                  Index width);
// Loads the elements at `width` successive values of the position's last index, whatever the
// layout.
std::string load(const Registers& to, const Memory& from, const Layout& layout, Position position,
                 Index width);

}  // namespace kiln::gpu
