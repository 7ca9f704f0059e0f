#include "r/archive.h"

#include <array>
#include <bit>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>

#ifndef _WIN32
#include <unistd.h>
#endif

#include "r/float_array.h"

namespace kiln::r {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::array<char, 8> magic{'\x89', 'K', 'I', 'L', 'N', '\r', '\n', '\x1a'};
constexpr Index format_version = 1;
constexpr int max_depth = 64;
enum Tag : Index { null, logicals, integer_vector, doubles, strings, list, floats };

// A file whose every byte goes through a checksum, in the style of 64-bit FNV-1a on whole words.
class CheckedFile {
 public:
  CheckedFile(const std::string& path, const char* mode)
      : file_(std::fopen(path.c_str(), mode), std::fclose) {
    if (!file_) fail_system();
  }
  std::FILE* get() const { return file_.get(); }
  Index checksum() const { return static_cast<Index>(hash_); }
  [[noreturn]] static void fail_system() { fail(ErrorKind::file, std::strerror(errno), "."); }

  void absorb(const void* data, Index bytes) {
    for (Index at = 0; at < bytes; at += 8) {
      std::uint64_t word = 0;
      std::memcpy(&word, static_cast<const char*>(data) + at, std::min<Index>(8, bytes - at));
      hash_ = std::rotl((hash_ ^ word) * 0x100000001b3ULL, 29);
    }
  }

 private:
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
  std::uint64_t hash_ = 0xcbf29ce484222325ULL;
};

class Writer {
 public:
  explicit Writer(const std::string& path) : file_(path, "wb") {}

  void write(SEXP object) {
    put(magic.data(), magic.size());
    put(format_version);
    put_value(object, 0);
    put(file_.checksum());
    if (std::fflush(file_.get()) != 0) CheckedFile::fail_system();
#ifndef _WIN32
    if (fsync(fileno(file_.get())) != 0) CheckedFile::fail_system();
#endif
  }

 private:
  void put(const void* data, Index bytes) {
    if (bytes > 0 && std::fwrite(data, bytes, 1, file_.get()) != 1) CheckedFile::fail_system();
    file_.absorb(data, bytes);
  }
  void put(Index number) { put(&number, sizeof number); }

  void put_header(Tag tag, Index length) {
    put(tag);
    put(length);
  }

  void put_strings(SEXP x) {
    put_header(strings, Rf_xlength(x));
    for (R_xlen_t i = 0; i < Rf_xlength(x); ++i) {
      const bool missing = STRING_ELT(x, i) == NA_STRING;
      const std::string bytes = missing ? "" : cpp11::safe[Rf_translateCharUTF8](STRING_ELT(x, i));
      put(missing ? -1 : count(bytes));
      put(bytes.data(), count(bytes));
    }
  }

  void put_value(SEXP x, int depth) {
    if (depth > max_depth) fail(ErrorKind::file, "The object is nested too deeply.");
    if (x == R_NilValue) return put_header(null, 0);
    const int type = TYPEOF(x);
    const Index length = Rf_xlength(x);
    if (is_float_array(x)) {
      const FloatArray array = as_float_array(x);
      put_header(floats, count(array.shape));
      for (const Index extent : array.shape) put(extent);
      return put(array.data, length * 4);
    }
    if (type == STRSXP) {
      put_strings(x);
    } else if (type == VECSXP) {
      put_header(list, length);
      for (SEXP item : elements(x)) put_value(item, depth + 1);
    } else if (type == LGLSXP || type == INTSXP || type == REALSXP) {
      put_header(type == REALSXP ? doubles : (type == INTSXP ? integer_vector : logicals), length);
      put(cpp11::safe[DATAPTR_RO](x), length * (type == REALSXP ? 8 : 4));
    } else {
      fail(ErrorKind::file, "It would hold a ", Rf_type2char(type), ", which is not plain data.");
    }
    put_value(Rf_getAttrib(x, R_DimSymbol), depth + 1);
    put_value(Rf_getAttrib(x, R_NamesSymbol), depth + 1);
  }

  CheckedFile file_;
};

class Reader {
 public:
  explicit Reader(const std::string& path) : file_(path, "rb") {
    std::error_code error;
    left_ = static_cast<Index>(std::filesystem::file_size(path, error));
    if (error) fail(ErrorKind::file, error.message(), ".");
  }

