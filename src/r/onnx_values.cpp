#include "r/onnx_values.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <map>
#include <optional>

#include "core/memory.h"
#include "onnx/host.h"

namespace kiln::r {
namespace {

using onnx::Array;
using onnx::Input;
using onnx::Type;
using Symbols = std::map<std::string, Index>;

// Calls visit(row-major position, R's position) for each element.
template <class Visit>
void each_element(const Shape& shape, bool column_major, const Visit& visit) {
  const Index size = element_count(shape);
  if (!column_major || count(shape) < 2 || size == 0) {
    // At -O2, only loops of a fixed length become vector code.
    Index i = 0;
    for (; i + 16 <= size; i += 16) {
      for (Index j = 0; j < 16; ++j) visit(i + j, i + j);
    }
    for (; i < size; ++i) visit(i, i);
    return;
  }
  Layout rows{{shape.begin(), shape.end() - 1}, {}, 0};
  Index stride = 1;
  for (const Index extent : rows.shape) {
    rows.strides.push_back(stride);
    stride *= extent;
  }
  const onnx::Integers starts = onnx::host::offsets_of(rows);
  // A few columns at a time keep both sides in cache.
  const Index width = shape.back();
  for (Index first = 0; first < width; first += 16) {
    for (Index row = 0; row < stride; ++row) {
      for (Index i = first; i < std::min(width, first + 16); ++i)
        visit(row * width + i, starts[row] + i * stride);
    }
  }
}

bool has_dim(SEXP x) { return Rf_getAttrib(x, R_DimSymbol) != R_NilValue; }

[[noreturn]] void fail_shape(const Input& port, const std::string& given) {
  fail(ErrorKind::shape, "Input `", port.name, "` must be ", describe(port), ", not ", given, ".");
}

// The shape of a flat vector, if at most one of its axes is unknown.
std::optional<Shape> inferred_shape(const Input& port, Index length, const Symbols& symbols) {
  if (!port.ranked) return Shape{length};
  Shape shape = port.shape;
  const bool several = std::ranges::count(shape, -1) > 1;
  for (int axis = 0; several && axis < count(shape); ++axis) {
    if (shape[axis] < 0 && symbols.contains(port.symbols[axis]))
      shape[axis] = symbols.at(port.symbols[axis]);
  }
  if (std::ranges::count(shape, -1) > 1) return std::nullopt;
  if (const auto free = std::ranges::find(shape, -1); free != shape.end()) {
    *free = 1;
    *free = length / std::max<Index>(1, element_count(shape));
  }
  if (element_count(shape) != length) fail_shape(port, text(length, " values"));
  return shape;
}

std::optional<Shape> shape_for(SEXP x, const Input& port, Symbols& symbols) {
  const std::optional<Shape> found = has_dim(x) ? shape(Rf_getAttrib(x, R_DimSymbol))
                                                : inferred_shape(port, Rf_xlength(x), symbols);
  if (!found || !port.ranked) return found;
  if (found->size() != port.shape.size()) fail_shape(port, kiln::describe(*found));
  for (int axis = 0; axis < count(*found); ++axis) {
    if (port.shape[axis] >= 0 && port.shape[axis] != (*found)[axis])
      fail_shape(port, kiln::describe(*found));
    if (!port.symbols[axis].empty()) symbols[port.symbols[axis]] = (*found)[axis];
  }
  return found;
}

[[noreturn]] void fail_value(const Input& port, Type type) {
  fail(ErrorKind::value, "Input `", port.name, "` has a value that is missing, or does not fit ",
       name_of(type), ".");
}

Array exact_integers(SEXP x, const Input& port, const Shape& shape) {
  const double* const from = cpp11::safe[REAL](x);
  onnx::Integers values(Rf_xlength(x));
  each_element(shape, has_dim(x), [&](Index to, Index at) {
    const Index value = values[to] = std::bit_cast<Index>(from[at]);
    const bool fits = is_real(port.type) ||
                      (wrapped(value, port.type) == value && (value >= 0 || is_signed(port.type)));
    if (value == INT64_MIN || !fits) fail_value(port, port.type);
  });
  return {port.type, shape, values};
}

Array tensor_from(SEXP x, const Input& port, const Shape& shape, OnnxStyle& style) {
  const Type type = port.type;
  const bool is_text = TYPEOF(x) == STRSXP || Rf_isFactor(x);
  if (type == Type::string ? !is_text : is_text || !Rf_isNumeric(x)) {
    fail(ErrorKind::type, "Input `", port.name, "` must be ",
         type == Type::string ? "character" : "numeric or logical", ", not ",
         Rf_isFactor(x) ? "a factor" : Rf_type2char(TYPEOF(x)), ".");
  }
  style.shaped = style.shaped || has_dim(x);
  if (is_text) {
    const cpp11::sexp characters = Rf_isFactor(x) ? cpp11::safe[Rf_asCharacterFactor](x) : x;
    onnx::Strings given = strings_from(characters);
    onnx::Strings words(given.size());
    each_element(shape, has_dim(x), [&](Index to, Index at) {
      if (STRING_ELT(characters, at) == NA_STRING) fail_value(port, type);
      words[to] = std::move(given[at]);
    });
    return {shape, std::move(words)};
  }
  if (Rf_inherits(x, "integer64")) {
    style.integer64 = true;
    return exact_integers(x, port, shape);
  }
  const cpp11::sexp doubles = TYPEOF(x) == REALSXP ? x : cpp11::safe[Rf_coerceVector](x, REALSXP);
  const double* const from = ALTREP(doubles) ? cpp11::safe[REAL](doubles) : REAL(doubles);
  if (type == Type::f32) {
    return Array::filled(type, shape, [&](std::byte* bytes) {
      auto* const floats = reinterpret_cast<float*>(bytes);
      each_element(shape, has_dim(x),
                   [&](Index to, Index at) { floats[to] = static_cast<float>(from[at]); });
    });
  }
  onnx::Reals values(Rf_xlength(x));
  each_element(shape, has_dim(x), [&](Index to, Index at) { values[to] = from[at]; });
  const auto fits = [least = lowest(type), most = highest(type)](double value) {
    return value >= least && value <= most && value == std::floor(value);
  };
  if (!is_real(type) && !std::ranges::all_of(values, fits)) fail_value(port, type);
  return {type, shape, values};
}

// Nothing, while the shape depends on symbols that are not yet known.
std::optional<Array> value_from(SEXP x, const Input& port, Symbols& symbols, OnnxStyle& style) {
  if (x == R_NilValue) {
    if (port.optional) return Array();
    fail(ErrorKind::argument, "Input `", port.name, "` (", describe(port), ") is missing.");
  }
  if (port.kind == Array::Kind::map) {
    SEXP names = Rf_getAttrib(x, R_NamesSymbol);
    const Shape length{Rf_xlength(x)};
    if (Rf_xlength(names) != length[0])
      fail(ErrorKind::type, "Input `", port.name, "` must be a named vector.");
    return Array(Array::Kind::map,
                 {onnx::host::cast(Array(length, strings_from(names)), port.key_type),
                  tensor_from(x, port, length, style)});
  }
  if (port.kind == Array::Kind::tensor) {
    const std::optional<Shape> shape = shape_for(x, port, symbols);
    return shape ? std::optional(tensor_from(x, port, *shape, style)) : std::nullopt;
  }
  if (TYPEOF(x) != VECSXP)
    fail(ErrorKind::type, "Input `", port.name, "` is a sequence, so it must be a list.");
  // Exporters declare one shape for items that differ, so those with a `dim` are taken as they are.
  onnx::Arrays items;
  for (SEXP item : elements(x)) {
    const std::optional<Shape> found = has_dim(item)
                                           ? shape(Rf_getAttrib(item, R_DimSymbol))
                                           : inferred_shape(port, Rf_xlength(item), symbols);
    if (!found) return std::nullopt;
    items.push_back(tensor_from(item, port, *found, style));
  }
  return Array(Array::Kind::sequence, std::move(items));
}

std::vector<SEXP> matched(SEXP inputs, const std::vector<Input>& ports) {
  const std::vector<SEXP> given = elements(inputs);
  const onnx::Strings names = strings_from(Rf_getAttrib(inputs, R_NamesSymbol));
  std::vector<SEXP> values(ports.size(), R_NilValue);
  for (int i = 0; i < count(given); ++i) {
    const auto port =
        names.empty() ? i : std::ranges::find(ports, names[i], &Input::name) - ports.begin();
    if (port >= count(ports) || values[port] != R_NilValue) {
      std::string known;
      for (const Input& each : ports) known += text(known.empty() ? "`" : ", `", each.name, "`");
      fail(ErrorKind::argument, "`inputs` has an unknown or repeated `",
           names.empty() ? text("[[", i + 1, "]]") : names[i], "`. The model takes ",
           known.empty() ? "none" : known, ".");
    }
    values[port] = given[i];
  }
  return values;
}

cpp11::sexp tensor_to_r(const Array& x, bool shaped, OnnxStyle& style) {
  cpp11::sexp out;
  if (x.type() == Type::string) {
    onnx::Strings words(x.size());
    each_element(x.shape(), shaped, [&](Index from, Index at) { words[at] = x.strings()[from]; });
    out = strings_to_r(words);
  } else {
    require_memory(x.size() * size_of(DType::f64), "A result");
    out = cpp11::safe[Rf_allocVector](REALSXP, x.size());
    double* const to = REAL(out);
    if (x.type() == Type::i64 && style.integer64) {
      each_element(x.shape(), shaped,
                   [&](Index from, Index at) { to[at] = std::bit_cast<double>(x.integer(from)); });
      out.attr("class") = "integer64";
    } else if (shaped && x.rank() > 1) {
      each_element(x.shape(), true, [&](Index from, Index at) { to[at] = x.real(from); });
    } else {
      x.store(DType::f64, reinterpret_cast<std::byte*>(to));
    }
    const bool wide = x.type() == Type::u64 || (x.type() == Type::i64 && !style.integer64);
    for (Index i = 0; wide && i < x.size(); ++i) {
      if (std::fabs(x.real(i)) >= 0x1p53 &&
          Array(x.type(), {}, onnx::Reals{x.real(i)}).integer(0) != x.integer(i))
        style.rounded = true;
    }
  }
  if (shaped && x.rank() > 1) cpp11::safe[Rf_setAttrib](out, R_DimSymbol, integers(x.shape()));
  return out;
}

}  // namespace

onnx::Strings strings_from(SEXP x) {
  if (x != R_NilValue && TYPEOF(x) != STRSXP)
    fail(ErrorKind::type, "A character vector is needed.");
  onnx::Strings words;
  for (R_xlen_t i = 0; i < Rf_xlength(x); ++i) {
    SEXP word = STRING_ELT(x, i);
    const std::string_view bytes = CHAR(word);
    const bool plain = std::ranges::all_of(bytes, [](char c) { return (c & 0x80) == 0; });
    words.emplace_back(plain ? bytes : cpp11::safe[Rf_translateCharUTF8](word));
  }
  return words;
}

cpp11::sexp strings_to_r(const onnx::Strings& words) {
  return cpp11::unwind_protect([&] {
    SEXP out = PROTECT(Rf_allocVector(STRSXP, std::ssize(words)));
    for (Index i = 0; i < std::ssize(words); ++i)
      SET_STRING_ELT(out, i, Rf_mkCharCE(words[i].c_str(), CE_UTF8));
    UNPROTECT(1);
    return out;
  });
}

std::string describe(const Input& port) {
  if (!port.ranked) return "any shape";
  std::string out;
  for (int axis = 0; axis < count(port.shape); ++axis) {
    const std::string& symbol = port.symbols[axis];
    out += axis == 0 ? "" : " x ";
    out +=
        port.shape[axis] >= 0 ? std::to_string(port.shape[axis]) : (symbol.empty() ? "?" : symbol);
  }
  return out.empty() ? "one value" : out;
}

onnx::Arrays onnx_inputs_from(SEXP inputs, const std::vector<Input>& ports, OnnxStyle& style) {
  const std::vector<SEXP> given = matched(inputs, ports);
  Symbols symbols;
  std::vector<std::optional<Array>> found(ports.size());
  for (int i = 0; i < count(ports); ++i) found[i] = value_from(given[i], ports[i], symbols, style);
  onnx::Arrays values;
  for (int i = 0; i < count(ports); ++i) {
    if (!found[i]) found[i] = value_from(given[i], ports[i], symbols, style);
    if (!found[i]) {
      fail(ErrorKind::shape, "Input `", ports[i].name, "` is ", describe(ports[i]), ", which ",
           Rf_xlength(given[i]),
           " values do not settle. Give it a `dim`, or load the model with `input_shapes`.");
    }
    values.push_back(*found[i]);
  }
  return values;
}

cpp11::sexp onnx_value_to_r(const Array& value, OnnxStyle& style) {
  if (value.kind() == Array::Kind::nothing) return R_NilValue;
  if (value.kind() == Array::Kind::tensor) return tensor_to_r(value, style.shaped, style);
  const onnx::Arrays& items = value.items();
  if (value.kind() == Array::Kind::map) {
    cpp11::sexp table = tensor_to_r(items[1], true, style);
    const cpp11::sexp labels = strings_to_r(onnx::host::cast(items[0], Type::string).strings());
    if (items[1].rank() == 2) table.attr("dimnames") = cpp11::writable::list({R_NilValue, labels});
    if (items[1].rank() == 1) table.attr("names") = labels;
    return table;
  }
  const cpp11::sexp list = cpp11::safe[Rf_allocVector](VECSXP, count(items));
  for (int i = 0; i < count(items); ++i) SET_VECTOR_ELT(list, i, onnx_value_to_r(items[i], style));
  return list;
}

}  // namespace kiln::r
