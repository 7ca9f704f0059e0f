// Parses a header. Each count is checked against the bytes left before anything is allocated.
#include <algorithm>
#include <unordered_set>

#include "core/error.h"
#include "gguf/reader.h"

namespace kiln::gguf {
namespace {

// The largest vocabularies take about 15 MB and 800,000 strings.
constexpr Index most_header_bytes = Index{1} << 29;
constexpr Index most_strings = 1 << 23;
constexpr Index most_records = 1 << 20;

class HeaderParser {
 public:
  HeaderParser(std::istream& in, Index size) : in_(*in.rdbuf()), size_(size) {}

  Header parse() {
    Header header;
    header.version = version();
    const Index tensors = records(24, "tensors");
    const Index keys = records(13, "keys");
    for (Index i = 0; i < keys; ++i) {
      place_ = text("key ", i + 1);
      std::string key = string();
      place_ = "the key " + shown(key);
      const ValueType type = value_type();
      header.metadata.push_back(
          {std::move(key), type == ValueType::array ? array(1) : items(type, 1, 0)});
    }
    for (Index i = 0; i < tensors; ++i) {
      place_ = text("the description of tensor ", i + 1);
      header.tensors.push_back(tensor());
    }
    header.alignment = alignment_of(header.metadata);
    header.data_offset = round_up(position_, header.alignment);
    return header;
  }

 private:
  void bytes(void* to, Index length) {
    if (length > size_ - position_ || in_.sgetn(static_cast<char*>(to), length) != length)
      fail(ErrorKind::file, "It is truncated: it ends within ", place_, ".");
    position_ += length;
  }

  template <class T>
  T number() {
    T value;
    bytes(&value, sizeof value);
    return value;
  }

  // A count of things that take at least `least_bytes` each.
  Index length(Index least_bytes, const char* things) {
    const auto claimed = number<std::uint64_t>();
    const auto fits = [&](Index end) {
      return claimed <=
             static_cast<std::uint64_t>(std::max<Index>(end - position_, 0) / least_bytes);
    };
    if (!fits(size_)) {
      fail(ErrorKind::file, "It is truncated or damaged: ", place_, " claims ", claimed, " ",
           things, ", but only ", size_ - position_, " bytes are left.");
    }
    if (!fits(most_header_bytes)) {
      fail(ErrorKind::file, "A header may have at most 512 MiB, but ", place_, " claims ", claimed,
           " ", things, ".");
    }
    return static_cast<Index>(claimed);
  }

  Index records(Index least_bytes, const char* things) {
    return spend(records_left_, length(least_bytes, things), things);
  }

  Index spend(Index& left, Index claimed, const char* things) const {
    if (claimed > left) {
      fail(ErrorKind::file, "A header may have ", most_strings, " strings, and ", most_records,
           " keys, tensors and inner arrays, but ", place_, " claims ", claimed, " ", things, ".");
    }
    left -= claimed;
    return claimed;
  }

  int version() {
    char magic[4];
    bytes(magic, 4);
    if (std::string_view(magic, 4) != "GGUF")
      fail(ErrorKind::file, "It is not a GGUF file: it does not start with \"GGUF\".");
    const auto version = number<std::uint32_t>();
    if (version != 0 && version % 65536 == 0)
      fail(ErrorKind::file, "It is big-endian. Convert it with gguf-convert-endian.");
    if (version != 2 && version != 3)
      fail(ErrorKind::file, "It has GGUF version ", version, ", but only 2 and 3 can be read.");
    return static_cast<int>(version);
  }

  std::string string() {
    std::string letters(length(1, "bytes of text"), '\0');
    bytes(letters.data(), std::ssize(letters));
    return letters;
  }

  ValueType value_type() {
    const auto code = number<std::uint32_t>();
    if (code >= value_types)
      fail(ErrorKind::file, "There is an unknown type of value, ", code, ", in ", place_, ".");
    return static_cast<ValueType>(code);
  }

