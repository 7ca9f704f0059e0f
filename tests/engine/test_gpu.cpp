// These run on the device that KILN_TEST_DEVICE names. KILN_TEST_SHARE=2/8 takes the second eighth
// of the cases, so that processes can share them, and KILN_TEST_CASE takes those whose names start
// so.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>

#include "cases.h"
#include "cpu/cpu_device.h"
#include "gpu/devices.h"

namespace kiln::test {
namespace {

const char* const device_name = std::getenv("KILN_TEST_DEVICE");

gpu::GpuDevice& test_device() { return dynamic_cast<gpu::GpuDevice&>(find_device(device_name)); }

bool has(DType dtype) { return test_device().limits().computes_in(dtype); }

// Calls `check` with each case of this process's share, and its number.
template <class Check>
void for_each_case(const Check& check) {
  int part = 1;
  int parts = 1;
  if (const char* share = std::getenv("KILN_TEST_SHARE"))
    REQUIRE(std::sscanf(share, "%d/%d", &part, &parts) == 2);
  for (int i = part - 1; i < count(kernel_cases()); i += parts) {
    const Case& test = kernel_cases()[i];
    if (const char* name = std::getenv("KILN_TEST_CASE");
        name != nullptr && !test.name.starts_with(name))
      continue;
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
    const bool in_halves =
        others[i].options.precision == Precision::f16 && test_device().name().starts_with("vulkan");
    if (!has(others[i].dtype) ||
        (rounds && !in_halves && !test_device().name().starts_with("cuda")))
      continue;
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

// GLSL's exp() may lose accuracy in step with its operand, and a device may flush denormals.
TEST_CASE("gpu: functions are accurate, and random draws are the CPU's" *
          doctest::skip(device_name == nullptr)) {
  gpu::GpuDevice& device = test_device();
  check_functions(device, DType::f32, [](Fn fn) {
    const bool has_roots = fn == Fn::lgamma || fn == Fn::sin || fn == Fn::cos;
    return Allowance{
        fn == Fn::gamma || fn == Fn::tan || fn == Fn::normal_cdf || fn == Fn::log_normal_cdf ? 1e-4
                                                                                             : 1e-5,
        has_roots ? 4e-6 : 2e-38};
  });
  if (has(DType::f64))
    check_functions(device, DType::f64, [](Fn fn) {
      return Allowance{1e-12, fn == Fn::lgamma ? 1e-14 : 1e-307};
    });

  Graph graph;
  const Value key = graph.argument({DType::i64, {}});
  const Value x = graph.argument({DType::f32, {1, 2, 4, 1}});
  graph.output(uniform(key, 1, {DType::f32, {100, 101}}));
  graph.output(max_pool(relu(x), {{2, 2}, {2, 2}}));
  graph.output(reduce(Fn::max, x, {2}));
  const std::vector<Numbers> inputs{{42}, {1, NAN, 3, 4, 5, 6, 7, 8}};
  check_close(run(graph, inputs, device), run(graph, inputs, cpu_device()), 1e-12);
}

TEST_CASE("compiling: every case's kernels compile for the GPU" *
          doctest::skip(device_name == nullptr)) {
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
