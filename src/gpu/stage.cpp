#include "gpu/stage.h"

#include "gpu/blocks/blocks.h"
#include "graph/control.h"

namespace kiln::gpu {

Memory Resources::shared(DType dtype, Index count) {
  const std::string name = text("s", shared_arrays.size());
  shared_arrays.push_back({name, dtype, shared_bytes, count});
  shared_bytes += round_up(count * size_of(dtype), 32);
  shared_peak = std::max(shared_peak, shared_bytes);
  return {name, dtype};
}

Memory Resources::pooled_memory(Pool pool, Index offset, DType dtype) {
  pooled.emplace_back(pool, offset);
  parameters.push_back({text("p", parameters.size()), dtype, pool != Pool::constants});
  return {parameters.back().name, dtype};
}

Memory Resources::temporary(DType dtype, Index count) {
  const Index offset = temporary_bytes;
  temporary_bytes += round_up(count * size_of(dtype), 256);
  return pooled_memory(Pool::temporary, offset, dtype);
}

Memory Resources::constant(DType dtype, std::span<const std::byte> bytes) {
  const Index offset = round_up(static_cast<Index>(constants.size()), 256);
  constants.resize(offset);
  constants.insert(constants.end(), bytes.begin(), bytes.end());
  return pooled_memory(Pool::constants, offset, dtype);
}

std::string Resources::last_of(Index blocks, const std::string& which, Index among) {
  const Memory memory = pooled_memory(Pool::counters, counters * size_of(DType::i32), DType::i32);
  counters += round_up(among, 64);
  return text("LAST_OF(", blocks, ", ", memory.name, ", ", which, ", ", shared(DType::i32, 1).name,
              ")");
}

std::string Resources::call(Fn fn, DType dtype, const std::string& operands) {
  functions.emplace(fn, dtype);
  return text(name_of(fn), "_", type_name(dtype), "(", operands, ")");
}

Stage plan_stage(const KernelSpec& spec, const Target& target) {
  switch (spec.node.op) {
    case Op::reduce:
      return reduction_stage(spec, target);
    case Op::matmul:
      return matmul_stage(spec, target);
    case Op::conv:
    case Op::pooled_conv:
    case Op::conv_input_grad:
    case Op::conv_kernel_grad:
      return convolution_stage(spec, target);
    case Op::scatter_add:
      return scatter_stage(spec, target);
    case Op::scan:
    case Op::scan_grad:
      return scan_stage(spec, target);
    case Op::decode_rows:
      return decode_rows_stage(spec);
    case Op::put_rows:
      return put_rows_stage(spec, target);
    case Op::round_units:
      return round_units_stage(spec);
    case Op::block_product:
      return block_product_stage(spec);
    case Op::attention:
      return attention_stage(spec, target);
    case Op::foreign:
    case Op::library_product:
      return {Stage::Kind::outside};
    default:
      return is_host_step(spec.node.op) ? Stage{Stage::Kind::outside} : pointwise_stage(spec);
  }
}

}  // namespace kiln::gpu
