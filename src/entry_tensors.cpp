// Entry points for eager operations and the tape.
#include <unordered_map>

#include "gpu/devices.h"
#include "r/model.h"
#include "r/tensor.h"
#include "tensor/tape.h"
#include "train/optimizer.h"

using namespace kiln;

namespace {

// A tape's handle keeps a pairlist of the R objects that it points into, the first being a token
// that marks its tensors: their `node` is a pair of that token and a number.
struct Recording {
  tensor::Tape tape;
  std::unordered_map<SEXP, Index> leaves;
  std::unordered_map<Index, SEXP> leaf_tensors;
};

Recording& recording_in(SEXP handle) {
  return *static_cast<Recording*>(r::handle_contents(handle, "tape").get());
}
SEXP token_of(SEXP handle) { return CAR(R_ExternalPtrProtected(handle)); }

void keep(SEXP handle, SEXP x) {
  SEXP first = R_ExternalPtrProtected(handle);
  SETCDR(first, Rf_cons(x, CDR(first)));
}

SEXP node_symbol() {
  static SEXP symbol = Rf_install("node");
  return symbol;
}

// A parameter becomes a leaf when it is first used.
Index node_of(SEXP handle, SEXP tensor) {
  static SEXP requires_grad = Rf_install("requires_grad");
  SEXP environment = r::tensor_environment(tensor);
  if (environment == nullptr) return tensor::Tape::untracked;
  if (SEXP node = r::variable(environment, node_symbol());
      TYPEOF(node) == LISTSXP && CAR(node) == token_of(handle)) {
    return static_cast<Index>(REAL(CADR(node))[0]);
  }
  if (Rf_asLogical(r::variable(environment, requires_grad)) != TRUE) return tensor::Tape::untracked;
  // A parameter that was given another shape or type since its last use is a new leaf.
  Recording& recording = recording_in(handle);
  const bool added = !recording.leaves.contains(environment);
  Index& node = recording.leaves[environment];
  static SEXP value = Rf_install("value");
  const auto same_type = [&] {
    return r::type_of_value(CADR(recording.leaf_tensors[node])) ==
           r::type_of_value(r::variable(environment, value));
  };
  if (added || !same_type()) {
    node = recording.tape.add_leaf();
    SEXP leaf = Rf_list2(tensor, r::variable(environment, value));
    keep(handle, leaf);
    recording.leaf_tensors[node] = leaf;
  }
  return node;
}

void mark_node(SEXP handle, Index node, SEXP tensor) {
  SEXP number = PROTECT(Rf_ScalarReal(static_cast<double>(node)));
  SEXP mark = PROTECT(Rf_list2(token_of(handle), number));
  Rf_defineVar(node_symbol(), mark, r::tensor_environment(tensor));
  UNPROTECT(2);
}

void record(SEXP handle, r::Call& call, SEXP operands, SEXP result) {
  std::vector<tensor::Tape::Operand> recorded;
  recorded.reserve(call.values.size());
  bool tracked = false;
  for (int i = 0; i < count(call.values); ++i) {
    recorded.push_back(
        {r::storage_of_value(call.values[i]), node_of(handle, VECTOR_ELT(operands, i))});
    tracked = tracked || recorded.back().node != tensor::Tape::untracked;
  }
  if (!tracked) return;
  // Each R object that stays alive slows every collection, so small values are copied instead.
  for (int i = 0; i < count(call.values); ++i) {
    const Index bytes = call.plan->inputs()[i].bytes();
    tensor::Storage& storage = recorded[i].storage;
    if (storage.owner) continue;
    if (bytes > 512) keep(handle, call.values[i]);
    if (bytes <= 512) storage.data = recording_in(handle).tape.remember(storage.data, bytes);
  }
  mark_node(handle, recording_in(handle).tape.add_operation(call.plan, recorded), result);
}

// The result is on `device`. If that is the CPU, the work is done where the first value is.
SEXP computed(const char* name, const std::vector<SEXP>& values, DType dtype, Device& device) {
  std::vector<TensorType> types;
  std::vector<tensor::Storage> memory;
  for (SEXP value : values) {
    types.push_back(r::type_of_value(value));
    memory.push_back(r::storage_of_value(value));
  }
  Device& worker = device.limits().separate_memory ? device : r::device_of_value(values[0]);
  const auto plan = tensor::Plan::find(tensor::operation_named(name), types, {}, dtype, worker);
  SEXP result = PROTECT(r::allocate_value(plan->outputs()[0], device));
  memory.push_back(r::storage_of_value(result));
  plan->run(memory);
  UNPROTECT(1);
  return result;
}

// An id is kept beside a pointer that saving clears, so a copy that is read back gets its own.
SEXP id_of(SEXP environment) {
  static SEXP symbol = Rf_install("id");
  SEXP kept = r::variable(environment, symbol);
  if (TYPEOF(kept) != EXTPTRSXP || R_ExternalPtrAddr(kept) == nullptr) {
    const cpp11::sexp id = cpp11::package("kiln")["new_id"]();
    kept = PROTECT(R_MakeExternalPtr(environment, id, R_NilValue));
    Rf_defineVar(symbol, kept, environment);
    UNPROTECT(1);
  }
  return R_ExternalPtrTag(kept);
}

void add_to_variable(SEXP environment, SEXP symbol, SEXP value) {
  SEXP earlier = r::variable(environment, symbol);
  SEXP total = PROTECT(earlier == R_NilValue
                           ? value
                           : computed("add", {earlier, value}, r::type_of_value(value).dtype,
                                      r::device_of_value(value)));
  Rf_defineVar(symbol, total, environment);
  UNPROTECT(1);
}

}  // namespace

