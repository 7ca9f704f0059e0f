#include "r/gguf_values.h"

#include <charconv>
#include <cmath>
#include <limits>

namespace kiln::r {
namespace {

using gguf::ValueType;

constexpr std::string_view zero_stand_in = "\xc0\x80";

std::string replaced(std::string_view bytes, std::string_view from, std::string_view to) {
  std::string result;
  for (std::size_t at; (at = bytes.find(from)) != std::string_view::npos;) {
    result.append(bytes.substr(0, at)).append(to);
    bytes.remove_prefix(at + from.size());
  }
  return result.append(bytes);
}

// The narrowest of R's types that holds every item exactly.
SEXPTYPE r_type_of(const gguf::Value& value) {
  if (value.type == ValueType::string) return STRSXP;
  if (value.type == ValueType::array) return VECSXP;
  if (value.type == ValueType::boolean) return LGLSXP;
  if (value.type == ValueType::f32 || value.type == ValueType::f64) return REALSXP;
  double largest = 0;
  for (Index i = 0; i < value.size(); ++i) largest = std::max(largest, std::fabs(value.number(i)));
  if (largest >= 0x1p53) return STRSXP;
  return largest > INT_MAX || size_of(value.type) == 8 ? REALSXP : INTSXP;
}

SEXP item_text(const gguf::Value& value, Index i) {
  if (value.type == ValueType::string) return file_text(value.strings[i]);
  char digits[24];
  const char* end = value.type == ValueType::u64
                        ? std::to_chars(digits, digits + 24, value.item<std::uint64_t>(i)).ptr
                        : std::to_chars(digits, digits + 24, value.item<std::int64_t>(i)).ptr;
  return Rf_mkCharLen(digits, static_cast<int>(end - digits));
}

// Under unwind_protect.
SEXP r_value(const gguf::Value& value, bool typed) {
  const SEXPTYPE type = r_type_of(value);
  SEXP out = PROTECT(Rf_allocVector(type, value.size()));
  for (Index i = 0; i < value.size(); ++i) {
    if (type == STRSXP) SET_STRING_ELT(out, i, item_text(value, i));
    if (type == VECSXP) SET_VECTOR_ELT(out, i, r_value(value.arrays[i], typed));
    if (type == LGLSXP) LOGICAL(out)[i] = value.number(i) != 0 ? 1 : 0;
    if (type == INTSXP) INTEGER(out)[i] = static_cast<int>(value.number(i));
    if (type == REALSXP) REAL(out)[i] = value.number(i);
  }
  if (typed) {
    Rf_setAttrib(out, Rf_install("gguf_type"), PROTECT(Rf_mkString(name_of(value.type))));
    Rf_setAttrib(out, Rf_install("gguf_array"), Rf_ScalarLogical(value.is_array ? 1 : 0));
    UNPROTECT(1);
  }
  UNPROTECT(1);
  return out;
}

template <class T>
T stored_number(SEXP x, Index i, const std::string& key, ValueType type) {
  if constexpr (std::is_integral_v<T>) {
    if (TYPEOF(x) == STRSXP) {
      const std::string_view digits = CHAR(STRING_ELT(x, i));
      T number = 0;
      const auto [end, problem] =
          std::from_chars(digits.data(), digits.data() + digits.size(), number);
      if (problem == std::errc() && end == digits.data() + digits.size()) return number;
    }
  }
  if (TYPEOF(x) != REALSXP)
    fail(ErrorKind::value, "The key ", gguf::shown(key), " must hold ", name_of(type), " numbers.");
  const double number = REAL_ELT(x, i);
  using Limits = std::numeric_limits<T>;
  const double top = type == ValueType::boolean ? 1 : static_cast<double>(Limits::max());
  const bool fits = Limits::is_integer ? number >= static_cast<double>(Limits::lowest()) &&
                                             number < top + 1 && number == std::trunc(number)
                                       : !std::isfinite(number) || std::fabs(number) <= top;
  if (!fits) {
    fail(ErrorKind::value, "The key ", gguf::shown(key), " has the type ", name_of(type),
         ", which can't hold ", number, ".");
  }
  return static_cast<T>(number);
}

gguf::Value value_from(SEXP x, const std::string& key) {
  const std::string name = word(Rf_getAttrib(x, Rf_install("gguf_type")));
  gguf::Value value{ValueType::u8, number(Rf_getAttrib(x, Rf_install("gguf_array"))) != 0};
  for (int code = 0; code < gguf::value_types; ++code) {
    if (name == name_of(static_cast<ValueType>(code))) value.type = static_cast<ValueType>(code);
  }
  const Index length = Rf_xlength(x);
  if (value.type == ValueType::array) {
    for (SEXP inner : elements(x)) value.arrays.push_back(value_from(inner, key));
  } else if (value.type == ValueType::string) {
    for (Index i = 0; i < length; ++i) value.strings.push_back(text_bytes(STRING_ELT(x, i)));
  } else {
    const cpp11::sexp items = TYPEOF(x) == STRSXP ? cpp11::sexp(x) : as_doubles(x, "metadata");
    value.bytes.resize(length * size_of(value.type));
    gguf::with_number_type(value.type, [&]<class T>(T) {
      for (Index i = 0; i < length; ++i) {
        const T stored = stored_number<T>(items, i, key, value.type);
        std::memcpy(&value.bytes[i * sizeof stored], &stored, sizeof stored);
      }
    });
  }
  return value;
}

}  // namespace

SEXP file_text(std::string_view bytes) {
  // Kept between calls, because an R error would skip its destructor.
  static std::string spare;
  if (bytes.find('\0') != std::string_view::npos)
    bytes = spare = replaced(bytes, {"\0", 1}, zero_stand_in);
  return Rf_mkCharLenCE(bytes.data(), static_cast<int>(bytes.size()),
                        gguf::is_utf8(bytes) ? CE_UTF8 : CE_BYTES);
}

std::string text_bytes(SEXP letters) {
  const cetype_t encoding = Rf_getCharCE(letters);
  if (encoding == CE_BYTES) return replaced(CHAR(letters), zero_stand_in, {"\0", 1});
  // In the C locale, translating would spell out each byte above 127.
  const bool ready = encoding == CE_UTF8 || (encoding == CE_NATIVE && gguf::is_utf8(CHAR(letters)));
  return ready ? CHAR(letters) : cpp11::safe[Rf_translateCharUTF8](letters);
}

cpp11::sexp metadata_list(const gguf::Metadata& metadata, bool typed) {
  return cpp11::unwind_protect([&] {
    SEXP list = PROTECT(Rf_allocVector(VECSXP, count(metadata)));
    SEXP names = PROTECT(Rf_allocVector(STRSXP, count(metadata)));
    for (int i = 0; i < count(metadata); ++i) {
      SET_STRING_ELT(names, i, file_text(metadata[i].key));
      SET_VECTOR_ELT(list, i, r_value(metadata[i].value, typed));
    }
    Rf_setAttrib(list, R_NamesSymbol, names);
    UNPROTECT(2);
    return list;
  });
}

gguf::Metadata metadata_from(SEXP list) {
  gguf::Metadata metadata;
  for (SEXP x : elements(list)) {
    const std::string key =
        text_bytes(STRING_ELT(Rf_getAttrib(list, R_NamesSymbol), count(metadata)));
    metadata.push_back({key, value_from(x, key)});
  }
  return metadata;
}

const gguf::File& gguf_file(SEXP handle) {
  return *static_cast<const gguf::File*>(handle_contents(handle, "GGUF file").get());
}

const gguf::TensorInfo& gguf_tensor(SEXP handle, SEXP name) {
  const std::string wanted = text_bytes(STRING_ELT(name, 0));
  const gguf::TensorInfo* tensor = gguf_file(handle).find_tensor(wanted);
  if (tensor == nullptr)
    fail(ErrorKind::argument, "The file has no tensor named ", gguf::shown(wanted), ".");
  return *tensor;
}

cpp11::sexp as_doubles(SEXP x, const char* name) {
  if (!Rf_isNumeric(x)) fail(ErrorKind::type, "`", name, "` must be numeric.");
  return cpp11::safe[Rf_coerceVector](x, REALSXP);
}

}  // namespace kiln::r
