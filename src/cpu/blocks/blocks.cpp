#include "cpu/blocks/blocks.h"

#include <cstring>

#include "cpu/blocks/routines.h"
#include "quant/codec.h"
#include "quant/ops.h"

namespace kiln::cpu {

namespace baseline {
extern const BlockRoutines block_routines;
}
namespace avx2 {
extern const BlockRoutines block_routines;
}
namespace avx512 {
extern const BlockRoutines block_routines;
}

namespace {

// Every processor with AVX2 has F16C, which these also use.
const BlockRoutines& block_routines_of([[maybe_unused]] const InstructionSet& set) {
#if defined(__x86_64__)
  if (set.f32.lanes == 16) return avx512::block_routines;
  if (set.f32.lanes == 8) return avx2::block_routines;
#endif
  return baseline::block_routines;
}

Run prepare_decode_rows(const KernelSpec& spec, const BlockRoutines& routines) {
  return [&routines, table = quant::Rows::of(spec.node), shape = spec.outputs[0].layout.shape,
          inputs = count(spec.inputs)](Pointers pointers) {
    const auto* indices = inputs == 2 ? static_cast<const std::int32_t*>(pointers[1]) : nullptr;
    const Index rows = shape[0] * shape[1] * shape[2];
    const int tasks = tasks_for(rows * shape[3], element_grain);
    parallel(tasks, [&](int task) {
      const Range part = share(rows, task, tasks);
      for (Index i = part.begin; i < part.end; ++i) {
        float* to = static_cast<float*>(pointers[inputs]) + i * shape[3];
        const Index row = indices == nullptr ? i % shape[2] : indices[i % shape[2]];
        if (row < 0 || row >= table.layout.shape[2]) {
          std::fill_n(to, shape[3], 0.0F);
          continue;
        }
        const Index start = table.start(i / shape[2] / shape[1], i / shape[2] % shape[1], row);
        routines.decode(*table.format, static_cast<const std::byte*>(pointers[0]) + start, to,
                        shape[3]);
      }
    });
  };
}

Run prepare_put_rows(const KernelSpec& spec) {
  return
      [table = quant::Rows::of(spec.node), rows = spec.inputs[2].layout.shape[0],
       bytes = spec.outputs[0].storage_size * size_of(spec.outputs[0].dtype)](Pointers pointers) {
        if (pointers[3] != pointers[0]) std::memcpy(pointers[3], pointers[0], bytes);
        quant::put_rows_on_host(table, rows, pointers);
      };
}

}  // namespace

void BlockRoutines::decode(const quant::Format& format, const std::byte* from, float* to,
                           Index count) const {
  const Index whole = format.is_quantized() ? 0 : count & -lanes;
  if (whole > 0) floats[format.code].widen(from, to, whole);
  if (whole < count)
    quant::decode(format, from + whole * format.block_bytes, to + whole, count - whole);
}

Run prepare_blocks(const KernelSpec& spec, const InstructionSet& set) {
  const Op op = spec.node.op;
  if (op == Op::decode_rows) return prepare_decode_rows(spec, block_routines_of(set));
  if (op == Op::put_rows) return prepare_put_rows(spec);
  if (op == Op::block_product) return prepare_block_product(spec, block_routines_of(set));
  if (op == Op::attention) return prepare_attention(spec, block_routines_of(set));
  return {};
}

}  // namespace kiln::cpu