  cpp11::sexp read() {
    std::array<char, 8> start{};
    const Index present = std::min<Index>(left_, start.size());
    get(start.data(), present);
    if (!std::equal(start.begin(), start.begin() + present, magic.begin())) {
      fail(ErrorKind::file, "It is not a kiln file.");
    }
    if (const Index version = get(); version != format_version) {
      fail(ErrorKind::file, "It has format version ", version, ", which needs a newer kiln.");
    }
    cpp11::sexp object = get_value(0);
    const Index checksum = file_.checksum();
    require(get() == checksum && left_ == 0);
    return object;
  }

 private:
  static void require(bool sound) {
    if (!sound) fail(ErrorKind::file, "It is damaged.");
  }
  // Checked before anything is allocated, so memory stays in proportion to the file.
  void require_left(Index items, Index bytes_each) const {
    require(items >= 0);
    if (items > left_ / bytes_each) fail(ErrorKind::file, "It is truncated or damaged.");
  }

  void get(void* data, Index bytes) {
    require_left(bytes, 1);
    if (bytes > 0 && std::fread(data, bytes, 1, file_.get()) != 1) CheckedFile::fail_system();
    left_ -= bytes;
    file_.absorb(data, bytes);
  }
  Index get() {
    Index number = 0;
    get(&number, sizeof number);
    return number;
  }

  SEXP get_string() {
    const Index length = get();
    if (length == -1) return NA_STRING;
    require_left(length, 1);
    std::string bytes(length, '\0');
    get(bytes.data(), length);
    require(length <= INT_MAX && bytes.find('\0') == std::string::npos);
    return cpp11::safe[Rf_mkCharCE](bytes.c_str(), CE_UTF8);
  }

  cpp11::sexp get_floats(Index rank) {
    require(rank >= 1 && rank <= max_rank);
    Shape shape;
    Index bytes = 4;
    while (count(shape) < rank) {
      shape.push_back(get());
      require(shape.back() >= 1);
      require_left(shape.back(), bytes);
      bytes *= shape.back();
    }
    const FloatArray array = new_float_array(shape);
    get(array.data, bytes);
    return array.array;
  }

  void get_attributes(SEXP x, int depth) {
    const cpp11::sexp dim = get_value(depth + 1);
    if (dim != R_NilValue) {
      require(TYPEOF(dim) == INTSXP && Rf_xlength(dim) > 0);
      double size = 1;
      for (const double extent : numbers(dim)) size *= extent < 0 ? NAN : extent;
      require(size == static_cast<double>(Rf_xlength(x)));
      cpp11::safe[Rf_setAttrib](x, R_DimSymbol, dim);
    }
    const cpp11::sexp names = get_value(depth + 1);
    if (names == R_NilValue) return;
    require(TYPEOF(names) == STRSXP && Rf_xlength(names) == Rf_xlength(x));
    cpp11::safe[Rf_setAttrib](x, R_NamesSymbol, names);
  }

  cpp11::sexp get_value(int depth) {
    const Index tag = get();
    const Index length = get();
    require(depth <= max_depth && tag >= null && tag <= floats);
    if (tag == null) return R_NilValue;
    if (tag == floats) return get_floats(length);
    constexpr std::array<SEXPTYPE, 6> types{NILSXP, LGLSXP, INTSXP, REALSXP, STRSXP, VECSXP};
    const Index bytes_each = tag <= integer_vector ? 4 : 8;
    require_left(length, bytes_each);
    cpp11::sexp x = cpp11::safe[Rf_allocVector](types[tag], length);
    if (tag <= doubles) get(const_cast<void*>(DATAPTR_RO(x)), length * bytes_each);
    for (Index i = 0; tag == strings && i < length; ++i) SET_STRING_ELT(x, i, get_string());
    for (Index i = 0; tag == list && i < length; ++i) SET_VECTOR_ELT(x, i, get_value(depth + 1));
    get_attributes(x, depth);
    return x;
  }

  CheckedFile file_;
  Index left_;
};

}  // namespace

void write_archive(SEXP object, const std::string& path) { Writer(path).write(object); }

cpp11::sexp read_archive(const std::string& path) { return Reader(path).read(); }

}  // namespace kiln::r
