// Tensors whose bytes the kernels in quant/ops.h read as they are: blocks, 16-bit floats and f32.
#pragma once

#include "context/operation.h"

namespace kiln::context {

// Whether the layout picks whole rows of such a type.
bool is_packed(const Storage& storage, const Layout& layout);
// Empty unless it does, and `stored` is a value: the storage's bytes.
std::optional<quant::Packed> packed_view(const Storage& storage, Value stored,
                                         const Layout& layout);
// The storage's elements, in their working type.
Value unpacked(const Storage& storage, Value stored);
// New bytes for a quantised storage, with all of a view replaced.
Value with_view_encoded(const Storage& storage, Value stored, const Layout& view, Value contents);

// Each is an op on its sources' stored bytes, or no value where its plain definition must serve.
// The caller has checked the shapes.
Value packed_product(const Call& call);
Value packed_expert_product(const Call& call, Value ids);
Value packed_rows(const Call& call, Value indices);
Value flash_attention(const Call& call, Value limits);

// The recipe of ggml_set_rows().
Value with_rows_set(Call& call);

// For a quantised tensor, as in access.h. Writing takes whole blocks.
void read_blocks(const Tensor& tensor, Index first, std::span<double> numbers);
void write_blocks(const Tensor& tensor, Index first, std::span<const double> numbers);

}  // namespace kiln::context
