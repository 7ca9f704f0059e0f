// The engine's share of a trace, compiled. What depends only on weights is computed once, and
// stays on the device for every plan that needs it.
#pragma once

#include "compile/execution.h"
#include "onnx/trace.h"

namespace kiln::onnx {

class DevicePlan;

// What the plans of one model share.
struct Residence {
  // Of one run. Its traffic is the bytes of its inputs and outputs.
  struct Work {
    double flops = 0;
    double weight_bytes = 0;
    double traffic = 0;
    bool doubles = false;
  };
  std::function<Device&(const Work&)> choose_device;
  Precision precision = Precision::f32;

  struct Weight {
    std::weak_ptr<Buffer> buffer;
    Index offset = 0;
  };
  struct Holdings {
    // By identity and size.
    std::map<std::pair<std::uint64_t, Index>, Weight> weights;
    // Only one plan runs at a time, so one workspace serves all.
    std::shared_ptr<const Workspace> workspace;
    std::vector<std::weak_ptr<DevicePlan>> plans;
  };
  std::map<Device*, Holdings> devices{};
};

class DevicePlan {
 public:
  struct Result {
    Tensor tensor;
    int index;
  };
  // A plan that expects `finite` numbers may be quicker, and may throw NotFinite.
  static std::shared_ptr<DevicePlan> make(Trace& trace, const std::vector<Result>& results,
                                          Residence& residence, bool finite);

  // Reads its inputs from registers, and puts its results there.
  void run(Arrays& registers);
  Device& device() const { return *program_->device; }

 private:
  struct Transfer {
    int index;
    int argument;
    TensorType carried;
    Type type;
  };
  void place_weights(Trace& trace, const std::vector<std::pair<int, Value>>& weights);

  Residence::Holdings* holdings_ = nullptr;
  std::shared_ptr<const Program> program_;
  std::vector<Transfer> inputs_;
  std::vector<Transfer> outputs_;
  std::vector<Address> arguments_;
  std::vector<std::shared_ptr<Buffer>> buffers_;
  std::unique_ptr<Execution> execution_;
};

}  // namespace kiln::onnx
