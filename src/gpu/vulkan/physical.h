// What the survey learns of a device.
#pragma once

#include <array>
#include <set>

#include "gpu/driver.h"
#include "gpu/vulkan/api.h"

namespace kiln::gpu::vulkan {

// What kernels with cooperative matrices need: a chain of structures, to ask about or to switch on.
struct MatrixNeeds {
  static constexpr std::array extensions{"VK_KHR_cooperative_matrix",
                                         "VK_EXT_subgroup_size_control"};
  HalfFeatures halves{.f16 = 1};
  SubgroupFeatures subgroups{.next = &halves, .full = 1};
  ModelFeatures model{.next = &subgroups, .model = 1, .device_scope = 1};
  MatrixFeatures first{.next = &model, .matrices = 1};

  bool met() const {
    return (halves.f16 & subgroups.full & model.model & model.device_scope & first.matrices) != 0;
  }
};

// A device that lists it has its feature.
inline constexpr const char* dot_extension = "VK_KHR_shader_integer_dot_product";

struct Physical {
  explicit Physical(Handle handle);

  Handle handle;
  std::set<std::string> extensions;
  // Those of an extension are zeros without it.
  Properties properties;
  LaterProperties later;
  FloatControls floats;
  SubgroupSizes subgroups;
  NvidiaCores nvidia;
  AmdCores amd;
  MemoryProperties memory;
  // The first that computes, or -1.
  int queue_family = -1;
  bool has_addresses = false;
  bool has_f16 = false;
  bool has_doubles = false;
  // The first shape of cooperative matrices in f16 that kernels can use, or zeros.
  MatrixShape matrix;

  bool subgroups_can(Count operation) const {
    return (later.subgroup_operations & operation) != 0 &&
           (later.subgroup_stages & compute_stage) != 0;
  }
  // The first kind of memory that has all the `flags` and is among the bits of `allowed`, or -1.
  int memory_kind(Count flags, Count allowed = ~0U) const;
  MemoryFigures memory_figures(Index in_use) const;
};

const Physical& physical(int index);

}  // namespace kiln::gpu::vulkan