bool r::is_tracked(SEXP tape, SEXP tensor) {
  return node_of(tape, tensor) != tensor::Tape::untracked;
}

void r::record_on(SEXP tape, std::shared_ptr<tensor::Differentiable> operation,
                  std::span<const SEXP> operands, SEXP result) {
  std::vector<tensor::Tape::Operand> recorded;
  for (SEXP operand : operands) recorded.emplace_back().node = node_of(tape, operand);
  mark_node(tape, recording_in(tape).tape.add_operation(std::move(operation), recorded), result);
}

[[cpp11::register]] SEXP cpp_tensor(SEXP value) { return r::new_tensor(value); }

// One tensor, or a list if the operation has several results. `modes` is the package's state, from
// which this reads `trace`, `recording`, `narrow` and `gpu`; that is quicker than reading them in
// R.
[[cpp11::register]] SEXP cpp_op(SEXP name, SEXP operands, SEXP parameters, SEXP modes) {
  static const std::array symbols{Rf_install("trace"), Rf_install("recording"),
                                  Rf_install("narrow"), Rf_install("gpu")};
  if (r::variable(modes, symbols[0]) != R_NilValue)
    return cpp11::package("kiln")["trace_op"](name, operands, parameters);
  return r::guarded([&]() -> SEXP {
    SEXP tape = r::variable(modes, symbols[1]);
    r::Call call(name, operands, parameters,
                 Rf_asLogical(r::variable(modes, symbols[2])) == TRUE ? DType::f32 : DType::f64,
                 r::variable(modes, symbols[3]));
    const std::vector<TensorType>& types = call.plan->outputs();
    std::vector<tensor::Storage> memory;
    memory.reserve(call.values.size() + types.size());
    for (SEXP value : call.values) memory.push_back(r::storage_of_value(value));
    SEXP results =
        count(types) == 1 ? R_NilValue : call.protect(Rf_allocVector(VECSXP, count(types)));
    for (int i = 0; i < count(types); ++i) {
      SEXP value = call.protect(r::allocate_value(types[i], call.plan->device()));
      memory.push_back(r::storage_of_value(value));
      SEXP tensor = call.protect(r::new_tensor(value));
      if (count(types) == 1) results = tensor;
      if (count(types) > 1) SET_VECTOR_ELT(results, i, tensor);
    }
    call.plan->run(memory);
    if (count(types) == 1 && tape != R_NilValue) record(tape, call, operands, results);
    return results;
  });
}

