// Entry points for tables of data and training sessions.
#include "gpu/devices.h"
#include "r/model.h"
#include "train/session.h"

using namespace kiln;
using namespace cpp11::literals;

namespace {

struct Fit : Session {
  using Session::Session;
  // Host memory for the arrays of each weight.
  std::map<std::pair<int, int>, std::shared_ptr<r::Floats>> reserved;
};

Fit& session_in(SEXP handle) { return *static_cast<Fit*>(r::handle_contents(handle, "fit").get()); }

// Mapping the results' memory takes longer than filling it, so it is done while a GPU works.
void reserve_results(Fit& fit) {
  if (!fit.device().limits().separate_memory || !fit.reserved.empty()) return;
  for (int i = 0; i < count(fit.weights()); ++i) {
    for (int array = 0; array < fit.array_count(i); ++array)
      fit.reserved[{i, array}] = r::reserve_floats(fit.weights()[i].shape);
  }
}

void write_array(Session& session, int weight, int array, const r::FloatArray& from) {
  if (weight >= count(session.weights()) || array >= session.array_count(weight) ||
      from.shape != session.weights()[weight].shape) {
    fail(ErrorKind::shape, "The weights do not match the layers of `model`.");
  }
  session.write(weight, array, from.data);
}

SEXP read_shared(SEXP handle, Session::Shared part) {
  return r::guarded([&]() -> SEXP {
    Session& session = session_in(handle);
    const cpp11::sexp values = cpp11::safe[Rf_allocVector](REALSXP, session.size_of_shared(part));
    session.read_shared(part, REAL(values));
    return values;
  });
}

void write_shared(SEXP handle, Session::Shared part, SEXP values) {
  Session& session = session_in(handle);
  if (TYPEOF(values) != REALSXP || Rf_xlength(values) != session.size_of_shared(part))
    fail(ErrorKind::shape, "The ranks have different models.");
  session.write_shared(part, REAL(values));
}

// Layers that have no weights yet draw them from the `seed`, straight onto the device.
void write_weights(Session& session, SEXP model, SEXP seed) {
  const std::vector<r::FloatArray> given = r::weights_from(model);
  const std::vector<SEXP> layers = r::elements(r::field(model, "layers"));
  int used = 0;
  for (int i = 0; i < count(session.weights()); ++i) {
    if (seed != R_NilValue &&
        Rf_length(r::field(layers[session.weights()[i].layer], "weights")) == 0) {
      session.draw(i, static_cast<std::uint64_t>(r::number(seed)));
    } else if (used++ < count(given)) {
      write_array(session, i, 0, given[used - 1]);
    }
  }
  if (used != count(given))
    fail(ErrorKind::shape, "The weights do not match the layers of `model`.");
}

}  // namespace

// NULL if a value is missing or infinite.
[[cpp11::register]] SEXP cpp_table(SEXP source, std::string device) {
  return r::guarded([&]() -> SEXP {
    const auto table = std::make_shared<Table>(r::source_from(source), find_device(device));
    return table->finite() ? r::make_handle(table, "table", source).data() : R_NilValue;
  });
}

[[cpp11::register]] void cpp_release(SEXP handles) {
  for (SEXP handle : r::elements(handles)) {
    if (TYPEOF(handle) == EXTPTRSXP) r::release_handle(handle);
  }
}

[[cpp11::register]] SEXP cpp_session(SEXP model, SEXP goals, bool training, std::string device,
                                     SEXP seed, int rank) {
  return r::guarded([&]() -> SEXP {
    const Settings settings = r::settings_from(r::field(r::field(model, "compilation"), "update"));
    TrainingPlan plan{r::network_from(model),   {},
                      Optimizer(settings),      settings.size("accumulation_steps"),
                      r::precision_from(model), rank};
    for (SEXP goal : r::elements(goals)) plan.goals.push_back(r::goal_from(goal));
    Shape counts = r::shape(r::field(model, "progress"));
    counts.resize(4);
    const auto session = std::make_shared<Fit>(
        std::move(plan), find_device(device), training,
        Progress{static_cast<std::uint64_t>(counts[0]), counts[1], counts[2], counts[3]});
    write_weights(*session, model, seed);
    const std::vector<SEXP> state = r::elements(r::field(model, "optimizer_state"));
    for (int i = 0; training && i < count(state); ++i) {
      int array = 0;
      for (SEXP slot : r::elements(state[i]))
        write_array(*session, i, ++array, r::as_float_array(slot));
    }
    return r::make_handle(session, "fit");
  });
}