  Value items(ValueType type, Index total, int depth) {
    Value value{type, depth > 0};
    if (type == ValueType::string) {
      value.strings.reserve(spend(strings_left_, total, "strings"));
      for (Index i = 0; i < total; ++i) value.strings.push_back(string());
    } else if (type == ValueType::array) {
      spend(records_left_, total, "arrays");
      for (Index i = 0; i < total; ++i) value.arrays.push_back(array(depth + 1));
    } else {
      value.bytes.resize(total * size_of(type));
      bytes(value.bytes.data(), std::ssize(value.bytes));
    }
    return value;
  }

  Value array(int depth) {
    if (depth > max_nesting)
      fail(ErrorKind::file, "Arrays are nested over ", max_nesting, " deep in ", place_, ".");
    const ValueType type = value_type();
    return items(type, length(size_of(type) > 0 ? size_of(type) : 8, "items"), depth);
  }

  TensorInfo tensor() {
    TensorInfo info{string(), nullptr, {}};
    const std::string name = "Tensor " + shown(info.name);
    const auto rank = number<std::uint32_t>();
    if (rank > max_rank)
      fail(ErrorKind::file, name, " has ", rank, " axes, but the most is ", max_rank, ".");
    double elements = 1;
    for (std::uint32_t axis = 0; axis < rank; ++axis) {
      const auto extent = number<std::uint64_t>();
      elements *= std::max(1.0, static_cast<double>(extent));
      if (elements > 0x1p48) fail(ErrorKind::file, name, " claims over 2^48 elements.");
      info.ne.push_back(static_cast<Index>(extent));
    }
    if (rank == 0) info.ne = {1};
    const auto code = number<std::uint32_t>();
    info.format = quant::find_format(code);
    if (info.format == nullptr) fail(ErrorKind::file, name, " has the unknown type ", code, ".");
    if (info.ne[0] % info.format->block_size != 0) {
      fail(ErrorKind::file, name, " has rows of ", info.ne[0], " elements, which do not fit ",
           info.format->name, "'s blocks of ", info.format->block_size, ".");
    }
    const auto offset = number<std::uint64_t>();
    if (offset > std::uint64_t{1} << 60)
      fail(ErrorKind::file, name, " has the offset ", offset, ", which is out of range.");
    info.offset = static_cast<Index>(offset);
    return info;
  }

  std::streambuf& in_;
  Index size_;
  Index position_ = 0;
  Index strings_left_ = most_strings;
  Index records_left_ = most_records;
  std::string place_ = "its header";
};

template <class Item>
void require_distinct(const std::vector<Item>& items, std::string Item::*name, const char* kind) {
  std::unordered_set<std::string_view> seen;
  for (const Item& item : items) {
    if (!seen.insert(item.*name).second)
      fail(ErrorKind::file, "It has a duplicate ", kind, ", ", shown(item.*name), ".");
  }
}

void require_places(const Header& header, Index size, bool meta_only) {
  std::vector<const TensorInfo*> order;
  for (const TensorInfo& tensor : header.tensors) {
    if (tensor.offset % header.alignment != 0) {
      fail(ErrorKind::file, "The offset of tensor ", shown(tensor.name), ", ", tensor.offset,
           ", is not a multiple of the alignment, ", header.alignment, ".");
    }
    if (tensor.bytes() == 0) continue;
    const Index end = header.data_offset + tensor.offset + tensor.bytes();
    if (!meta_only && end > size) {
      fail(ErrorKind::file, "It is truncated, or an offset is out of range: tensor ",
           shown(tensor.name), " ends at byte ", end, " of ", size, ".");
    }
    order.push_back(&tensor);
  }
  std::ranges::stable_sort(order, {}, &TensorInfo::offset);
  for (int i = 1; i < count(order); ++i) {
    if (order[i - 1]->offset + order[i - 1]->bytes() > order[i]->offset) {
      fail(ErrorKind::file, "The tensors ", shown(order[i - 1]->name), " and ",
           shown(order[i]->name), " overlap.");
    }
  }
}

}  // namespace

Index TensorInfo::elements() const { return element_count(ne); }

Header read_header(std::istream& in, Index size, bool meta_only) {
  Header header = HeaderParser(in, size).parse();
  require_distinct(header.metadata, &Entry::key, "key");
  require_distinct(header.tensors, &TensorInfo::name, "tensor name");
  require_places(header, size, meta_only);
  return header;
}

}  // namespace kiln::gguf
