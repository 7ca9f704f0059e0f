// Runs a fused expression one instruction at a time, over blocks that stay in the first cache.
#pragma once

#include <optional>

#include "core/memory.h"
#include "cpu/backend.h"

namespace kiln::cpu {

// An expression's inputs, then its stored results, whose column stride is 1.
template <class T>
using Matrices = std::array<Matrix<T>, max_fused_operands + 1>;

template <class T>
class Evaluator {
 public:
  // `overwrites` gives, for each stored result, the input that shares its memory, or -1. With a
  // `fold`, the first result is not stored but combined into the first output.
  Evaluator(const Routines<T>& routines, const Expression& body, DType dtype,
            const std::vector<int>& overwrites, typename Routines<T>::Fold fold = nullptr);

  void run(const Matrices<T>& operands, Index rows, Index columns) const;
  int operand_count() const { return operands_; }
  // The time for one element, in simple operations.
  Index cost() const { return cost_; }

 private:
  struct Step {
    typename Routines<T>::Apply apply;
    Wiring wiring;
  };
  // How rows and columns are cut up. In a `flat` block, each register's rows follow one another
  // with no gap, so functions run over it as one row.
  struct Blocking {
    Index height;
    Index width;
    bool flat;
  };
  Blocking blocking_for(const Matrices<T>& operands, Index rows, Index columns) const;
  void stage(const Matrix<T>& block, const Blocking& blocking, Range rows, Range columns, T* slot,
             Strip<T>& into) const;
  void run_blocks(const Matrices<T>& operands, Index rows, Index columns) const;

  const Routines<T>* routines_;
  typename Routines<T>::Fold fold_;
  int folded_ = 0;
  // Registers are the operands, then constants, then temporaries.
  int inputs_;
  int operands_;
  int constants_;
  int temporaries_ = 0;
  Index cost_ = 1;
  std::shared_ptr<HostMemory> constant_vectors_;
  std::vector<Step> steps_;
};

// Where a kernel's first result goes: to its output, or through the fused body that follows it.
// The result is seen as rows along its last axis.
template <class T>
class Epilogue {
 public:
  Epilogue(const KernelSpec& spec, const Routines<T>& routines);

  Index cost() const { return evaluator_ ? evaluator_->cost() : 0; }
  // Null when results must go through apply().
  T* direct(Pointers pointers) const {
    return evaluator_ ? nullptr : static_cast<T*>(pointers[first_output_]);
  }
  void apply(Pointers pointers, T* values, Index stride, Range rows, Range columns) const;
  void prefetch(Pointers pointers, Range rows, Range columns) const;

  // Calls fill(part, destination) for consecutive parts of `rows`, `chunk` rows at a time.
  template <class Fill>
  void produce(Pointers pointers, Range rows, Index chunk, const Fill& fill) const {
    T* const output = direct(pointers);
    T* const buffer = evaluator_ ? scratch<T>(Scratch::chunk, chunk * columns_) : nullptr;
    for (Index first = rows.begin; first < rows.end; first += chunk) {
      const Range part{first, std::min(rows.end, first + chunk)};
      fill(part, evaluator_ ? buffer : output + first * columns_);
      if (evaluator_) apply(pointers, buffer, columns_, part, {0, columns_});
    }
  }

 private:
  struct Source {
    int pointer;
    Index row_stride;
    Index column_stride;
  };
  int first_output_;
  Index columns_;
  std::vector<Source> sources_;
  // The sources that are as large as the result, each once.
  std::vector<Source> streams_;
  std::optional<Evaluator<T>> evaluator_;
};

}  // namespace kiln::cpu
