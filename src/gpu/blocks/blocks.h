// The GPU's stages for the ops in quant/ops.h.
#pragma once

#include "gpu/stage.h"
#include "quant/ops.h"

namespace kiln::gpu {

// For each unit, round_units gives three runs of four words: two of bytes, then the scale and the
// sums of both halves. Threads take two units each, so the runs are [row, run, parity, pair].
inline Index rounded_words(Index units) { return 12 * round_up(units, 2); }

// Puts a product or a write in terms of the stages below. Empty for other nodes.
Values lower_blocks(Graph& graph, const Node& node, Values& inputs);

Stage decode_rows_stage(const KernelSpec& spec);
bool encodes_rows(const quant::Rows& table);
Stage put_rows_stage(const KernelSpec& spec, const Target& target);
Stage round_units_stage(const KernelSpec& spec);
Stage block_product_stage(const KernelSpec& spec);
Stage attention_stage(const KernelSpec& spec, const Target& target);

// Statements that put the nearest signed bytes to `numbers[first]` and the 31 after it in `bytes`,
// which is declared, and declare `scale`, the value of a step.
std::string round_to_bytes(const std::string& first);

// Prints the statements that read stored rows.
class RowReader {
 public:
  RowReader(const quant::Rows& rows, const Memory& memory, Resources& resources);

  // How many elements `decode` gives.
  Index piece() const { return piece_; }
  // Declares `value`, and fills it with piece `number` of the row that starts at byte `start`.
  std::string decode(const std::string& start, const std::string& number) const;
  // Declares `c`, `scale` and `least` as in quant/layouts.h, for unit `number` of such a row.
  std::string unpack(const std::string& start, const std::string& number) const;

 private:
  const quant::Format& format_;
  Memory memory_;
  Memory book_;
  // Of every block, in bytes.
  Index alignment_;
  Index piece_;
};

// The byte at which a row starts.
std::string row_start(const quant::Rows& rows, const std::string& outer, const std::string& matrix,
                      const std::string& row);

// A stage's work must reach its largest index, which for stored rows counts bytes.
Index stored_bytes(const KernelSpec& spec);

}  // namespace kiln::gpu
