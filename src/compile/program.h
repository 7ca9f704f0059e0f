// A graph compiled for one device: kernel launches and host steps over planned memory.
// A program holds no data, so one serves any number of executions.
#pragma once

#include "compile/device.h"
#include "compile/memory_plan.h"

namespace kiln {

struct CompileOptions {
  // Each optional pass can be switched off, to find which one is at fault.
  bool simplify = true;
  bool fuse = true;
  bool reuse_memory = true;
  bool flush_denormals = false;
  Precision precision = Precision::f32;
  // Whether nodes may share a launch.
  bool schedule = true;
};

struct Program {
  struct Step {
    // Index in `graph` of its first node.
    int node;
    // Null for a host step.
    std::unique_ptr<Kernel> kernel;
    std::vector<std::shared_ptr<const Program>> subprograms;
    std::vector<Place> inputs;
    std::vector<Place> outputs;
  };

  Device* device;
  CompileOptions options;
  // After the passes.
  Graph graph;
  MemoryPlan memory;
  std::vector<Step> steps;

  Index scratch_bytes() const;
};

std::shared_ptr<const Program> compile(const Graph& graph, Device& device,
                                       const CompileOptions& options = {});

// The program compiled earlier under `key` for this device, or else the one that `build` gives.
// The key must cover structure, shapes, types and options. The least recently used are dropped.
inline constexpr int cached_program_limit = 128;
std::shared_ptr<const Program> cached_program(
    const Device& device, const std::string& key,
    const std::function<std::shared_ptr<const Program>()>& build);

}  // namespace kiln
