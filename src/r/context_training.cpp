// The ggml API's calls on datasets, optimisers, their results and whole fits.
#include <chrono>
#include <cmath>

#include "context/fit.h"
#include "context/trainer.h"
#include "r/context_request.h"

namespace kiln::r {
namespace {

using context::Fit;
using context::Samples;
using context::Scores;
using context::Trainer;

Samples& samples_in(const Request& request) {
  return request.object<Samples>("dataset", "dataset");
}
Scores& scores_in(const Request& request) { return request.object<Scores>("result", "result"); }
Trainer& trainer_in(const Request& request) {
  return request.object<Trainer>("opt_ctx", "trainer");
}
Fit& fit_in(const Request& request) { return request.object<Fit>("fit", "fit"); }

cpp11::sexp named_pair(std::array<double, 2> values, const char* first, const char* second) {
  std::ranges::replace_if(
      values, [](double x) { return std::isnan(x); }, NA_REAL);
  cpp11::sexp pair = cpp11::as_sexp(std::vector(values.begin(), values.end()));
  pair.attr("names") = {first, second};
  return pair;
}

cpp11::sexp copy_batch(const Request& request) {
  const Samples& samples = samples_in(request);
  const Index size = samples.batch_size(request.tensor("data_batch"));
  if (size > samples.size()) fail(ErrorKind::shape, "`data_batch` is larger than `dataset`.");
  const Index first = request.given().whole("ibatch", 0, samples.size() / size - 1) * size;
  if (request.given().has("labels_batch")) {
    const context::Tensor& labels = request.tensor("labels_batch");
    if (!samples.labels() || labels.elements() != size * samples.labels()->ne[0])
      fail(ErrorKind::shape, "`labels_batch` must hold the labels of ", size, " samples.");
    samples.copy_rows(*samples.labels(), {first, first + size}, labels);
  }
  samples.copy_rows(*samples.data(), {first, first + size}, request.tensor("data_batch"));
  return R_NilValue;
}

void add_dataset_handlers(Handlers& handlers) {
  KILN_HANDLER("opt_dataset_init") {
    return context_handle(std::make_shared<Samples>(request.given()), "dataset");
  };
  KILN_HANDLER("opt_dataset_free") {
    return request.release<Samples>("dataset", "dataset", &Samples::free_tensors);
  };
  KILN_HANDLER("opt_dataset_ndata") { return real_scalar(samples_in(request).size()); };
  KILN_HANDLER("opt_dataset_data") { return tensor_handle(samples_in(request).data()); };
  KILN_HANDLER("opt_dataset_labels") { return tensor_handle(samples_in(request).labels()); };
  KILN_HANDLER("opt_dataset_weights") { return tensor_handle(samples_in(request).weights()); };
  handlers["opt_dataset_get_batch"] = copy_batch;
  KILN_HANDLER("shuffle_dataset") {
    Samples& samples = samples_in(request);
    const Index first = request.given().whole("idata", -1, samples.size());
    samples.shuffle(first < 0 ? samples.size() : first,
                    request.given().whole("seed", 0, Index{1} << 53));
    return R_NilValue;
  };
}

void add_result_handlers(Handlers& handlers) {
  KILN_HANDLER("opt_result_init") { return context_handle(std::make_shared<Scores>(), "result"); };
  KILN_HANDLER("opt_result_free") { return request.release<Scores>("result", "result"); };
  KILN_HANDLER("opt_result_reset") {
    scores_in(request) = {};
    return R_NilValue;
  };
  KILN_HANDLER("opt_result_ndata") { return real_scalar(scores_in(request).samples()); };
  KILN_HANDLER("opt_result_pred") { return integers(scores_in(request).predictions()); };
  KILN_HANDLER("opt_result_loss") {
    return named_pair(scores_in(request).loss(), "loss", "uncertainty");
  };
  KILN_HANDLER("opt_result_accuracy") {
    return named_pair(scores_in(request).accuracy(), "accuracy", "uncertainty");
  };
}

Trainer::Run run_in(const Request& request, const context::Placement& placement) {
  return {placement, request.given().number("rate"),
          request.sexp("result") == R_NilValue ? nullptr : &scores_in(request)};
}

Range places_in(const Request& request) {
  const Index end = request.given().whole("end", 1, samples_in(request).size());
  return {request.given().whole("begin", 0, end - 1), end};
}

// Runs batches for about `seconds`, and gives the place that it reached.
cpp11::sexp run_batches(const Request& request) {
  using Clock = std::chrono::steady_clock;
  const auto deadline =
      Clock::now() + std::chrono::duration<double>(request.given().number("seconds"));
  const context::Placement placement = request.placement();
  Range places = places_in(request);
  do {
    places.begin +=
        trainer_in(request).evaluate_from(samples_in(request), places, run_in(request, placement));
  } while (places.size() > 0 && Clock::now() < deadline);
  return real_scalar(places.begin);
}

void add_trainer_handlers(Handlers& handlers) {
  KILN_HANDLER("new_trainer") {
    return context_handle(std::make_shared<Trainer>(request.given()), "trainer");
  };
  KILN_HANDLER("free_trainer") {
    return request.release<Trainer>("opt_ctx", "trainer", &Trainer::free_tensors);
  };
  KILN_HANDLER("bind_trainer") {
    request.object<context::Context>("ctx_compute", "context");
    trainer_in(request).bind(request.pointer("inputs"), request.pointer("outputs"),
                             request.given().has("graph") ? request.graph().results()
                                                          : std::vector<context::TensorPtr>{});
    return R_NilValue;
  };
  KILN_HANDLER("trainer_tensor") {
    const auto& [inputs, outputs, labels, loss, predictions, correct] =
        trainer_in(request).tensors();
    const std::array all{inputs, outputs, labels, loss, predictions, correct};
    return tensor_handle(all[request.given().whole("which", 1, count(all)) - 1]);
  };
  KILN_HANDLER("summed_gradient") {
    return tensor_handle(trainer_in(request).summed_gradient(request.pointer("node")));
  };
  KILN_HANDLER("reset_trainer") {
    trainer_in(request).reset(request.given().flag("optimizer"));
    return R_NilValue;
  };
  KILN_HANDLER("prepare_trainer") {
    trainer_in(request).prepare(request.given().flag("backward"));
    return R_NilValue;
  };
  KILN_HANDLER("evaluate_trainer") {
    trainer_in(request).evaluate(run_in(request, request.placement()));
    return R_NilValue;
  };
  KILN_HANDLER("batch_size") {
    return real_scalar(samples_in(request).batch_size(request.tensor("inputs")));
  };
  handlers["run_batches"] = run_batches;
}

void add_fit_handlers(Handlers& handlers) {
  KILN_HANDLER("new_fit") {
    request.object<context::Context>("ctx_compute", "context");
    return context_handle(
        std::make_shared<Fit>(request.given(), samples_in(request), request.placement()), "fit");
  };
  KILN_HANDLER("free_fit") { return request.release<Fit>("fit", "fit"); };
  KILN_HANDLER("begin_pass") {
    const context::Arguments given = request.given();
    fit_in(request).begin({given.whole("begin"), given.whole("end")},
                          given.has("rate") ? std::optional(given.number("rate")) : std::nullopt);
    return R_NilValue;
  };
  KILN_HANDLER("advance_pass") {
    cpp11::check_user_interrupt();
    const auto left = static_cast<double>(fit_in(request).advance());
    return named_pair({left, fit_in(request).running_loss()}, "left", "loss");
  };
  KILN_HANDLER("finish_pass") { return named_pair(fit_in(request).finish(), "loss", "accuracy"); };
}

}  // namespace

void add_training_handlers(Handlers& handlers) {
  add_dataset_handlers(handlers);
  add_result_handlers(handlers);
  add_trainer_handlers(handlers);
  add_fit_handlers(handlers);
}

}  // namespace kiln::r
