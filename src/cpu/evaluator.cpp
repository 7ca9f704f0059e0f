#include "cpu/evaluator.h"

#include <bit>

namespace kiln::cpu {
namespace {

template <class T>
constexpr Index block_elements = 4096 / sizeof(T);
// The extra line keeps blocks from sharing cache sets.
template <class T>
constexpr Index slot_elements = block_elements<T> + cache_line / sizeof(T);

// Integers pass through as the bits of a float.
template <class T>
T constant_bits(double number, DType dtype) {
  using Integer = std::conditional_t<sizeof(T) == 4, std::int32_t, std::int64_t>;
  return is_float(dtype) ? static_cast<T>(number) : std::bit_cast<T>(static_cast<Integer>(number));
}

std::vector<int> last_readers(const Expression& body) {
  std::vector<int> last(body.first_computed() + body.instructions.size(), -1);
  for (int index = 0; index < count(body.instructions); ++index) {
    const Expression::Instruction& instruction = body.instructions[index];
    for (int i = 0; i < arity_of(instruction.fn); ++i) last[instruction.operands[i]] = index;
  }
  return last;
}

}  // namespace

template <class T>
Evaluator<T>::Evaluator(const Routines<T>& routines, const Expression& body, DType dtype,
                        const std::vector<int>& overwrites, typename Routines<T>::Fold fold)
    : routines_(&routines),
      fold_(fold),
      inputs_(body.inputs),
      operands_(body.inputs + count(body.results)),
      constants_(count(body.constants)),
      constant_vectors_(std::make_shared<HostMemory>(constants_ * cache_line)) {
  for (int i = 0; i < constants_; ++i) {
    std::fill_n(reinterpret_cast<T*>(constant_vectors_->data() + i * cache_line), routines.lanes,
                constant_bits<T>(body.constants[i], dtype));
  }
  std::vector<int> last = last_readers(body);
  for (const int result : body.results) last[result] = count(body.instructions);
  std::vector<int> home;
  home.reserve(last.size());
  for (int i = 0; i < body.first_computed(); ++i) {
    home.push_back(i < inputs_ ? i : i - inputs_ + operands_);
  }
  const int first_temporary = operands_ + constants_;
  const int first_stored = fold == nullptr ? 0 : 1;
  std::vector<int> unused;
  for (int index = 0; index < count(body.instructions); ++index) {
    const Expression::Instruction& instruction = body.instructions[index];
    Step step{routines.apply[static_cast<int>(instruction.fn)], {}, -1};
    for (int i = 0; i < arity_of(instruction.fn); ++i) {
      const int operand = instruction.operands[i];
      step.operands[i] = home[operand];
      if (home[operand] >= first_temporary && last[operand] == index) {
        unused.push_back(home[operand]);
        last[operand] = -1;
      }
    }
    for (int r = first_stored; r < count(body.results); ++r) {
      const bool safe = overwrites[r] < 0 || last[overwrites[r]] <= index;
      if (body.results[r] == count(home) && safe) step.result = inputs_ + r;
    }
    if (step.result < 0) {
      if (unused.empty()) unused.push_back(first_temporary + temporaries_++);
      step.result = unused.back();
      unused.pop_back();
    }
    home.push_back(step.result);
    steps_.push_back(step);
    cost_ += instruction.fn >= Fn::sqrt && instruction.fn <= Fn::normal_cdf ? 5 : 1;
  }
  for (int r = first_stored; r < count(body.results); ++r) {
    const int source = home[body.results[r]];
    if (source == inputs_ + r) continue;
    steps_.push_back({routines.apply[static_cast<int>(Fn::copy)], {source, 0, 0}, inputs_ + r});
  }
  folded_ = home[body.results[0]];
}

template <class T>
void Evaluator<T>::run(const Matrices<T>& operands, Index rows, Index columns) const {
  // Short rows waste lanes and loop overhead, so rows that follow each other become one.
  bool joined = rows > 1 && fold_ == nullptr;
  for (int i = 0; joined && i < operands_; ++i) {
    const Matrix<T>& operand = operands[i];
    joined = columns == 1 ? i < inputs_ || operand.row_stride == 1
                          : operand.row_stride == columns * operand.column_stride;
  }
  if (!joined) return run_blocks(operands, rows, columns);
  Matrices<T> line = operands;
  for (int i = 0; columns == 1 && i < operands_; ++i) line[i].column_stride = line[i].row_stride;
  run_blocks(line, 1, rows * columns);
}

template <class T>
void Evaluator<T>::run_blocks(const Matrices<T>& operands, Index rows, Index columns) const {
  const Index lanes = routines_->lanes;
  Index width = std::min((columns + lanes - 1) & -lanes, block_elements<T>);
  bool uses_slots = !steps_.empty();
  for (int i = 0; i < inputs_; ++i) {
    uses_slots = uses_slots || operands[i].column_stride != 1;
    // A transposed input is read in squares.
    if (operands[i].column_stride > 1 && rows >= lanes) width = std::min<Index>(width, 32);
  }
  if (rows == 0 || width == 0) return;
  const Index height = rows == 1 ? 1 : block_elements<T> * (uses_slots ? 1 : 16) / width;

  T* const slots = scratch<T>(Scratch::registers, (inputs_ + temporaries_) * slot_elements<T>);
  Strip<T> registers[max_fused_operands + 1 + max_fused_instructions];
  for (int i = 0; i < constants_; ++i) {
    registers[operands_ + i] = {reinterpret_cast<T*>(constant_vectors_->data() + i * cache_line), 0,
                                0};
  }
  for (int i = 0; i < temporaries_; ++i) {
    registers[operands_ + constants_ + i] = {slots + (inputs_ + i) * slot_elements<T>, width, 1};
  }
  for (Index row = 0; row < rows; row += height) {
    const Index block_rows = std::min(height, rows - row);
    for (Index column = 0; column < columns; column += width) {
      const Index block_columns = std::min(width, columns - column);
      for (int i = 0; i < operands_; ++i) {
        const Matrix<T> block = operands[i].from(row, column);
        if (block.column_stride == 1 || i >= inputs_) {
          registers[i] = {block.data, block.row_stride, block.column_stride};
          continue;
        }
        T* const slot = slots + i * slot_elements<T>;
        if (block.column_stride != 0) {
          copy_matrix(*routines_, block, slot, width, block_rows, block_columns);
          registers[i] = {slot, width, 1};
        } else if (block.row_stride != 0 && column == 0) {
          routines_->spread(block.data, block.row_stride, slot, block_rows);
          registers[i] = {slot, lanes, 0};
        } else if (row == 0 && column == 0) {
          routines_->spread(block.data, 0, slot, 1);
          registers[i] = {slot, 0, 0};
        }
      }
      for (const Step& step : steps_) {
        step.apply(registers, step.operands, registers[step.result], block_rows, block_columns);
      }
      if (fold_) fold_(registers[folded_], registers[inputs_], block_rows, block_columns);
    }
  }
}

template <class T>
Epilogue<T>::Epilogue(const KernelSpec& spec, const Routines<T>& routines)
    : first_output_(count(spec.inputs)),
      columns_(spec.outputs[0].layout.shape.empty() ? 1 : spec.outputs[0].layout.shape.back()) {
  const Node& node = spec.node;
  if (!node.body) return;
  for (int i = node.own_inputs; i < first_output_; ++i) {
    const Layout& layout = spec.inputs[i].layout;
    sources_.push_back({i, layout.row_stride(), layout.column_stride()});
    if (layout.row_stride() != 0 && layout.column_stride() != 0) streams_.push_back(sources_.back());
  }
  std::vector<int> overwrites;
  for (int r = 0; r < count(node.body->results); ++r) {
    const int input = spec.outputs[r].overwrites;
    overwrites.push_back(input < 0 ? -1 : input - node.own_inputs + 1);
    sources_.push_back({first_output_ + r, columns_, 1});
    if (input < 0) streams_.push_back(sources_.back());
  }
  evaluator_.emplace(routines, *node.body, spec.outputs[0].dtype, overwrites);
}

template <class T>
void Epilogue<T>::apply(Pointers pointers, T* values, Index stride, Range rows,
                        Range columns) const {
  if (!evaluator_) return;
  Matrices<T> operands;
  operands[0] = {values, stride, 1};
  for (int i = 0; i < count(sources_); ++i) {
    const Source& source = sources_[i];
    const Matrix<T> whole{static_cast<T*>(pointers[source.pointer]), source.row_stride,
                          source.column_stride};
    operands[i + 1] = whole.from(rows.begin, columns.begin);
  }
  evaluator_->run(operands, rows.size(), columns.size());
}

template <class T>
void Epilogue<T>::prefetch(Pointers pointers, Range rows, Range columns) const {
  for (const Source& source : streams_) {
    for (Index row = rows.begin; row < rows.end; ++row) {
      const T* line = static_cast<const T*>(pointers[source.pointer]) + row * source.row_stride;
      for (Index column = columns.begin; column < columns.end; column += cache_line / sizeof(T)) {
        __builtin_prefetch(line + column, 0, 2);
      }
    }
  }
}

template class Evaluator<float>;
template class Evaluator<double>;
template class Epilogue<float>;
template class Epilogue<double>;

}  // namespace kiln::cpu