// Stores an operation's results in the tensors `targets`, reusing their memory where it is theirs
// alone.
[[cpp11::register]] void cpp_op_into(SEXP name, SEXP operands, SEXP parameters, SEXP targets) {
  static SEXP value = Rf_install("value");
  r::guarded([&] {
    const r::Call call(name, operands, parameters, DType::f64);
    const std::vector<TensorType>& types = call.plan->outputs();
    std::vector<tensor::Storage> memory;
    for (SEXP operand : call.values) memory.push_back(r::storage_of_value(operand));
    for (const TensorType& type : types)
      memory.push_back(tensor::Storage::make(call.plan->device(), type.bytes()));
    call.plan->run(memory);
    const std::vector<SEXP> tensors = r::elements(targets);
    for (int i = 0; i < count(types); ++i) {
      const tensor::Storage& result = memory[call.values.size() + i];
      SEXP environment = r::tensor_environment(tensors.at(i));
      SEXP earlier = r::variable(environment, value);
      Device& device = r::device_of_value(earlier);
      if (r::type_of_value(earlier) == types[i] && result.device != &device) {
        tensor::copy(result, r::storage_of_value(r::own_value(environment, value)),
                     types[i].bytes());
      } else {
        Rf_defineVar(value, PROTECT(r::value_from(result, types[i], device)), environment);
        UNPROTECT(1);
      }
    }
  });
}

// A copy of a value, in f32 if `narrow` and otherwise in f64.
[[cpp11::register]] SEXP cpp_convert(SEXP value, bool narrow, std::string device) {
  return r::guarded([&] {
    const TensorType type = r::type_of_value(value);
    const DType dtype = narrow ? DType::f32 : DType::f64;
    if (dtype != type.dtype) return computed("copy", {value}, dtype, find_device(device));
    return r::value_from(r::storage_of_value(value), type, find_device(device));
  });
}

[[cpp11::register]] std::string cpp_device_of(SEXP value) {
  return r::guarded([&] { return public_name(r::device_of_value(value)); });
}

// The tensor on another device, to which gradients pass back.
[[cpp11::register]] SEXP cpp_move(SEXP operands, std::string device, SEXP tape) {
  return r::guarded([&] {
    r::Call call(cpp11::sexp(cpp11::as_sexp("copy")), operands, R_NilValue, DType::f64);
    SEXP value = call.protect(r::value_from(r::storage_of_value(call.values[0]),
                                            call.plan->inputs()[0], find_device(device)));
    SEXP result = call.protect(r::new_tensor(value));
    if (tape != R_NilValue) record(tape, call, operands, result);
    return result;
  });
}

[[cpp11::register]] SEXP cpp_id(SEXP tensor) { return id_of(r::tensor_environment(tensor)); }

[[cpp11::register]] SEXP cpp_tape() {
  const cpp11::sexp token = cpp11::safe[Rf_allocVector](RAWSXP, 1);
  RAW(token)[0] = 0;
  const cpp11::sexp kept = cpp11::safe[Rf_list1](token);
  return r::make_handle(std::make_shared<Recording>(), "tape", kept);
}

[[cpp11::register]] bool cpp_is_tracked(SEXP tape, SEXP tensor) {
  return r::guarded([&] { return r::is_tracked(tape, tensor); });
}

// Puts each parameter's gradient, as doubles, in the environment `found` under its id. With
// `store`, also adds it to the parameter's `grad`.
[[cpp11::register]] void cpp_backward(SEXP tape, SEXP loss, SEXP value, SEXP found, bool store) {
  static SEXP grad = Rf_install("grad");
  r::guarded([&] {
    const Index node = node_of(tape, loss);
    const Recording& recording = recording_in(tape);
    for (const auto& [leaf, type, storage] :
         recording.tape.backward(node, r::type_of_value(value))) {
      SEXP parameter = r::tensor_environment(CAR(recording.leaf_tensors.at(leaf)));
      Device& device = r::device_of_value(CADR(recording.leaf_tensors.at(leaf)));
      SEXP gradient = PROTECT(r::value_from(storage, type, device));
      if (store) add_to_variable(parameter, grad, gradient);
      Device& adder = device.limits().computes_in(DType::f64) ? device : find_device("cpu");
      SEXP doubles = PROTECT(
          type.dtype == DType::f64 ? gradient : computed("copy", {gradient}, DType::f64, adder));
      add_to_variable(found, Rf_installChar(STRING_ELT(id_of(parameter), 0)), doubles);
      UNPROTECT(2);
    }
  });
}

[[cpp11::register]] SEXP cpp_optimizer_controls(SEXP settings, double rate, double step) {
  return r::guarded([&] {
    const Optimizer::Controls controls =
        Optimizer(r::settings_from(settings)).controls(rate, static_cast<Index>(step));
    SEXP numbers = Rf_allocVector(REALSXP, count(controls));
    std::ranges::copy(controls, REAL(numbers));
    return numbers;
  });
}
