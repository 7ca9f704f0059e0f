#include "context/objective.h"

#include "train/losses.h"

namespace kiln::context {
namespace {

// The sources are the outputs, each term's share of the loss, and perhaps the labels.
Value summed_terms(Call& call, bool counts_correct) {
  const Objective objective(call);
  const Index width = objective.term_width(*call.tensor("a"));
  const Shape terms{call.tensor("a")->elements() / width, width};
  const Value outputs = reshape(call.floats("a"), terms);
  const Value labels = objective.has_labels() ? reshape(call.floats("labels"), terms) : Value{};
  const Value shares = reshape(call.floats("shares"), {terms[0]});
  if (!counts_correct) return sum_all(objective.terms(outputs, labels) * shares);
  return cast(sum_all(gate(objective.correct(outputs, labels), shares)), DType::i32);
}

}  // namespace

Objective::Objective(const Arguments& given)
    : kind_(static_cast<Kind>(given.whole("loss_type", 0, static_cast<int>(Kind::weighted_mse)))) {}

Index Objective::term_width(const Tensor& outputs) const {
  if (!has_classes()) return 1;
  if (outputs.ne[0] == 1)
    fail(ErrorKind::shape, "Cross-entropy needs rows of `outputs` with at least two classes.");
  return outputs.ne[0];
}

void Objective::require_fit(const Tensor& outputs, const Samples& samples, Index batch) const {
  if (has_labels() && !samples.labels())
    fail(ErrorKind::argument, "This `loss_type` needs a `dataset` with labels.");
  if (outputs.elements() / term_width(outputs) % batch != 0 ||
      (has_labels() && outputs.elements() != batch * samples.labels()->ne[0])) {
    fail(ErrorKind::shape, "`inputs` holds ", batch, " samples, but `outputs` (",
         describe(outputs.ne), ") does not hold a label's worth for each.");
  }
}

Value Objective::terms(Value outputs, Value labels) const {
  if (!has_labels()) return reshape(outputs, {outputs.extent(0)});
  const Goal goal{Settings().set_word("name", has_classes() ? "categorical_crossentropy" : "mse")};
  return Comparison(goal, {outputs}, labels).loss();
}

Value Objective::correct(Value outputs, Value labels) const {
  return reshape(equal(argmax(outputs), argmax(labels)), {outputs.extent(0)});
}

Settings optimizer_settings(const Arguments& given) {
  return Settings().set_word("name", given.whole("optimizer", 0, 1) == 0 ? "adamw" : "sgd");
}

void define_objectives(Operations& table) {
  table["opt_loss"] = {"opt_loss", [](Call& call) { return summed_terms(call, false); }};
  table["opt_correct"] = {"opt_correct", [](Call& call) { return summed_terms(call, true); }};
}

}  // namespace kiln::context
