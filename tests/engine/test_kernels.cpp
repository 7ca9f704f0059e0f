#include <bit>
#include <cmath>
#include <numeric>

#include "cases.h"
#include "compile/passes.h"
#include "core/thread_pool.h"
#include "cpu/cpu_device.h"
#include "graph/autodiff.h"
#include "graph/byte_products.h"

namespace kiln::test {
namespace {

TEST_CASE("every case agrees with the reference on each instruction set, fused and unfused") {
  const auto tight = make_tight_device(Index{4} << 20);
  for (const Case& test : kernel_cases()) {
    CAPTURE(test.name);
    const std::vector<Numbers> inputs = inputs_for(test);
    const Graph wide = graph_for(test, test.build, DType::f64, true);
    const Graph narrow = graph_for(test, test.build, DType::f32, true);
    const std::vector<Numbers> expected = expected_for(test, inputs);
    for (const cpu::InstructionSet* set : cpu::supported_instruction_sets()) {
      const auto device = make_cpu_device(*set);
      for (const bool fused : {true, false}) {
        INFO(device->name(), " fused: ", fused);
        set_thread_count(fused ? 3 : 1);
        check_close(run(wide, inputs, *device, {fused, fused, fused}), expected, 1e-11);
        check_close(run(narrow, inputs, *device, {fused, fused, fused}), expected, 1e-4);
      }
    }
    check_close(run(narrow, inputs, *tight), expected, 1e-4);
  }
}

// In f32, a device must have a form of its own. In f64 it is the plain op.
Value for_inference(const Device& device, Value y, Precision precision = Precision::f32) {
  if (y.dtype() == DType::f64) return y;
  const Node node = y.graph->producer(y.id);
  const Value faster = device.for_inference(node, y.graph->handles(node.inputs), true, precision);
  REQUIRE(faster.graph == y.graph);
  return faster;
}

TEST_CASE("the forms for inference agree with the reference on each instruction set") {
  struct Setup {
    Shape images;
    Shape kernel;
    Index stride;
    // The op that every instruction set should choose.
    Op op;
  };
  const std::vector<Setup> setups{{{2, 11, 9, 3}, {5, 3, 3, 70}, 2, Op::packed_conv},
                                  {{1, 3, 3, 400}, {3, 3, 400, 21}, 2, Op::packed_conv},
                                  {{3, 7, 7, 12}, {3, 3, 4, 15}, 1, Op::packed_conv},
                                  {{2, 9, 14, 70}, {3, 5, 1, 70}, 2, Op::channel_conv},
                                  {{1, 27, 26, 33}, {3, 3, 33, 67}, 1, Op::winograd_conv},
                                  {{3, 8, 7, 64}, {3, 3, 64, 48}, 1, Op::winograd_conv},
                                  {{1, 15, 16, 32}, {5, 5, 32, 33}, 1, Op::winograd_conv},
                                  {{1, 13, 12, 48}, {7, 1, 48, 48}, 1, Op::winograd_conv}};
  set_thread_count(3);
  for (const Setup& s : setups) {
    CAPTURE(describe(s.kernel));
    const Pair margin{s.kernel[0] / 2, s.kernel[1] / 2};
    const Window window{{s.kernel[0], s.kernel[1]}, {s.stride, s.stride}, {1, 1}, margin, margin};
    const auto graph_on = [&](const Device& device, DType dtype) {
      Graph graph;
      const Value x = graph.argument({dtype, s.images});
      const Value kernel = graph.argument({dtype, s.kernel});
      const Value bias = graph.argument({dtype, {s.kernel[3]}});
      const Value y = for_inference(device, grouped_conv(x, kernel, bias, window));
      CHECK((dtype == DType::f64 || graph.producer(y.id).op == s.op));
      const Value bytes = grouped_conv(round(x * 255), round(kernel * 9), {}, window);
      const Value exact = for_inference(device, of_bytes(bytes));
      graph.output(exact);
      graph.output(min(relu(y + exact * 0.001), 6));
      graph.output(tanh(for_inference(device, padded_pool(Fn::max, x, window))));
      graph.output(for_inference(device, padded_pool(Fn::add, x, window)));
      return graph;
    };
    std::vector<Numbers> inputs = inputs_for({"", {s.images, s.kernel, {s.kernel[3]}}, nullptr});
    // So few bits that f32 and f64 round their multiples alike.
    for (Numbers& numbers : inputs) {
      for (double& x : numbers) x = std::round(x * 4096) / 4096;
    }
    const auto expected = run_reference(expand(graph_on(cpu_device(), DType::f64)), inputs);
    for (const cpu::InstructionSet* set : cpu::supported_instruction_sets()) {
      const auto device = make_cpu_device(*set);
      CAPTURE(device->name());
      const std::vector<Numbers> found = run(graph_on(*device, DType::f32), inputs, *device);
      CHECK(found[0] == expected[0]);
      for (int i = 1; i < count(found); ++i) CHECK(error_between(found[i], expected[i]) < 1e-4);
    }
  }
}

// What the bf16 instruction does, so that the code around it is tested on any processor.
template <int rows, int vectors>
void paired_tile(const cpu::Tile<float>& t) {
  const Index lanes = cpu::chosen_instruction_set().f32.lanes;
  const auto half = [](float word, int which) {
    return std::bit_cast<float>(std::bit_cast<std::uint32_t>(word) >> 16 * which << 16);
  };
  for (Index row = 0; row < rows; ++row) {
    for (Index column = 0; column < (vectors - 1) * lanes + t.last_lanes; ++column) {
      float sum = t.addend == nullptr ? 0 : t.addend[row * t.addend_stride + column];
      for (Index k = 0; k < t.segment_count * t.depth; ++k) {
        const float a = t.a[row][t.segments[k / t.depth] + k % t.depth * t.a_step];
        const float b = t.b[k * t.b_stride + column];
        sum += half(a, 0) * half(b, 0) + half(a, 1) * half(b, 1);
      }
      if (const cpu::Finish<float>* f = t.finish) {
        if (f->addend != nullptr) sum += f->addend[row * f->addend_stride + column];
        sum = std::clamp(sum, f->low, f->high);
      }
      t.c[row * t.c_stride + column] = sum;
    }
  }
}

TEST_CASE("in bf16, products and convolutions are those of the rounded operands") {
  cpu::InstructionSet set = cpu::chosen_instruction_set();
  cpu::Routines<float> emulated = set.f32;
  [&]<int... i>(std::integer_sequence<int, i...>) {
    ((emulated.tile[i / 8][i % 8] = paired_tile<i % 8 + 1, i / 8 + 1>), ...);
  }
  (std::make_integer_sequence<int, 32>());
  if (set.paired == nullptr) set.paired = &emulated;
  const auto device = make_cpu_device(set);
  const Window same{{3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}};
  const Window strided{{3, 3}, {2, 2}};
  const auto product = [](const Values& v) { return relu(matmul(v[0], v[1])); };
  const std::vector<Case> cases{
      {"even", {{90, 130}, {130, 75}}, product},
      {"odd", {{3, 90, 37}, {3, 37, 75}}, product},
      {"transposed",
       {{131, 90}, {75, 131}},
       [](const Values& v) { return matmul(swap_last_axes(v[0]), swap_last_axes(v[1])); }},
      {"conv",
       {{5, 9, 8, 11}, {3, 3, 11, 20}},
       [&](const Values& v) { return conv(v[0], v[1], {}, same); }},
      {"input",
       {{5, 4, 4, 33}, {3, 3, 24, 33}},
       [&](const Values& v) {
         return conv_input_grad(v[0], v[1], strided, {5, 9, 9, 24});
       }},
      {"packed",
       {{2, 9, 8, 12}, {3, 3, 6, 20}},
       [&](const Values& v) {
         return relu(for_inference(*device, grouped_conv(v[0], v[1], {}, same), Precision::bf16));
       }},
      {"kernel", {{15, 9, 8, 12}, {15, 9, 8, 20}}, [&](const Values& v) {
         return conv_kernel_grad(v[0], v[1], same);
       }}};
  for (const Case& test : cases) {
    CAPTURE(test.name);
    const std::vector<Numbers> inputs = inputs_for(test);
    std::vector<Numbers> rounded = inputs;
    for (Numbers& numbers : rounded) {
      for (double& x : numbers) {
        const double unit = std::ldexp(1, std::ilogb(x) - 7);
        x = std::nearbyint(x / unit) * unit;
      }
    }
    const Graph graph = graph_for(test, test.build, DType::f32, false);
    check_close(run(graph, inputs, *device, {.precision = Precision::bf16}),
                run(graph_for(test, test.build, DType::f64, false), rounded, *device), 1e-5);
  }
}

TEST_CASE("every gradient agrees with finite differences") {
  constexpr double step = 1e-7;
  for (const Case& test : kernel_cases()) {
    CAPTURE(test.name);
    const Graph graph = graph_for(test, test.build, DType::f64, true);
    const std::vector<Numbers> inputs = inputs_for(test);
    const std::vector<Numbers> outputs = run(graph, inputs, cpu_device());
    for (int input = 0; input < count(inputs); ++input) {
      CAPTURE(input);
      const Numbers direction = random_numbers(count(inputs[input]), 99);
      const auto score = [&](double distance) {
        std::vector<Numbers> moved = inputs;
        for (int i = 0; i < count(direction); ++i) moved[input][i] += distance * direction[i];
        return run(graph, moved, cpu_device())[1][0];
      };
      const double slope =
          std::inner_product(direction.begin(), direction.end(), outputs[2 + input].begin(), 0.0);
      CHECK(error_between({slope}, {(score(step) - score(-step)) / (2 * step)}) < 1e-4);
    }
  }
}

TEST_CASE("functions are accurate over their whole range, with infinities and NaN") {
  for (const cpu::InstructionSet* set : cpu::supported_instruction_sets()) {
    const auto device = make_cpu_device(*set);
    check_functions(*device, DType::f32, [](Fn fn) {
      return Allowance{fn == Fn::normal_cdf ? 1e-5 : 4e-7, 1e-38};
    });
    check_functions(*device, DType::f64, [](Fn) { return Allowance{1e-15, 1e-307}; });
  }
}

TEST_CASE("a NaN reaches the result of maxima, pooling and products") {
  Graph graph;
  const Value x = graph.argument({DType::f32, {1, 2, 4, 1}});
  graph.output(max_pool(relu(x), {{2, 2}, {2, 2}}));
  graph.output(reduce(Fn::max, x, {2}));
  graph.output(matmul(reshape(x, {2, 4}), constant(graph, 0, {DType::f32, {4, 1}})));
  for (const cpu::InstructionSet* set : cpu::supported_instruction_sets()) {
    check_close(run(graph, {{1, NAN, 3, 4, 5, 6, 7, 8}}, *make_cpu_device(*set)),
                {{NAN, 8}, {NAN, 8}, {NAN, 0}}, 1e-9);
  }
}

TEST_CASE("random draws are uniform, and the same for any instruction set and thread count") {
  Graph graph;
  const Value key = graph.argument({DType::i64, {}});
  graph.output(uniform(key, 0, {DType::f32, {1000, 101}}));
  graph.output(uniform(key, 1, {DType::f32, {1000, 101}}));
  set_thread_count(1);
  const std::vector<Numbers> draws = run(graph, {{42}}, cpu_device());
  std::array<double, 100> cells{};
  for (int i = 0; i < count(draws[0]); ++i) {
    ++cells.at(static_cast<int>(draws[0][i] * 10) * 10 + static_cast<int>(draws[1][i] * 10));
  }
  double chi_square = 0;
  for (const double cell : cells) chi_square += (cell - 1010) * (cell - 1010) / 1010;
  // The 99.9th percentile on 99 degrees of freedom.
  CHECK(chi_square < 148.2);
  set_thread_count(3);
  for (const cpu::InstructionSet* set : cpu::supported_instruction_sets()) {
    CHECK((run(graph, {{42}}, *make_cpu_device(*set)) == draws));
  }
  CHECK((run(graph, {{43}}, cpu_device()) != draws));
}

}  // namespace
}  // namespace kiln::test
