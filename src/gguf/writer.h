// Writes GGUF files of version 3, a piece at a time.
#pragma once

#include <fstream>

#include "gguf/reader.h"

namespace kiln::gguf {

// Sets the header's alignment and offsets, and gives its bytes up to the first tensor's.
std::string lay_out(Header& header);

class Writer {
 public:
  // Writes the header. The caller renames the file into place once it is finished.
  Writer(const std::string& path, Header header);

  const Header& header() const { return header_; }
  // The next bytes of the tensors, in order. One call stays within one tensor.
  void append(const std::byte* data, Index bytes);
  void finish();
  // Leaves a file that has no tensor data.
  void finish_header();

 private:
  void pad_to(Index offset);
  void require_good();

  Header header_;
  std::ofstream out_;
  int tensor_ = 0;
  // From the start of the data.
  Index position_ = 0;
};

}  // namespace kiln::gguf
