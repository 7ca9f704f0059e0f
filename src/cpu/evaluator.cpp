#include "cpu/evaluator.h"

#include <bit>

namespace kiln::cpu {
namespace {

template <class T>
constexpr Index block_elements = 4096 / sizeof(T);
// The extra lines take writes past the end, and keep blocks from sharing cache sets.
template <class T>
constexpr Index slot_elements = block_elements<T> + 2 * cache_line / sizeof(T);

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

// The expression's registers that `chain` would read and write at instruction `first`, if it fits.
std::optional<Wiring> match(const Chain& chain, const Expression& body, int first,
                            const std::vector<int>& last) {
  if (first + chain.length > count(body.instructions)) return std::nullopt;
  const int base = body.first_computed() + first;
  Wiring wiring{};
  wiring.inputs.fill(-1);
  for (int position = 0; position < chain.length; ++position) {
    const Expression::Instruction& wanted = chain.instructions[position];
    const Expression::Instruction& found = body.instructions[first + position];
    const auto results = std::span(chain.results).first(chain.result_count);
    const bool kept = std::ranges::find(results, chain.inputs + position) != results.end();
    if (wanted.fn != found.fn || (!kept && last[base + position] >= first + chain.length)) {
      return std::nullopt;
    }
    for (int i = 0; i < arity_of(found.fn); ++i) {
      const int role = wanted.operands[i];
      const bool outer = role < chain.inputs;
      if (outer && wiring.inputs[role] < 0 && found.operands[i] < base)
        wiring.inputs[role] = found.operands[i];
      if (found.operands[i] != (outer ? wiring.inputs[role] : base + role - chain.inputs))
        return std::nullopt;
    }
  }
  for (int i = 0; i < chain.result_count; ++i)
    wiring.results[i] = base + chain.results[i] - chain.inputs;
  return wiring;
}

std::pair<int, Wiring> longest_chain(const Expression& body, int first,
                                     const std::vector<int>& last) {
  for (int index = 0;; ++index) {
    if (const std::optional<Wiring> wiring = match(chains.at(index), body, first, last))
      return {index, *wiring};
  }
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
  // Where each of the expression's registers lives among ours.
  std::vector<int> home(last.size());
  for (int i = 0; i < body.first_computed(); ++i)
    home[i] = i < inputs_ ? i : i - inputs_ + operands_;
  const int first_temporary = operands_ + constants_;
  const int first_stored = fold == nullptr ? 0 : 1;
  std::vector<int> unused;
  const auto place = [&](int result, int done) {
    for (int r = first_stored; r < count(body.results); ++r) {
      if (body.results[r] == result && (overwrites[r] < 0 || last[overwrites[r]] < done))
        return inputs_ + r;
    }
    if (unused.empty()) return first_temporary + temporaries_++;
    const int reused = unused.back();
    unused.pop_back();
    return reused;
  };
  for (int done = 0; done < count(body.instructions);) {
    auto [index, wiring] = longest_chain(body, done, last);
    done += chains[index].length;
    for (int& input : std::span(wiring.inputs).first(chains[index].inputs)) {
      if (home[input] >= first_temporary && last[input] >= 0 && last[input] < done) {
        unused.push_back(home[input]);
        last[input] = -1;
      }
      input = home[input];
    }
    for (int& result : std::span(wiring.results).first(chains[index].result_count)) {
      home[result] = place(result, done);
      result = home[result];
    }
    steps_.push_back({routines.apply[index], wiring});
  }
  for (const Expression::Instruction& instruction : body.instructions) {
    cost_ += instruction.fn >= Fn::sqrt && instruction.fn <= Fn::normal_cdf ? 5 : 1;
  }
  const auto copy = routines.apply[chains.size() - function_count + static_cast<int>(Fn::copy)];
  for (int r = first_stored; r < count(body.results); ++r) {
    const int source = home[body.results[r]];
    if (source != inputs_ + r) steps_.push_back({copy, {{source}, {inputs_ + r}}});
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
auto Evaluator<T>::blocking_for(const Matrices<T>& operands, Index rows, Index columns) const
    -> Blocking {
  const Index lanes = routines_->lanes;
  Index width = std::min((columns + lanes - 1) & -lanes, block_elements<T>);
  if (rows == 1) return {1, width, false};
  bool uses_slots = !steps_.empty();
  bool flat = uses_slots && columns <= 4 * lanes;
  for (int i = 0; i < operands_; ++i) {
    const Matrix<T>& operand = operands[i];
    if (i == inputs_ && fold_ != nullptr) continue;
    uses_slots = uses_slots || operand.column_stride != 1;
    // A transposed input is read in squares.
    if (operand.column_stride > 1 && rows >= lanes) width = std::min<Index>(width, 32);
    const bool repeats =
        i < inputs_ && (operand.row_stride == 0 ? operand.column_stride <= 1
                                                : operand.column_stride == 0 && columns < lanes);
    flat = flat && (repeats || (operand.column_stride == 1 && operand.row_stride == columns));
  }
  if (flat) return {(block_elements<T> / columns) & -lanes, columns, true};
  return {block_elements<T> * (uses_slots ? 1 : 8) / width, width, false};
}

// Puts a block of an input into a form that functions can read. `into` keeps what it held for
// the previous block, which may still serve.
template <class T>
void Evaluator<T>::stage(const Matrix<T>& block, const Blocking& blocking, Range rows,
                         Range columns, T* slot, Strip<T>& into) const {
  const bool first = rows.begin == 0 && columns.begin == 0;
  if (block.column_stride == 0 && block.row_stride == 0) {
    if (first) routines_->spread(block.data, 0, slot, 0, 1, 1);
    into = {slot, 0, 0};
  } else if (block.column_stride == 0) {
    const Index stride = blocking.flat ? blocking.width : routines_->lanes;
    if (columns.begin == 0)
      routines_->spread(block.data, block.row_stride, slot, stride, rows.size(), 1);
    into = {slot, stride, blocking.flat ? 1 : 0};
  } else if (block.column_stride > 1 || (blocking.flat && block.row_stride == 0)) {
    if (first || !blocking.flat)
      copy_matrix(*routines_, block, slot, blocking.width, rows.size(), columns.size());
    into = {slot, blocking.width, 1};
  } else {
    into = {block.data, block.row_stride, 1};
  }
}

template <class T>
void Evaluator<T>::run_blocks(const Matrices<T>& operands, Index rows, Index columns) const {
  if (rows == 0 || columns == 0) return;
  const Blocking blocking = blocking_for(operands, rows, columns);
  const auto [height, width, flat] = blocking;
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
    const Range some_rows{row, std::min(rows, row + height)};
    for (Index column = 0; column < columns; column += width) {
      const Range some_columns{column, std::min(columns, column + width)};
      for (int i = 0; i < operands_; ++i) {
        const Matrix<T> block = operands[i].from(row, column);
        if (i >= inputs_) registers[i] = {block.data, block.row_stride, block.column_stride};
        if (i < inputs_)
          stage(block, blocking, some_rows, some_columns, slots + i * slot_elements<T>,
                registers[i]);
      }
      for (const Step& step : steps_) {
        step.apply(registers, step.wiring, flat ? 1 : some_rows.size(),
                   some_columns.size() * (flat ? some_rows.size() : 1));
      }
      if (fold_)
        fold_(registers[folded_], registers[inputs_], some_rows.size(), some_columns.size());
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
    if (layout.row_stride() != 0 && layout.column_stride() != 0)
      streams_.push_back(sources_.back());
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
