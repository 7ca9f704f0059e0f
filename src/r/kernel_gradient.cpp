#include "r/kernel_gradient.h"

namespace kiln::r {
namespace {

using kernels::Parameter;

// -1 if there is none.
int place_of(const std::string& name, std::span<const Parameter> parameters) {
  const auto found = std::ranges::find(parameters, name, &Parameter::name);
  return found == parameters.end() ? -1 : static_cast<int>(found - parameters.begin());
}

// The kernel's parameter that one of the gradient's repeats, or is the gradient of.
struct Origin {
  int place;
  bool is_gradient;
};
Origin origin_of(const Parameter& parameter, std::span<const Parameter> forward) {
  const int same = place_of(parameter.name, forward);
  if (same >= 0 || !parameter.name.starts_with("grad_")) return {same, false};
  return {place_of(parameter.name.substr(5), forward), true};
}

DType dtype_of(const Parameter& parameter) {
  return parameter.element == kernels::Element::f32 ? DType::f32 : DType::f64;
}

// The gradient through one output. The others' count as zero here, and have entries of their own.
class KernelGradient : public tensor::Differentiable {
 public:
  KernelGradient(std::shared_ptr<kernels::Function> gradient, const KernelRun& run, int output,
                 const std::vector<int>& tracked)
      : gradient_(std::move(gradient)), size_(run.size) {
    const std::span<const Parameter> forward = run.function.parameters();
    for (const int place : tracked)
      inputs_.push_back(type_of_value(tensor_value(VECTOR_ELT(run.given, place))));
    for (const Parameter& parameter : gradient_->parameters()) {
      const auto [place, is_gradient] = origin_of(parameter, forward);
      const auto input = std::ranges::find(tracked, place);
      slots_.push_back(
          {run.arguments.arguments()[place],
           is_gradient ? tensor::Storage{} : run.arguments.storage(place), is_gradient,
           is_gradient && place == output,
           is_gradient && input != tracked.end() ? static_cast<int>(input - tracked.begin()) : -1});
    }
  }

  Device& device() const override { return gradient_->context().device(); }
  const std::vector<TensorType>& inputs() const override { return inputs_; }

  // Every input is wanted.
  void run_backward(const std::vector<bool>& /*wanted*/,
                    std::span<const tensor::Storage> memory) override {
    const std::span<const Parameter> parameters = gradient_->parameters();
    std::vector<kernels::Argument> arguments;
    std::vector<tensor::Storage> made(slots_.size());
    gradient_->watching([&] {
      for (int i = 0; i < count(slots_); ++i) {
        kernels::Argument& argument = arguments.emplace_back(slots_[i].argument);
        if (!slots_[i].is_gradient) continue;
        made[i] = tensor::Storage::make(device(), argument.bytes);
        argument.buffer = made[i].address().buffer;
        if (slots_[i].is_seed) tensor::copy(memory[inputs_.size()], made[i], argument.bytes);
        if (!slots_[i].is_seed) device().zero(made[i].address(), argument.bytes);
      }
      gradient_->launch(
          parameters, arguments,
          gradient_->checked(size_, parameters, arguments, {"`.global`", "`.local`"}));
      for (int i = 0; i < count(slots_); ++i) {
        if (slots_[i].input < 0) continue;
        const TensorType& type = inputs_[slots_[i].input];
        tensor::copy(in_type(made[i], {dtype_of(parameters[i]), type.shape}, type.dtype, device()),
                     memory[inputs_.size() + 1 + slots_[i].input], type.bytes());
      }
    });
  }

 private:
  struct Slot {
    kernels::Argument argument;
    tensor::Storage kept;
    bool is_gradient;
    bool is_seed;
    // The input whose gradient it is, or -1.
    int input;
  };
  std::shared_ptr<kernels::Function> gradient_;
  kernels::WorkSize size_;
  std::vector<TensorType> inputs_;
  std::vector<Slot> slots_;
};

}  // namespace

void check_gradient(const kernels::Function& function, const kernels::Function& gradient) {
  const std::span<const Parameter> forward = function.parameters();
  bool has_seed = false;
  for (const Parameter& parameter : gradient.parameters()) {
    const auto [place, is_gradient] = origin_of(parameter, forward);
    const auto refuse = [&](const std::string& why) {
      fail(ErrorKind::argument, "In the gradient kernel, ", parameter.label, " ", why, ".");
    };
    if (place < 0)
      refuse(
          text("is neither a parameter of `", function.name(), "` nor `grad_` and one of those"));
    const Parameter& own = forward[place];
    if (own.kind != parameter.kind || own.element != parameter.element ||
        own.lanes != parameter.lanes)
      refuse("must have the type of " + own.label);
    if (is_gradient && (own.kind != Parameter::Kind::array || !is_float(own.element)))
      refuse("must be the gradient of an array of floats or doubles");
    if (parameter.written != (is_gradient && !own.written))
      refuse(parameter.written ? "must be read-only" : "must be written");
    has_seed |= is_gradient && own.written;
  }
  if (!has_seed)
    fail(ErrorKind::argument, "The gradient kernel must take the gradient of an output of `",
         function.name(), "`, as `grad_` and that output's name.");
}

void record_kernel(SEXP tape, const KernelRun& run,
                   const std::function<std::shared_ptr<kernels::Function>()>& gradient) {
  const std::span<const Parameter> forward = run.function.parameters();
  std::vector<int> tracked;
  std::vector<SEXP> operands;
  for (int i = 0; i < count(forward); ++i) {
    if (!is_tracked(tape, VECTOR_ELT(run.given, i))) continue;
    tracked.push_back(i);
    operands.push_back(VECTOR_ELT(run.given, i));
  }
  if (tracked.empty()) return;
  const std::shared_ptr<kernels::Function> backward = gradient();
  const auto has_gradient = [&](int i) {
    return backward && place_of("grad_" + forward[i].name, backward->parameters()) >= 0;
  };
  for (const int i : tracked) {
    if (forward[i].written || !has_gradient(i))
      fail(ErrorKind::argument, forward[i].label, " is on the tape, but `", run.function.name(),
           "` has no gradient for it. Give `kiln_kernel()` a `gradient` that writes `grad_",
           forward[i].name, "` for a read-only array, or pass a tensor that is no parameter.");
  }
  for (int i = 0; i < count(forward); ++i) {
    if (run.results[i] != nullptr && has_gradient(i))
      record_on(tape, std::make_shared<KernelGradient>(backward, run, i, tracked), operands,
                run.results[i]);
  }
}

}  // namespace kiln::r
