// A program bound to its arguments and scratch memory, ready to replay.
#pragma once

#include <map>

#include "compile/program.h"

namespace kiln {

// Scratch memory, which executions that never run at the same time may share.
class Workspace {
 public:
  Workspace(Device& device, const std::vector<const Program*>& programs);
  Buffer* buffer(int index) const { return buffers_[index].get(); }
  const std::vector<Index>& sizes() const { return sizes_; }

 private:
  std::vector<Index> sizes_;
  std::vector<std::unique_ptr<Buffer>> buffers_;
};

class Execution {
 public:
  // `arguments` follow the graph's order, and one that is written must overlap no other.
  Execution(std::shared_ptr<const Program> program, std::vector<Address> arguments,
            std::shared_ptr<const Workspace> workspace = nullptr);
  ~Execution();
  Execution(const Execution&) = delete;
  Execution& operator=(const Execution&) = delete;

  // Returns once the work is submitted.
  void run();
  // What one of the program's kernel steps submits.
  Launch launch_for(const Program::Step& step) const;

 private:
  // Launches replayed as one, then at most one host step.
  struct Segment {
    std::unique_ptr<Sequence> launches;
    const Program::Step* host_step = nullptr;
    // By branch taken or size read.
    std::map<Index, std::unique_ptr<Execution>> children;
  };

  Address address(const Place& place) const;
  Index read_integer(const Place& place) const;
  Execution& child(Segment& segment, Index selector);
  void run_host_step(Segment& segment);

  std::shared_ptr<const Program> program_;
  std::vector<Address> arguments_;
  std::shared_ptr<const Workspace> workspace_;
  std::vector<Segment> segments_;
};

}  // namespace kiln