// For each weight, a list of its value and, if asked for, its optimiser state.
[[cpp11::register]] cpp11::list cpp_session_arrays(SEXP handle, bool with_state) {
  return r::guarded([&]() -> cpp11::list {
    Fit& session = session_in(handle);
    cpp11::writable::list weights(count(session.weights()));
    for (int i = 0; i < count(session.weights()); ++i) {
      const int size = with_state ? session.array_count(i) : 1;
      cpp11::writable::list arrays(size);
      for (int array = 0; array < size; ++array) {
        const r::FloatArray floats =
            r::new_float_array(session.weights()[i].shape, std::move(session.reserved[{i, array}]));
        session.read(i, array, floats.data);
        arrays[array] = floats.array;
      }
      weights[i] = arrays;
    }
    return weights;
  });
}

[[cpp11::register]] std::vector<double> cpp_session_progress(SEXP handle) {
  return r::guarded([&] {
    const Progress& progress = session_in(handle).progress();
    const Shape counts{static_cast<Index>(progress.seed), progress.passes, progress.batches,
                       progress.updates};
    return std::vector<double>(counts.begin(), counts.end());
  });
}

// `rows` is the first and the last row, from 1. Without a learning rate, the pass only evaluates.
[[cpp11::register]] void cpp_session_begin(SEXP handle, SEXP tables, SEXP indexed, SEXP rows,
                                           double batch_size, SEXP learning_rate, bool shuffle) {
  r::guarded([&] {
    Dataset data;
    for (SEXP table : r::elements(tables)) {
      data.push_back(std::static_pointer_cast<const Table>(r::handle_contents(table, "table")));
    }
    const Shape range = r::shape(rows);
    const bool train = learning_rate != R_NilValue;
    session_in(handle).begin(std::move(data), {{range.at(0) - 1, range.at(1)},
                                               static_cast<Index>(batch_size),
                                               train,
                                               shuffle,
                                               train ? r::number(learning_rate) : 0,
                                               r::shape(indexed)});
  });
}

// Returns the rows left and the running loss, soon enough to answer an interrupt.
[[cpp11::register]] std::vector<double> cpp_session_advance(SEXP handle) {
  return r::guarded([&] {
    cpp11::check_user_interrupt();
    Fit& session = session_in(handle);
    const auto left = static_cast<double>(session.advance(0.1));
    if (session.is_training()) reserve_results(session);
    return std::vector<double>{left, session.running_loss()};
  });
}

[[cpp11::register]] void cpp_session_step(SEXP handle, double rows) {
  r::guarded([&] { session_in(handle).step(static_cast<Index>(rows)); });
}

[[cpp11::register]] SEXP cpp_session_gradients(SEXP handle) {
  return read_shared(handle, Session::Shared::gradients);
}

[[cpp11::register]] void cpp_session_update(SEXP handle, SEXP gradients, double rows,
                                            double learning_rate) {
  r::guarded([&] {
    write_shared(handle, Session::Shared::gradients, gradients);
    session_in(handle).update(static_cast<Index>(rows), learning_rate);
  });
}

[[cpp11::register]] SEXP cpp_session_statistics(SEXP handle) {
  return read_shared(handle, Session::Shared::statistics);
}

[[cpp11::register]] void cpp_session_set_statistics(SEXP handle, SEXP statistics) {
  r::guarded([&] { write_shared(handle, Session::Shared::statistics, statistics); });
}

[[cpp11::register]] std::vector<double> cpp_session_tally(SEXP handle) {
  return r::guarded([&] { return session_in(handle).take_tally(); });
}

// `tallies` are from the sessions that share the fit.
[[cpp11::register]] std::vector<double> cpp_session_scores(SEXP handle, SEXP tallies) {
  return r::guarded([&] {
    for (SEXP tally : r::elements(tallies)) session_in(handle).add_tally(r::numbers(tally));
    session_in(handle).flush();
    return session_in(handle).take_scores();
  });
}

// After cpp_session_begin(). A layer's number is 0 for kernels that belong to none.
[[cpp11::register]] cpp11::list cpp_session_profile(SEXP handle) {
  return r::guarded([&]() -> cpp11::list {
    cpp11::writable::list rows;
    for (const KernelTime& time : session_in(handle).profile()) {
      rows.push_back(
          cpp11::writable::list({"layer"_nm = time.label + 1, "kernel"_nm = name_of(time.op),
                                 "fused"_nm = time.fused, "shape"_nm = describe(time.shape),
                                 "flops"_nm = time.flops, "seconds"_nm = time.seconds}));
    }
    return rows;
  });
}
