// Entry points for tracing functions of tensors, and for running them compiled.
#include <algorithm>

#include "compile/passes.h"
#include "gpu/devices.h"
#include "r/script.h"
#include "r/tensor.h"

using namespace kiln;
using namespace cpp11::literals;

namespace {

struct Compiled {
  std::shared_ptr<const Program> program;
  std::shared_ptr<const Workspace> workspace;
  int inputs;

  const TensorType& type(int argument) const {
    return program->graph.type(program->graph.arguments()[argument].initial);
  }
};

const Compiled& compiled_in(SEXP handle) {
  return *static_cast<Compiled*>(r::handle_contents(handle, "program").get());
}

cpp11::sexp placeholders(const std::vector<TensorType>& types) {
  cpp11::writable::list list(count(types));
  for (int i = 0; i < count(types); ++i) {
    const cpp11::sexp dim = r::dim_of(types[i].shape);
    list[i] = cpp11::writable::list({"dim"_nm = dim, "dtype"_nm = name_of(types[i].dtype)});
  }
  return static_cast<SEXP>(list);
}

// An input is an array, or a pair of an environment and a symbol that hold one.
SEXP value_of_input(SEXP input, bool written) {
  if (TYPEOF(input) != VECSXP) return input;
  return (written ? r::own_value : r::variable)(VECTOR_ELT(input, 0), VECTOR_ELT(input, 1));
}

// That of the first input on a GPU, or else the CPU.
Device& device_for(SEXP inputs) {
  for (SEXP input : r::elements(inputs)) {
    Device& device = r::device_of_value(value_of_input(input, false));
    if (device.limits().separate_memory) return device;
  }
  return find_device("cpu");
}

}  // namespace

// The types of an operation's operands, as it will read them, and of its results.
[[cpp11::register]] cpp11::list cpp_infer(SEXP name, SEXP operands, SEXP parameters, bool narrow) {
  return r::guarded([&]() -> cpp11::list {
    const auto plan = r::Call(name, operands, parameters, narrow ? DType::f32 : DType::f64).plan;
    return cpp11::writable::list(
        {"inputs"_nm = placeholders(plan->inputs()), "outputs"_nm = placeholders(plan->outputs())});
  });
}

// `writes` has, for each input, the value that replaces it, or 0. `given` is as for cpp_accepts().
[[cpp11::register]] SEXP cpp_compile(SEXP steps, SEXP inputs, SEXP writes, SEXP outputs,
                                     SEXP given) {
  return r::guarded([&]() -> SEXP {
    Graph graph;
    Values arguments;
    for (SEXP input : r::elements(inputs))
      arguments.push_back(graph.argument(r::type_of_value(input)));
    const Values values = tensor::replay(r::script_from(steps), graph, arguments);
    const Shape written = r::shape(writes);
    for (int i = 0; i < count(written); ++i) {
      if (written[i] > 0) graph.write(arguments.at(i), values.at(written[i] - 1));
    }
    for (const Index output : r::shape(outputs)) graph.output(values.at(output - 1));
    // Denormals matter to no f32 training step, and would slow it many times over.
    const auto narrow = [](Value x) { return x.dtype() == DType::f32; };
    const bool trains =
        std::ranges::any_of(written, [&](Index id) { return id > 0 && narrow(values[id - 1]); });
    Device& device = device_for(given);
    const bool gives_floats =
        std::ranges::all_of(graph.arguments(), [&](const Graph::Argument& argument) {
          return !argument.written() || graph.type(argument.initial).dtype == DType::f32;
        });
    if (gives_floats && !device.limits().computes_in(DType::f64)) graph = in_floats(graph);
    const auto program = compile(graph, device, {.flush_denormals = trains});
    const auto workspace = std::make_shared<Workspace>(device, std::vector{program.get()});
    return r::make_handle(
        std::make_shared<Compiled>(Compiled{program, workspace, count(arguments)}), "program");
  });
}

// Whether the program is alive and each input that is not NULL has the type it was compiled for,
// and the inputs call for its device.
[[cpp11::register]] bool cpp_accepts(SEXP handle, SEXP inputs) {
  return r::guarded([&] {
    if (R_ExternalPtrAddr(handle) == nullptr) return false;
    const std::vector<SEXP> given = r::elements(inputs);
    for (int i = 0; i < count(given); ++i) {
      if (given[i] == R_NilValue) continue;
      SEXP value = value_of_input(given[i], false);
      if (value == R_NilValue || r::type_of_value(value) != compiled_in(handle).type(i))
        return false;
    }
    return &device_for(inputs) == compiled_in(handle).program->device;
  });
}

// Returns the outputs' values.
[[cpp11::register]] SEXP cpp_run(SEXP handle, SEXP inputs) {
  return r::guarded([&]() -> SEXP {
    const Compiled& compiled = compiled_in(handle);
    const auto& arguments = compiled.program->graph.arguments();
    const std::vector<SEXP> given = r::elements(inputs);
    std::vector<tensor::Storage> memory;
    for (int i = 0; i < compiled.inputs; ++i) {
      SEXP value = value_of_input(given.at(i), arguments[i].written());
      if (r::type_of_value(value) != compiled.type(i))
        fail(ErrorKind::shape, "An input of a compiled function has changed shape.");
      memory.push_back(r::storage_of_value(value));
    }
    const cpp11::sexp outputs =
        cpp11::safe[Rf_allocVector](VECSXP, count(arguments) - compiled.inputs);
    for (int i = compiled.inputs; i < count(arguments); ++i) {
      memory.push_back(r::storage_of_value(
          SET_VECTOR_ELT(outputs, i - compiled.inputs,
                         r::allocate_value(compiled.type(i), *compiled.program->device))));
    }
    tensor::run_program(compiled.program, memory, compiled.workspace);
    return outputs;
  });
}
