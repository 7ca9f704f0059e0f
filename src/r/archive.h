// Plain R data in a file that can hold nothing else, so reading one can run no code.
// docs/file-format.md gives the layout.
#pragma once

#include "r/bridge.h"

namespace kiln::r {

// Returns once the bytes are on disk.
void write_archive(SEXP object, const std::string& path);
cpp11::sexp read_archive(const std::string& path);

}  // namespace kiln::r
