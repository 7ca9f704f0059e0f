// Entry points for kiln's file format.
#include "r/archive.h"

using namespace kiln;

[[cpp11::register]] void cpp_archive_write(SEXP object, std::string path) {
  r::guarded([&] { r::write_archive(object, path); });
}

[[cpp11::register]] SEXP cpp_archive_read(std::string path) {
  return r::guarded([&]() -> SEXP { return r::read_archive(path); });
}
