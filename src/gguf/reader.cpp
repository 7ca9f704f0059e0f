// Tensors are copied from their files, not mapped: a mapped file that shrinks kills the process.
#include "gguf/reader.h"

#include <fstream>
#include <iomanip>

#include "core/error.h"

namespace kiln::gguf {
namespace {

namespace fs = std::filesystem;

std::string part_suffix(Index part, Index parts) {
  return text("-", std::setfill('0'), std::setw(5), part + 1, "-of-", std::setw(5), parts, ".gguf");
}

}  // namespace

fs::path path_from(const std::string& path) { return std::u8string(path.begin(), path.end()); }

File::File(const std::string& path, bool meta_only, bool join_parts) : meta_only_(meta_only) {
  header_ = add_part(path);
  const Index parts = join_parts ? whole_number(header_.metadata, "split.count", 1) : 1;
  if (parts > 1) join(path, parts);
  for (int i = 0; i < count(header_.tensors); ++i) {
    const std::string& name = header_.tensors[i].name;
    if (!numbers_.emplace(name, i).second)
      fail(ErrorKind::file, "Its parts have a duplicate tensor name, ", shown(name), ".");
  }
}

Header File::add_part(const std::string& path) {
  std::error_code problem;
  Part part{fs::absolute(path_from(path), problem), 0, {}};
  part.size = static_cast<Index>(fs::file_size(part.path, problem));
  if (problem) fail(ErrorKind::file, "The file is missing, or is a folder.");
  part.written = fs::last_write_time(part.path, problem);
  std::ifstream in(part.path, std::ios::binary);
  if (!in) fail(ErrorKind::file, "The file can't be opened.");
  Header header = read_header(in, part.size, meta_only_);
  part.data_offset = header.data_offset;
  for (TensorInfo& tensor : header.tensors) tensor.part = count(parts_);
  parts_.push_back(std::move(part));
  return header;
}

void File::join(const std::string& path, Index parts) {
  const std::string suffix = part_suffix(whole_number(header_.metadata, "split.no", 0), parts);
  if (!path.ends_with(suffix)) {
    fail(ErrorKind::file, "It is one of ", parts, " parts, which can be found only if its name ",
         "ends in '", suffix, "'.");
  }
  const std::string stem = path.substr(0, path.size() - suffix.size());
  parts_.clear();
  for (Index part = 0; part < parts; ++part) {
    const std::string other = stem + part_suffix(part, parts);
    try {
      Header header = add_part(other);
      if (whole_number(header.metadata, "split.no", 0) != part ||
          whole_number(header.metadata, "split.count", 1) != parts) {
        fail(ErrorKind::file, "Its `split.no` or `split.count` does not match its name.");
      }
      if (part == 0) {
        header_ = std::move(header);
      } else {
        header_.tensors.insert(header_.tensors.end(), header.tensors.begin(), header.tensors.end());
      }
    } catch (const Error& error) {
      fail(error.kind(), "Its part '", other, "' can't be used. ", error.what());
    }
  }
  const Index found = count(header_.tensors);
  const Index declared = whole_number(header_.metadata, "split.tensors.count", found);
  if (declared != found)
    fail(ErrorKind::file, "It declares ", declared, " tensors, but its parts have ", found, ".");
}

const TensorInfo* File::find_tensor(const std::string& name) const {
  const auto found = numbers_.find(name);
  return found == numbers_.end() ? nullptr : &header_.tensors[found->second];
}

void File::read(const TensorInfo& tensor, Index first, Index bytes, std::byte* to) const {
  if (meta_only_) fail(ErrorKind::argument, "The file was opened with `meta_only = TRUE`.");
  if (bytes == 0) return;
  const Part& part = parts_[tensor.part];
  // Each read has its own stream, so forked processes and threads share no position.
  std::ifstream in;
  in.rdbuf()->pubsetbuf(nullptr, 0);
  in.open(part.path, std::ios::binary);
  in.seekg(part.data_offset + tensor.offset + first).read(reinterpret_cast<char*>(to), bytes);
  std::error_code problem;
  if (!in || static_cast<Index>(fs::file_size(part.path, problem)) != part.size ||
      fs::last_write_time(part.path, problem) != part.written) {
    const std::u8string name = part.path.u8string();
    fail(ErrorKind::file, "The file '", std::string(name.begin(), name.end()),
         "' has changed or gone since it was opened. Open it again.");
  }
}

}  // namespace kiln::gguf
