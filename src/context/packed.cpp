#include "context/packed.h"

#include <cstring>

#include "context/halves.h"
#include "quant/codec.h"

namespace kiln::context {
namespace {

const quant::Format* packed_format(const Storage& storage) {
  if (storage.blocks != nullptr) return storage.blocks;
  const DType dtype = storage.type.dtype;
  if (dtype == DType::f32) return &quant::types::f32;
  if (dtype == DType::f16) return &quant::types::f16;
  return dtype == DType::bf16 ? &quant::types::bf16 : nullptr;
}

// Null in a program that finds gradients, or that works in f64.
const quant::Packed* packed_source(const Call& call, std::string_view name) {
  if (call.differentiated || std::ranges::count(call.values, DType::f64, &Value::dtype) > 0)
    return nullptr;
  return call.packed_source(name);
}

// f32 has kernels of its own.
const quant::Packed* narrow_source(const Call& call, std::string_view name) {
  const quant::Packed* found = packed_source(call, name);
  return found != nullptr && found->format != &quant::types::f32 ? found : nullptr;
}

Value counted(Graph& graph, Index length) {
  return cast(iota(graph, counting_type(length), length), DType::i32);
}

// Where an element's block starts.
Index block_offset(const Tensor& tensor, Index element) {
  Index offset = tensor.offset;
  for (int axis = 0; axis < count(tensor.ne); ++axis) {
    offset += element % tensor.ne[axis] * tensor.nb[axis];
    element /= tensor.ne[axis];
  }
  return tensor.storage->stored_bytes(offset);
}

// Calls visit(byte offset, elements done, length) for each run of adjacent blocks.
template <class Visit>
void each_block_run(const Tensor& tensor, Index first, Index total, const Visit& visit) {
  const Index row = tensor.is_contiguous() ? tensor.elements() : tensor.ne[0];
  for (Index done = 0, length = 0; done < total; done += length) {
    length = std::min(row - (first + done) % row, total - done);
    visit(block_offset(tensor, first + done), done, length);
  }
}

}  // namespace

bool is_packed(const Storage& storage, const Layout& layout) {
  const quant::Format* format = packed_format(storage);
  return format != nullptr && quant::is_packable(*format, layout);
}

std::optional<quant::Packed> packed_view(const Storage& storage, Value stored,
                                         const Layout& layout) {
  if (!stored || !is_packed(storage, layout)) return std::nullopt;
  return quant::Packed{{packed_format(storage), layout}, stored};
}

Value unpacked(const Storage& storage, Value stored) {
  const TensorType& type = storage.elements;
  const Index width = type.shape.back();
  const auto rows =
      packed_view(storage, stored, Layout::dense({1, 1, element_count(type.shape) / width, width}));
  if (!rows || rows->format == &quant::types::f32)
    return converted(stored, working_dtype(type.dtype));
  return reshape(quant::decode_rows(*rows), type.shape);
}

Value with_view_encoded(const Storage& storage, Value stored, const Layout& view, Value contents) {
  const auto rows = packed_view(storage, stored, view);
  if (!rows) fail(ErrorKind::shape, "An op can write to at most four axes of a quantised tensor.");
  return quant::put_rows(*rows, contents, counted(*stored.graph, view.shape[2]));
}

Value packed_product(const Call& call) {
  // For a row or two, dot products beat f32's own kernels, which first rearrange the weights.
  const Shape& ne = call.tensor("b")->ne;
  const bool thin = ne[0] >= 256 && element_count(ne) <= 2 * ne[0];
  const quant::Packed* weights = thin ? packed_source(call, "a") : narrow_source(call, "a");
  if (weights == nullptr) return {};
  const Shape& own = weights->layout.shape;
  const Value b = call.floats4("b");
  const Index tokens = b.extent(0) * b.extent(1) * b.extent(2);
  const Value x = reshape(b, {tokens, b.extent(3)});
  const Shape result{b.extent(0), b.extent(1), b.extent(2), own[2]};
  if (own[0] * own[1] == 1) return reshape(quant::block_product(*weights, x), result);
  if (own[0] > 1 || b.extent(2) > 8) return {};
  const Value matrix = reshape(iota(call.graph, DType::f32, own[1]), {own[1], 1});
  const Value choices = broadcast(matrix, {b.extent(0), own[1], tokens / b.extent(0) / own[1]});
  return reshape(quant::block_product(*weights, x, cast(reshape(choices, {tokens}), DType::i32)),
                 result);
}

Value packed_expert_product(const Call& call, Value ids) {
  const quant::Packed* experts = narrow_source(call, "as");
  if (experts == nullptr) return {};
  const Index pairs = element_count(ids.shape());
  const Value x = tile(call.floats4("b"), {1, ids.extent(2), ids.extent(3), experts->width()});
  return reshape(
      quant::block_product(*experts, reshape(x, {pairs, experts->width()}), reshape(ids, {pairs})),
      {ids.extent(2), ids.extent(3), experts->layout.shape[2]});
}

Value packed_rows(const Call& call, Value indices) {
  const quant::Packed* table = narrow_source(call, "a");
  const Index length = element_count(indices.shape());
  if (table == nullptr || length != indices.extent(3)) return {};
  return quant::decode_rows(*table, reshape(indices, {length}));
}

Value flash_attention(const Call& call, Value limits) {
  if (call.differentiated || call.floats("q").dtype() != DType::f32) return {};
  const auto operand = [&](const char* name) {
    const quant::Packed* found = packed_source(call, name);
    return found != nullptr ? *found : quant::packed_floats(call.floats4(name));
  };
  std::optional<quant::Packed> mask;
  if (call.has("mask")) {
    mask = operand("mask");
    if (mask->format != &quant::types::f16 && mask->format != &quant::types::f32)
      mask = quant::packed_floats(call.floats4("mask"));
  }
  return quant::attention(
      {call.number("scale"), call.number("max_bias"), call.number("logit_softcap")},
      transpose(call.floats4("q"), {0, 2, 1, 3}), operand("k"), operand("v"),
      mask ? &*mask : nullptr, limits);
}

Value with_rows_set(Call& call) {
  const Value a = call.floats4("a");
  const Value b = call.floats4("b");
  const Index length = b.extent(2);
  const Value given = call.indices("c", a.extent(2));
  call.require(b.shape() == Shape{a.extent(0), a.extent(1), length, a.extent(3)} &&
                   given.shape() == Shape{1, 1, 1, length},
               "`b` needs rows and matrices like those of `a`, and `c` an index for each row");
  const Value indices = reshape(given, {length});
  const quant::Packed* table = call.packed_source("a");
  if (table != nullptr && (!call.differentiated || table->format->is_quantized())) {
    call.new_bytes = quant::put_rows(*table, cast(b, DType::f32), indices);
    return a;
  }
  // For each row of the result, one more than its place in `b`, or zero.
  const Value places = iota(call.graph, counting_type(length), length) + 1;
  const Value from = scatter_add(reshape(places, {length, 1}), indices, a.extent(2));
  return select(cast(from, a.dtype()), take(b, 2, cast(from - 1, DType::i32)), a);
}

void read_blocks(const Tensor& tensor, Index first, std::span<double> numbers) {
  const quant::Format& format = *tensor.storage->blocks;
  const Index skipped = first % format.block_size;
  const Index total = round_up(skipped + std::ssize(numbers), format.block_size);
  std::vector<double> whole(total == std::ssize(numbers) ? 0 : total);
  double* to = whole.empty() ? numbers.data() : whole.data();
  const std::byte* data = tensor.storage->current()->host.data();
  each_block_run(tensor, first - skipped, total, [&](Index at, Index done, Index length) {
    quant::decode(format, data + at, to + done, length);
  });
  if (!whole.empty()) std::copy_n(to + skipped, numbers.size(), numbers.begin());
}

void write_blocks(const Tensor& tensor, Index first, std::span<const double> numbers) {
  const quant::Format& format = *tensor.storage->blocks;
  const Index total = std::ssize(numbers);
  if (first % format.block_size != 0 || total % format.block_size != 0) {
    fail(ErrorKind::shape, "A tensor of ", format.name, " is set in whole blocks of ",
         format.block_size, " elements.");
  }
  // Encoding may fail, and must then change nothing.
  const HostMemory encoded(format.bytes(total));
  quant::encode(format, numbers.data(), encoded.data(), total);
  std::byte* data = tensor.storage->writable(false);
  each_block_run(tensor, first, total, [&](Index at, Index done, Index length) {
    std::memcpy(data + at, encoded.data() + format.bytes(done), format.bytes(length));
  });
}

}  // namespace kiln::context
