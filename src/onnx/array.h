// An ONNX value on the host: a tensor of any element type, a sequence, a map, or nothing.
// Arrays never change, so copies share their contents.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "onnx/element.h"

namespace kiln::onnx {

using Reals = std::vector<double>;
using Integers = std::vector<Index>;
using Strings = std::vector<std::string>;

// A shape error with this message, unless `holds`.
void require(bool holds, const char* message);
// The elements of a shape, after checking its rank, its signs, and that they would fit in memory.
Index checked_count(const Shape& shape);
std::uint64_t mix(std::uint64_t hash, std::uint64_t word);

class Array {
 public:
  // A map's items are its keys and its values; with a matrix of values, it is a map for each row.
  enum class Kind : std::uint8_t { nothing, tensor, sequence, map };

  Array();
  // Numbers are converted as by Cast.
  Array(Type type, const Shape& shape, const Reals& values);
  Array(Type type, const Shape& shape, const Integers& values);
  Array(const Shape& shape, Strings values);
  Array(Kind kind, std::vector<Array> items);
  static Array filled(Type type, const Shape& shape, const std::function<void(std::byte*)>& fill);
  // Of bytes that outlive it, and need not be aligned.
  static Array view(Type type, const Shape& shape, std::string_view bytes);
  // From the engine's elements.
  static Array loaded(Type type, const Shape& shape, DType dtype,
                      const std::function<void(std::byte*)>& fill);

  Kind kind() const { return body_->kind; }
  Type type() const { return body_->type; }
  const Shape& shape() const { return body_->shape; }
  int rank() const { return count(shape()); }
  Index size() const { return body_->size; }
  const std::byte* data() const { return body_->data; }
  const std::vector<Array>& items() const { return body_->items; }
  const Strings& strings() const;

  double real(Index at) const;
  Index integer(Index at) const;
  Reals reals() const;
  Integers integers() const;
  // Writes the elements as the engine's.
  void store(DType dtype, std::byte* to) const;

  Array reshaped(const Shape& shape) const;
  // The same bits as another type of that width.
  Array reinterpreted(Type type) const;
  // Equal for arrays that are known to have the same elements.
  std::uint64_t identity() const;
  Array with_identity(std::uint64_t identity) const;

 private:
  struct Body {
    Kind kind = Kind::nothing;
    Type type = Type::none;
    Shape shape;
    Index size = 0;
    const std::byte* data = nullptr;
    std::shared_ptr<const void> owner;
    std::vector<Array> items;
    std::uint64_t identity = 0;
  };
  explicit Array(Body body);
  static Body tensor_body(Type type, const Shape& shape);
  std::shared_ptr<const Body> body_;
};
using Arrays = std::vector<Array>;

}  // namespace kiln::onnx
