#include "onnx/host.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdio>
#include <cstdlib>

#include "core/error.h"
#include "core/interrupt.h"

namespace kiln::onnx::host {
namespace {

Index power(Index base, Index exponent) {
  if (exponent < 0) return base == 1 || base == -1 ? (exponent % 2 == 0 ? 1 : base) : 0;
  std::uint64_t result = 1;
  for (auto factor = static_cast<std::uint64_t>(base); exponent > 0; exponent /= 2) {
    if (exponent % 2 == 1) result *= factor;
    factor *= factor;
  }
  return static_cast<Index>(result);
}

// A quotient rounds toward zero, and a remainder has the divisor's sign.
Index divide(Fn fn, Index a, Index b, bool is_signed) {
  if (b == 0) fail(ErrorKind::value, "An integer is divided by zero.");
  const auto x = static_cast<std::uint64_t>(a);
  const auto y = static_cast<std::uint64_t>(b);
  if (!is_signed) return static_cast<Index>(fn == Fn::div ? x / y : x % y);
  if (b == -1) return fn == Fn::div ? static_cast<Index>(-x) : 0;
  if (fn == Fn::div) return a / b;
  return a % b != 0 && (a % b < 0) != (b < 0) ? a % b + b : a % b;
}

std::string printed(const Array& x, Index at) {
  if (x.type() == Type::u64) return std::to_string(static_cast<std::uint64_t>(x.integer(at)));
  if (!is_real(x.type())) return std::to_string(x.integer(at));
  const double value = x.real(at);
  if (!std::isfinite(value)) return std::isnan(value) ? "NaN" : (value > 0 ? "INF" : "-INF");
  char digits[32];
  std::snprintf(digits, sizeof digits, "%.*g", x.type() == Type::f64 ? 17 : 8, value);
  return digits;
}

Array parsed(const Array& x, Type type) {
  Reals reals;
  Integers integers;
  for (const std::string& word : x.strings()) {
    char* end = nullptr;
    reals.push_back(std::strtod(word.c_str(), &end));
    if (word.empty() || *end != 0) fail(ErrorKind::value, "\"", word, "\" is not a number.");
    Index exact = 0;
    const bool whole = std::from_chars(word.data(), end, exact).ptr == end;
    integers.push_back(whole ? exact : truncated(reals.back()));
  }
  return is_real(type) ? Array(type, x.shape(), reals) : Array(type, x.shape(), integers);
}

Array expanded(const Array& x, const Shape& shape) {
  return x.size() == 1 || x.shape() == shape ? x : strided(x, broadcast_layout(x.shape(), shape));
}

// Each operand has `size` values, or one.
template <class T, class Compute>
std::vector<T> combine(std::array<std::vector<T>, 3> operands, Index size, const Compute& compute) {
  for (std::vector<T>& operand : operands) {
    if (operand.empty()) operand.emplace_back();
  }
  const auto at = [&](int which, Index i) {
    return operands[which][operands[which].size() > 1 ? i : 0];
  };
  std::vector<T> result(size);
  for (Index i = 0; i < size; ++i) result[i] = compute(at(0, i), at(1, i), at(2, i));
  return result;
}

Array apply_to_strings(Fn fn, const Arrays& operands, const Shape& shape) {
  const Index size = element_count(shape);
  const auto word = [&](int which, Index i) -> const std::string& {
    return operands[which].strings()[operands[which].size() == 1 ? 0 : i];
  };
  Integers equal;
  Strings words;
  for (Index i = 0; i < size; ++i) {
    if (fn == Fn::equal) {
      equal.push_back(word(0, i) == word(1, i) ? 1 : 0);
    } else if (fn == Fn::select) {
      words.push_back(word(operands[0].integer(operands[0].size() == 1 ? 0 : i) != 0 ? 1 : 2, i));
    } else if (fn == Fn::add) {
      words.push_back(word(0, i) + word(1, i));
    } else {
      fail(ErrorKind::type, "It does not take strings.");
    }
  }
  return fn == Fn::equal ? Array(Type::boolean, shape, equal) : Array(shape, std::move(words));
}

}  // namespace

void each_offset(const Layout& layout, const std::function<void(Index)>& visit) {
  Shape position(layout.shape.size(), 0);
  Index offset = layout.offset;
  for (Index left = checked_count(layout.shape); left > 0; --left) {
    if (left % 65536 == 0) poll_interrupt();
    visit(offset);
    for (int axis = count(position) - 1; axis >= 0; --axis) {
      offset += layout.strides[axis];
      if (++position[axis] < layout.shape[axis]) break;
      offset -= std::exchange(position[axis], 0) * layout.strides[axis];
    }
  }
}

Integers offsets_of(const Layout& layout) {
  Integers offsets;
  offsets.reserve(checked_count(layout.shape));
  each_offset(layout, [&](Index offset) { offsets.push_back(offset); });
  return offsets;
}

Layout broadcast_layout(const Shape& from, const Shape& to) {
  Shape strides = dense_strides(from);
  for (int axis = 0; axis < count(from); ++axis) {
    if (from[axis] == 1) strides[axis] = 0;
  }
  strides.insert(strides.begin(), to.size() - from.size(), 0);
  return {to, strides, 0};
}

Array runs(const Array& x, const Integers& starts, Index run, const Shape& shape) {
  if (x.type() == Type::string) {
    Strings words;
    for (const Index start : starts) {
      const auto first = x.strings().begin() + start * run;
      words.insert(words.end(), first, first + run);
    }
    return {shape, std::move(words)};
  }
  const Index bytes = run * bytes_of(x.type());
  return Array::filled(x.type(), shape, [&](std::byte* to) {
    for (const Index start : starts) to = std::copy_n(x.data() + start * bytes, bytes, to);
  });
}

Array strided(const Array& x, const Layout& layout) {
  return runs(x, offsets_of(layout), 1, layout.shape);
}

Array concat(const Arrays& parts, int axis, const Shape& shape) {
  const Index outer = element_count({shape.begin(), shape.begin() + axis});
  const Type type = parts[0].type();
  const auto each_piece = [&](const auto& visit) {
    for (Index row = 0; row < outer; ++row) {
      for (const Array& part : parts) visit(part, row * (part.size() / outer), part.size() / outer);
    }
  };
  if (type == Type::string) {
    Strings words;
    each_piece([&](const Array& part, Index first, Index length) {
      const auto start = part.strings().begin() + first;
      words.insert(words.end(), start, start + length);
    });
    return {shape, std::move(words)};
  }
  return Array::filled(type, shape, [&, width = bytes_of(type)](std::byte* to) {
    each_piece([&](const Array& part, Index first, Index length) {
      to = std::copy_n(part.data() + first * width, length * width, to);
    });
  });
}

Array cast(const Array& x, Type type) {
  if (x.type() == type) return x;
  if (x.type() == Type::string) return parsed(x, type);
  if (type == Type::string) {
    Strings words;
    for (Index i = 0; i < x.size(); ++i) words.push_back(printed(x, i));
    return {x.shape(), std::move(words)};
  }
  return is_real(type) || is_real(x.type()) ? Array(type, x.shape(), x.reals())
                                            : Array(type, x.shape(), x.integers());
}

Index apply_to_integers(Fn fn, Index a, Index b, Index c, bool is_signed) {
  // Unsigned arithmetic wraps, where signed overflow is undefined.
  const auto x = static_cast<std::uint64_t>(a);
  const auto y = static_cast<std::uint64_t>(b);
  const bool below = is_signed ? a < b : x < y;
  const bool negative = is_signed && a < 0;
  // clang-format off
  switch (fn) {
    case Fn::copy: case Fn::floor: case Fn::round: return a;
    case Fn::neg: return static_cast<Index>(-x);
    case Fn::abs: return static_cast<Index>(negative ? -x : x);
    case Fn::sign: return negative ? -1 : Index{a != 0};
    case Fn::relu: return negative ? 0 : a;
    case Fn::add: return static_cast<Index>(x + y);
    case Fn::sub: return static_cast<Index>(x - y);
    case Fn::mul: return static_cast<Index>(x * y);
    case Fn::madd: return static_cast<Index>(x * y + c);
    case Fn::div: case Fn::mod: return divide(fn, a, b, is_signed);
    case Fn::pow: return power(a, b);
    case Fn::max: return below ? b : a;
    case Fn::min: return below ? a : b;
    case Fn::less: return Index{below};
    case Fn::equal: return Index{a == b};
    case Fn::select: return a > 0 ? b : c;
    default: return truncated(evaluate(fn, static_cast<double>(a), static_cast<double>(b)));
  }
  // clang-format on
}

Array apply(Fn fn, const Arrays& operands, Type type, Type result, const Shape& shape) {
  const Index size = checked_count(shape);
  Arrays full;
  for (const Array& operand : operands) full.push_back(expanded(operand, shape));
  if (type == Type::string) return apply_to_strings(fn, full, shape);
  if (is_real(type)) {
    std::array<Reals, 3> values;
    for (int i = 0; i < count(full); ++i) values[i] = full[i].reals();
    return {result, shape, combine(std::move(values), size, [&](double a, double b, double c) {
              return evaluate(fn, a, b, c);
            })};
  }
  std::array<Integers, 3> values;
  for (int i = 0; i < count(full); ++i) values[i] = full[i].integers();
  return {result, shape, combine(std::move(values), size, [&](Index a, Index b, Index c) {
            return apply_to_integers(fn, a, b, c, type != Type::u64);
          })};
}

Array reduce(Fn fn, const Array& x, const Shape& kept) {
  const Type type = x.type();
  const Layout targets = broadcast_layout(kept, x.shape());
  double start = fn == Fn::add ? 0 : 1;
  if (fn == Fn::max) start = is_real(type) ? -INFINITY : lowest(type);
  if (fn == Fn::min) start = is_real(type) ? INFINITY : highest(type);
  Index at = 0;
  if (is_real(type)) {
    Reals totals(checked_count(kept), start);
    each_offset(targets, [&](Index to) { totals[to] = evaluate(fn, totals[to], x.real(at++)); });
    return {type, kept, totals};
  }
  Integers totals(checked_count(kept), Array(type, {}, Reals{start}).integer(0));
  each_offset(targets, [&](Index to) {
    totals[to] = apply_to_integers(fn, totals[to], x.integer(at++), 0, type != Type::u64);
  });
  return {type, kept, totals};
}

}  // namespace kiln::onnx::host
