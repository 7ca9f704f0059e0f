// These run on the device that KILN_TEST_DEVICE names. KILN_TEST_SHARE=2/8 takes the second eighth
// of the cases, so that processes can share them.
#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "cases.h"
#include "cpu/cpu_device.h"
#include "gpu/devices.h"

namespace kiln::test {
namespace {

const char* const device_name = std::getenv("KILN_TEST_DEVICE");

gpu::GpuDevice& test_device() { return dynamic_cast<gpu::GpuDevice&>(find_device(device_name)); }

// Calls `check` with each case of this process's share, and its number.
template <class Check>
void for_each_case(const Check& check) {
  int part = 1;
  int parts = 1;
  if (const char* share = std::getenv("KILN_TEST_SHARE"))
    REQUIRE(std::sscanf(share, "%d/%d", &part, &parts) == 2);
  for (int i = part - 1; i < count(kernel_cases()); i += parts) {
    const Case& test = kernel_cases()[i];
    CAPTURE(test.name);
    check(test, i);
  }
}

// Every case runs in f32. Each also takes one of these, in turn.
struct Variant {
  DType dtype;
  CompileOptions options;
  double tolerance;
};
constexpr Variant usual{DType::f32, {}, 1e-4};
constexpr std::array others{Variant{DType::f64, {}, 1e-11},
                            Variant{DType::f32, {.precision = Precision::tf32}, 1e-2},
                            Variant{DType::f32, {.precision = Precision::bf16}, 8e-2},
                            Variant{DType::f32, {.precision = Precision::f16}, 8e-2},
                            Variant{DType::f32, {false, false, false}, 1e-4}};

std::vector<Variant> variants_for(const Case& test, int number) {
  std::vector<Variant> chosen{usual};
  for (int i = 0; i < count(others); ++i) {
    // Rounding would change which pixel wins a pool.
    const bool rounds = others[i].options.precision != Precision::f32;
    if (std::ranges::count(test_device().limits().dtypes, others[i].dtype) == 0) continue;
    const bool wanted = std::getenv("KILN_TEST_ALL") != nullptr || number % count(others) == i;
    if (wanted &&
        !(rounds && (test.name.starts_with("pooled") || test.name.starts_with("trimmed"))))
      chosen.push_back(others[i]);
  }
  return chosen;
}

TEST_CASE("gpu: every case agrees with the reference, and repeats" *
          doctest::skip(device_name == nullptr)) {
  gpu::GpuDevice& device = test_device();
  for_each_case([&](const Case& test, int number) {
    const std::vector<Numbers> inputs = inputs_for(test);
    const std::vector<Numbers> expected = expected_for(test, inputs);
    for (const Variant& variant : variants_for(test, number)) {
      INFO(std::string(name_of(variant.dtype)), " precision ",
           static_cast<int>(variant.options.precision), " fused ", variant.options.fuse);
      const Index launches = device.launch_count();
      const auto program =
          compile(graph_for(test, test.build, variant.dtype, true), device, variant.options);
      const std::vector<Numbers> actual = run(program, inputs);
      check_close(actual, expected, variant.tolerance);
      CHECK(device.launch_count() > launches);
      if (number % 4 == 0) CHECK((run(program, inputs) == actual));
    }
  });
}

TEST_CASE("gpu: every case's kernels compile" * doctest::skip(device_name == nullptr)) {
  gpu::GpuDevice& device = test_device();
  const auto nowhere = device.allocate(1);
  for_each_case([&](const Case& test, int number) {
    for (const Variant& variant : variants_for(test, number)) {
      const Graph graph = graph_for(test, test.build, variant.dtype, true);
      const std::vector<Address> arguments(graph.arguments().size(), {nowhere.get()});
      CHECK_NOTHROW(Execution(compile(graph, device, variant.options), arguments));
    }
  });
}

}  // namespace
}  // namespace kiln::test
