#include "gguf/writer.h"

#include <sstream>

#include "core/error.h"

namespace kiln::gguf {
namespace {

template <class T, class Given>
void put(std::string& out, Given given) {
  const auto number = static_cast<T>(given);
  out.append(reinterpret_cast<const char*>(&number), sizeof number);
}

void put_string(std::string& out, const std::string& letters) {
  put<std::uint64_t>(out, letters.size());
  out += letters;
}

void put_value(std::string& out, const Value& value) {
  put<std::uint32_t>(out, value.type);
  if (value.is_array) put<std::uint64_t>(out, value.size());
  if (!value.bytes.empty())
    out.append(reinterpret_cast<const char*>(value.bytes.data()), value.bytes.size());
  for (const std::string& letters : value.strings) put_string(out, letters);
  for (const Value& inner : value.arrays) put_value(out, inner);
}

}  // namespace

std::string lay_out(Header& header) {
  header.alignment = alignment_of(header.metadata);
  std::string out = "GGUF";
  put<std::uint32_t>(out, 3);
  put<std::uint64_t>(out, header.tensors.size());
  put<std::uint64_t>(out, header.metadata.size());
  for (const auto& [key, value] : header.metadata) {
    put_string(out, key);
    if (value.is_array) put<std::uint32_t>(out, ValueType::array);
    put_value(out, value);
  }
  Index offset = 0;
  for (TensorInfo& tensor : header.tensors) {
    put_string(out, tensor.name);
    put<std::uint32_t>(out, tensor.ne.size());
    for (const Index extent : tensor.ne) put<std::uint64_t>(out, extent);
    put<std::uint32_t>(out, tensor.format->code);
    put<std::uint64_t>(out, tensor.offset = offset);
    offset += round_up(tensor.bytes(), header.alignment);
  }
  header.data_offset = round_up(std::ssize(out), header.alignment);
  out.resize(header.data_offset);
  return out;
}

Writer::Writer(const std::string& path, Header header) : header_(std::move(header)) {
  const std::string bytes = lay_out(header_);
  // Whatever the reader would refuse is not written.
  std::istringstream copy(bytes);
  read_header(copy, std::ssize(bytes), true);
  out_.open(path_from(path), std::ios::binary);
  out_ << bytes;
  require_good();
}

void Writer::append(const std::byte* data, Index bytes) {
  if (bytes == 0) return;
  const auto end = [&] {
    return header_.tensors[tensor_].offset + header_.tensors[tensor_].bytes();
  };
  while (tensor_ < count(header_.tensors) && position_ >= end()) ++tensor_;
  if (tensor_ == count(header_.tensors) || position_ + bytes > end())
    fail(ErrorKind::internal, "A tensor was given more bytes than it has.");
  out_.write(reinterpret_cast<const char*>(data), bytes);
  position_ += bytes;
  if (position_ == end()) pad_to(round_up(position_, header_.alignment));
  require_good();
}

void Writer::finish() {
  if (!header_.tensors.empty() &&
      position_ < header_.tensors.back().offset + header_.tensors.back().bytes()) {
    fail(ErrorKind::internal, "A tensor was given too few bytes.");
  }
  finish_header();
}

void Writer::finish_header() {
  out_.close();
  require_good();
}

void Writer::pad_to(Index offset) {
  for (; position_ < offset; ++position_) out_.put(0);
}

void Writer::require_good() {
  if (!out_) fail(ErrorKind::file, "The disk is full, or the folder is protected.");
}

}  // namespace kiln::gguf
