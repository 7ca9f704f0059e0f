#include "gpu/access.h"

#include <numeric>

#include "graph/ops.h"

namespace kiln::gpu {
namespace {

struct Run {
  Index extent;
  Index stride;
};

// The axes from last to first, merged where they step through memory as one.
std::vector<Run> runs_of(const Layout& layout, const Axes& axes) {
  std::vector<Run> runs;
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    const Run run{layout.shape[*axis], layout.strides[*axis]};
    if (run.extent <= 1) continue;
    if (!runs.empty() && runs.back().extent * runs.back().stride == run.stride) {
      runs.back().extent *= run.extent;
    } else {
      runs.push_back(run);
    }
  }
  return runs;
}

std::string move(const char* verb, const Registers& registers, const Memory& memory,
                 const std::string& offset, Index width) {
  const Index piece = std::min(width, memory.alignment);
  std::string code;
  for (Index i = 0; i < width; i += piece) {
    const std::string more = i == 0 ? "" : " + " + Text(i);
    code += text(verb, "(", piece, ", ", registers.name, ", ", registers.first, more, ", ",
                 memory.name, ", ", offset, more, memory.shift, ");\n");
  }
  return code;
}

}  // namespace

Position Position::flat(const Shape& shape, const std::string& index) {
  return {{{axes_between(0, count(shape)), index}}};
}

Position Position::in_rows(const Shape& shape, const std::string& row, const std::string& column) {
  const int last = count(shape) - 1;
  return {{{axes_between(0, last), row}, {{last}, column}}};
}

std::string offset_of(const Layout& layout, const Position& position) {
  std::string sum;
  for (const auto& [axes, index] : position.parts) {
    const std::vector<Run> runs = runs_of(layout, axes);
    Index divisor = 1;
    for (const Run& run : runs) {
      if (run.stride != 0) {
        sum += (sum.empty() ? "(" : " + (") + index + ")";
        if (divisor > 1) sum += " / " + Text(divisor);
        if (&run != &runs.back()) sum += " % " + Text(run.extent);
        if (run.stride > 1) sum += " * " + Text(run.stride);
      }
      divisor *= run.extent;
    }
  }
  return sum.empty() ? "0u" : sum;
}

std::string offset_of(const Layout& layout, int begin, int end, const std::string& index) {
  return offset_of(layout, {{{axes_between(begin, end), index}}});
}

Index common_width(std::initializer_list<Index> numbers) {
  Index width = 4;
  for (const Index number : numbers) width = std::gcd(width, number);
  return width;
}

Index run_width(const Layout& layout, int axis) {
  if (layout.strides[axis] != 1) return 1;
  Index width = common_width({layout.shape[axis]});
  for (int other = 0; other < count(layout.shape); ++other) {
    if (other != axis && layout.shape[other] > 1) width = std::gcd(width, layout.strides[other]);
  }
  return width;
}

std::string load(const Registers& to, const Memory& from, const std::string& offset, Index width) {
  return move("LOAD", to, from, offset, width);
}

std::string store(const Registers& from, const std::vector<Memory>& to, const std::string& offset,
                  Index width) {
  std::string code;
  for (const Memory& memory : to) code += move("STORE", from, memory, offset, width);
  return code;
}

std::string load(const Registers& to, const Memory& from, const Layout& layout, Position position,
                 Index width) {
  const std::vector<Run> moving = runs_of(layout, position.parts.back().axes);
  const bool one_run = !moving.empty() && moving[0].extent % width == 0;
  bool adjacent = one_run && moving[0].stride == 1;
  for (const Position::Part& part : position.parts) {
    const std::vector<Run> runs = runs_of(layout, part.axes);
    for (int i = &part == &position.parts.back() ? 1 : 0; i < count(runs); ++i)
      adjacent = adjacent && runs[i].stride % width == 0;
  }
  if (adjacent || width == 1) return load(to, from, offset_of(layout, position), width);
  if (!one_run || moving[0].stride != 0) position.parts.back().index += " + v";
  return unrolled(
      "v", width,
      text(to.name, "[", to.first, " + v] = ", from.at(offset_of(layout, position)), ";\n"));
}

}  // namespace kiln::gpu
