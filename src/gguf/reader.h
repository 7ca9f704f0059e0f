// Reads GGUF files of versions 2 and 3. Opening one reads only its header. Faults in a file are
// file errors.
#pragma once

#include <filesystem>
#include <istream>
#include <unordered_map>

#include "gguf/metadata.h"
#include "quant/formats.h"

namespace kiln::gguf {

struct TensorInfo {
  std::string name;
  const quant::Format* format;
  // From the fastest axis.
  Shape ne;
  // From the start of its file's data.
  Index offset = 0;
  int part = 0;

  Index elements() const;
  Index bytes() const { return format->bytes(elements()); }
};

struct Header {
  int version = 3;
  Metadata metadata;
  std::vector<TensorInfo> tensors;
  Index alignment = 32;
  Index data_offset = 0;
};

// `size` is that of the whole file, which with `meta_only` may end after its header.
Header read_header(std::istream& in, Index size, bool meta_only);

// From UTF-8.
std::filesystem::path path_from(const std::string& path);

class File {
 public:
  // Any part of a split file opens them all, unless `join_parts` is false.
  explicit File(const std::string& path, bool meta_only = false, bool join_parts = true);

  // That of the first part, with the tensors of all.
  const Header& header() const { return header_; }
  // Null if there is none.
  const TensorInfo* find_tensor(const std::string& name) const;
  // Copies some of a tensor's bytes. Throws if its file has changed since it was opened.
  void read(const TensorInfo& tensor, Index first, Index bytes, std::byte* to) const;

 private:
  struct Part {
    std::filesystem::path path;
    Index size;
    std::filesystem::file_time_type written;
    Index data_offset = 0;
  };
  Header add_part(const std::string& path);
  void join(const std::string& path, Index parts);

  bool meta_only_;
  std::vector<Part> parts_;
  Header header_;
  std::unordered_map<std::string, int> numbers_;
};

}  // namespace kiln::gguf
