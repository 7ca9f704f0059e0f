// Prediction straight from the user's memory, a chunk at a time, with no copy of the whole input.
#pragma once

#include "compile/execution.h"
#include "train/data.h"
#include "train/network.h"

namespace kiln {

struct WeightView {
  const float* data;
  Shape shape;
};

class Predictor {
 public:
  // Everything given must outlive the predictor.
  Predictor(const Network& network, const std::vector<WeightView>& weights,
            const std::vector<Source>& inputs, Index batch_size, Device& device,
            Precision precision = Precision::f32);

  // The flattened width of each output.
  const Shape& widths() const { return widths_; }
  // Fills each output, column by column; a row with a missing input gets `missing`. `poll` is
  // called now and then, and may throw.
  void run(const std::vector<double*>& outputs, double missing, const std::function<void()>& poll);

 private:
  struct Lane;
  std::shared_ptr<const Program> program_for(Index rows) const;
  Lane make_lane(const std::shared_ptr<const Program>& program, Index rows) const;
  void run_chunk(Lane& lane, Range rows, const std::vector<double*>& outputs, double missing) const;

  const Network& network_;
  const std::vector<Source>& inputs_;
  Device& device_;
  Precision precision_;
  std::string key_;
  Index rows_;
  Index chunk_;
  std::shared_ptr<const Program> program_;
  Shape widths_;
  std::vector<std::unique_ptr<Buffer>> weights_;
};

}  // namespace kiln
