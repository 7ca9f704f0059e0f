// Runs a model. A block is cut into segments, each traced once for the shapes that reach it and
// then replayed. A segment ends at an operation that needs to see run-time values.
#pragma once

#include <list>

#include "onnx/device_plan.h"
#include "onnx/operator.h"

namespace kiln::onnx {

// Where the operations of the latest run were computed. Those that were folded count nowhere.
struct Report {
  std::map<const Device*, Index> on_device;
  Index on_host = 0;
  std::map<std::string, Index> host_operators;
  Index programs = 0;
};

class Session : private Walker {
 public:
  Session(Model model, Residence residence, Services services);

  const Model& model() const override { return model_; }
  // Compiles the first segment for tensors of the types that the ports declare, if they are fixed.
  void prepare(const std::vector<Input>& ports);
  Arrays run(const Arrays& inputs);
  Report report() const;

 private:
  // What a slot holds. A constant has the same elements whenever the same segments led to it.
  struct Held {
    Array array;
    bool constant = false;
  };
  // What a segment assumes about a slot, and the register that it is copied to, if it varies.
  struct Import {
    int slot;
    Type type;
    Shape shape;
    std::uint64_t identity;
    int index;
  };
  struct Export {
    int slot;
    int index;
    bool constant;
    // For a sequence, in place of `index`.
    std::vector<int> items{};
  };
  struct Segment {
    std::vector<Import> imports;
    Arrays registers;
    std::vector<HostStep> steps;
    std::vector<const Operation*> step_owners;
    std::shared_ptr<DevicePlan> plan;
    std::vector<Export> exports;
    // The operation that it stops before.
    int end = 0;
    Index device_operations = 0;
    std::vector<const Operation*> host_operations;
    // The number of the run that last used it.
    Index used = 0;
    // Stands in where the plan throws NotFinite.
    std::unique_ptr<Segment> careful;
  };

  const Services* services() const override { return &services_; }
  Tensors enter(const Block& block, const Tensors& inputs) override;

  Arrays run_block(const Block& block, const Arrays& inputs);
  bool applies(const Segment& segment) const;
  Segment trace(const Block& block, int begin, const std::function<Tensor(int, Segment&)>& import,
                bool finite);
  Segment trace_for_slots(const Block& block, int begin, bool finite);
  Segment& segment_at(const Block& block, int begin);
  void replay(const Segment& segment);
  void run_alone(const Operation& operation);

  Model model_;
  Residence residence_;
  Services services_;
  std::vector<Held> slots_;
  // By block and first operation, the latest used first.
  std::map<std::pair<const Block*, int>, std::list<Segment>> segments_;
  Index runs_ = 0;
};

}  // namespace kiln::onnx
