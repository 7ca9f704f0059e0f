// Entry points for loading and running ONNX models.
#include <cstring>

#include "compile/profile.h"
#include "core/interrupt.h"
#include "core/thread_pool.h"
#include "gpu/devices.h"
#include "onnx/files.h"
#include "onnx/layer.h"
#include "onnx/session.h"
#include "r/float_array.h"
#include "r/onnx_values.h"

using namespace kiln;
using namespace cpp11::literals;

namespace {

constexpr const char* tag = "ONNX model";
// "auto" weighs a GPU's start against this many runs.
constexpr double expected_runs = 100;

struct Loaded {
  // The raw vectors that the model's weights lie in.
  cpp11::sexp source;
  std::unique_ptr<onnx::Session> session;
  std::vector<onnx::Input> ports;
  cpp11::sexp output_names;
  int threads = 0;
};

Loaded& loaded_from(SEXP handle) {
  return *static_cast<Loaded*>(r::handle_contents(handle, tag).get());
}

onnx::Bytes bytes_in(SEXP raw) {
  if (TYPEOF(raw) != RAWSXP) fail(ErrorKind::file, "The model's bytes are missing.");
  return {reinterpret_cast<const char*>(RAW(raw)), static_cast<std::size_t>(Rf_xlength(raw))};
}

onnx::ExternalData data_in(SEXP source) {
  return [source](const std::string& location) {
    return bytes_in(r::field(r::field(source, "data"), onnx::plain_location(location)));
  };
}

cpp11::sexp file_contents(const std::string& path) {
  cpp11::sexp raw;
  onnx::read_file(path, [&](Index size) {
    raw = cpp11::safe[Rf_allocVector](RAWSXP, size);
    return reinterpret_cast<char*>(RAW(raw));
  });
  return raw;
}

class ScopedThreads {
 public:
  explicit ScopedThreads(int threads) {
    if (threads > 0) set_thread_count(threads);
  }
  ~ScopedThreads() { set_thread_count(saved_); }
  ScopedThreads(const ScopedThreads&) = delete;
  ScopedThreads& operator=(const ScopedThreads&) = delete;

 private:
  int saved_ = thread_count();
};

onnx::Services services() {
  const auto kiln = [](const char* name) { return cpp11::package("kiln")[name]; };
  return {
      [=](const onnx::Strings& words, bool upper) {
        return r::strings_from(
            cpp11::package("base")[upper ? "toupper" : "tolower"](r::strings_to_r(words)));
      },
      [=](const onnx::Strings& words, const std::string& pattern) {
        return r::shape(kiln("matches_whole")(r::strings_to_r(words), r::strings_to_r({pattern})));
      },
      [=] { return static_cast<std::uint64_t>(r::number(kiln("draw_seed")())); }};
}

void fix_shapes(std::vector<onnx::Input>& ports, SEXP shapes) {
  const onnx::Strings names = r::strings_from(Rf_getAttrib(shapes, R_NamesSymbol));
  for (int i = 0; i < count(names); ++i) {
    const auto port = std::ranges::find(ports, names[i], &onnx::Input::name);
    if (port == ports.end())
      fail(ErrorKind::argument, "`input_shapes` names `", names[i], "`, which is no input.");
    const Shape shape = r::shape(r::elements(shapes)[i]);
    const auto agrees = [](Index declared, Index given) {
      return declared < 0 || declared == given;
    };
    if (port->ranked && !std::ranges::equal(port->shape, shape, agrees)) {
      fail(ErrorKind::shape, "`input_shapes` gives `", names[i], "` as ", describe(shape),
           ", but the model takes ", r::describe(*port), ".");
    }
    port->ranked = true;
    port->shape = shape;
    port->symbols.resize(shape.size());
  }
}

cpp11::sexp named(cpp11::sexp values, const onnx::Strings& names) {
  values.attr("names") = r::strings_to_r(names);
  return values;
}

cpp11::sexp description_of(const Loaded& loaded) {
  const onnx::Model& model = loaded.session->model();
  cpp11::writable::list inputs(count(loaded.ports));
  onnx::Strings names;
  for (const onnx::Input& port : loaded.ports) {
    constexpr const char* kinds[] = {"nothing", "tensor", "sequence", "map"};
    inputs[count(names)] = cpp11::writable::list(
        {"shape"_nm = port.ranked ? r::integers(port.shape) : cpp11::sexp(R_NilValue),
         "label"_nm = r::strings_to_r({r::describe(port)}), "type"_nm = name_of(port.type),
         "kind"_nm = kinds[static_cast<int>(port.kind)]});
    names.push_back(port.name);
  }
  const auto integer = [](Index value) {
    return r::integers({std::clamp<Index>(value, 0, INT_MAX)});
  };
  return cpp11::writable::list(
      {"ir_version"_nm = integer(model.ir_version), "opset"_nm = integer(model.opset),
       "producer"_nm = r::strings_to_r({model.producer}),
       "graph_name"_nm = r::strings_to_r({model.graph_name}),
       "n_nodes"_nm = integer(model.node_count), "n_weights"_nm = integer(model.initializer_count),
       "ops"_nm = r::strings_to_r(model.operator_names), "inputs"_nm = named(SEXP(inputs), names),
       "outputs"_nm = loaded.output_names});
}

cpp11::sexp open_session(onnx::Model model, SEXP source, SEXP settings) {
  const auto loaded = std::make_shared<Loaded>();
  loaded->source = source;
  loaded->ports = model.inputs;
  loaded->output_names = r::strings_to_r(model.output_names);
  loaded->threads = static_cast<int>(r::number(r::field(settings, "n_threads")));
  fix_shapes(loaded->ports, r::field(settings, "input_shapes"));
  const auto choose =
      [name = r::word(r::field(settings, "device"))](const onnx::Residence::Work& work) -> Device& {
    if (name != "auto") return find_device(name);
    return quickest_device({work.flops * expected_runs, expected_runs,
                            work.weight_bytes + work.traffic * expected_runs, work.doubles});
  };
  loaded->session = std::make_unique<onnx::Session>(
      std::move(model),
      onnx::Residence{choose, precision_named(r::word(r::field(settings, "dtype")))}, services());
  const ScopedThreads threads(loaded->threads);
  loaded->session->prepare(loaded->ports);
  return cpp11::writable::list({"handle"_nm = r::make_handle(loaded, tag), "source"_nm = source,
                                "description"_nm = description_of(*loaded)});
}

}  // namespace

[[cpp11::register]] SEXP cpp_onnx_load(std::string path, SEXP settings) {
  return r::guarded([&]() -> SEXP {
    const ScopedInterrupts interrupts(cpp11::check_user_interrupt);
    const cpp11::sexp bytes = file_contents(path);
    // By the path that links resolve to, so that a file is read once.
    std::map<std::string, cpp11::sexp> files;
    std::map<std::string, SEXP> locations;
    onnx::Model model = onnx::read_model(bytes_in(bytes), [&](const std::string& given) {
      const std::string location = onnx::plain_location(given);
      if (!locations.contains(location)) {
        const std::string file = onnx::external_path(path, location);
        if (!files.contains(file)) files.emplace(file, file_contents(file));
        locations[location] = files.at(file);
      }
      return bytes_in(locations[location]);
    });
    cpp11::writable::list data(count(locations));
    onnx::Strings names;
    for (const auto& [location, contents] : locations) {
      data[count(names)] = contents;
      names.push_back(location);
    }
    const cpp11::writable::list source(
        {"version"_nm = 1, "bytes"_nm = bytes, "data"_nm = named(SEXP(data), names)});
    return open_session(std::move(model), source, settings);
  });
}

// For a model that was saved, or sent from another process.
[[cpp11::register]] SEXP cpp_onnx_reopen(SEXP source, SEXP settings) {
  return r::guarded([&]() -> SEXP {
    if (r::number(r::field(source, "version")) != 1)
      fail(ErrorKind::file, "The model was saved by a later version of kiln.");
    const ScopedInterrupts interrupts(cpp11::check_user_interrupt);
    return open_session(onnx::read_model(bytes_in(r::field(source, "bytes")), data_in(source)),
                        source, settings);
  });
}

[[cpp11::register]] bool cpp_onnx_is_open(SEXP handle) {
  return TYPEOF(handle) == EXTPTRSXP && R_ExternalPtrAddr(handle) != nullptr;
}

[[cpp11::register]] SEXP cpp_onnx_run(SEXP handle, SEXP inputs, bool shaped) {
  return r::guarded([&]() -> SEXP {
    Loaded& loaded = loaded_from(handle);
    const ScopedInterrupts interrupts(cpp11::check_user_interrupt);
    const ScopedThreads threads(loaded.threads);
    r::OnnxStyle style{shaped};
    const onnx::Arrays outputs =
        loaded.session->run(r::onnx_inputs_from(inputs, loaded.ports, style));
    const cpp11::sexp results = cpp11::safe[Rf_allocVector](VECSXP, count(outputs));
    for (int i = 0; i < count(outputs); ++i)
      SET_VECTOR_ELT(results, i, r::onnx_value_to_r(outputs[i], style));
    cpp11::safe[Rf_setAttrib](results, R_NamesSymbol, loaded.output_names);
    if (style.rounded) cpp11::package("kiln")["warn_rounded_integers"]();
    return results;
  });
}

[[cpp11::register]] SEXP cpp_onnx_report(SEXP handle) {
  return r::guarded([&]() -> SEXP {
    const onnx::Report report = loaded_from(handle).session->report();
    const auto table = [](const auto& counts, const auto& name_of) {
      Shape numbers;
      onnx::Strings names;
      for (const auto& [key, number] : counts) {
        names.push_back(name_of(key));
        numbers.push_back(number);
      }
      return named(r::integers(numbers), names);
    };
    return cpp11::writable::list(
        {"devices"_nm =
             table(report.on_device, [](const Device* device) { return public_name(*device); }),
         "host"_nm = table(report.host_operators, [](const std::string& name) { return name; }),
         "programs"_nm = r::integers({report.programs})});
  });
}

[[cpp11::register]] SEXP cpp_onnx_operators() {
  onnx::Strings domains;
  onnx::Strings topics;
  onnx::Strings names;
  for (const onnx::OperatorGroup& group : onnx::operator_groups()) {
    for (const onnx::Operator& op : group.operators()) {
      domains.emplace_back(*group.domain == 0 ? "ai.onnx" : group.domain);
      topics.emplace_back(group.topic);
      names.emplace_back(op.name);
    }
  }
  return cpp11::writable::list({"operator"_nm = r::strings_to_r(names),
                                "domain"_nm = r::strings_to_r(domains),
                                "topic"_nm = r::strings_to_r(topics)});
}

// The skeleton is in an integer vector, which a kiln file can hold.
[[cpp11::register]] SEXP cpp_onnx_layer(SEXP source, std::string output) {
  return r::guarded([&]() -> SEXP {
    const onnx::LayerParts parts =
        onnx::split_for_layer(bytes_in(r::field(source, "bytes")), data_in(source), output);
    const Index length = std::ssize(parts.skeleton);
    const cpp11::sexp words = cpp11::safe[Rf_allocVector](INTSXP, length / 4 + 1);
    INTEGER(words)[length / 4] = 0;
    std::memcpy(INTEGER(words), parts.skeleton.data(), length);
    cpp11::writable::list weights(count(parts.weights));
    for (int i = 0; i < count(parts.weights); ++i) {
      const r::FloatArray array = r::new_float_array(parts.weights[i].shape());
      parts.weights[i].store(DType::f32, reinterpret_cast<std::byte*>(array.data));
      weights[i] = array.array;
    }
    return cpp11::writable::list({"onnx"_nm = words, "length"_nm = static_cast<double>(length),
                                  "inputs"_nm = r::strings_to_r(parts.inputs),
                                  "starts"_nm = named(SEXP(weights), parts.weight_names)});
  });
}

// TEMPORARY
[[cpp11::register]] void cpp_onnx_profile(SEXP handle) {
  for (const auto& plan : loaded_from(handle).session->plans()) {
    int i = 0;
    const Execution ex(plan->program(), plan->arguments());
    std::vector<std::unique_ptr<Sequence>> seqs;
    std::vector<KernelTime> ks;
    for (const auto& s : plan->program()->steps) {
      seqs.push_back(plan->device().record({ex.launch_for(s)}, false));
      const Node& n = plan->program()->graph.nodes()[s.node];
      std::string f;
      if (n.body)
        for (auto& q : n.body->instructions) f += text(name_of(q.fn), " ");
      ks.push_back({0, n.op, f, plan->program()->graph.type(n.outputs[0]).shape, 0, 1e9});
    }
    for (int r = 0; r < 20; ++r)
      for (int j = 0; j < count(ks); ++j) {
        auto t = std::chrono::steady_clock::now();
        plan->device().submit(*seqs[j]);
        ks[j].seconds =
            std::min(ks[j].seconds,
                     std::chrono::duration<double>(std::chrono::steady_clock::now() - t).count());
      }
    for (const KernelTime& k : ks) {
      const Graph& g = plan->program()->graph;
      const Node& n = g.nodes()[plan->program()->steps[i++].node];
      double fl = k.flops;
      std::string d = n.inputs.empty() ? "" : describe(g.type(n.inputs[0]).shape);
      if (n.op >= Op::packed_conv) {
        d += text(" k", n.ints[0], n.ints[1], "s", n.ints[2]);
        if (n.op <= Op::winograd_conv) d += text(" f", n.ints[10], n.ints[11]);
        fl = 2.0 * element_count(k.shape) * n.ints[0] * n.ints[1] *
             (n.op <= Op::winograd_conv ? g.type(n.inputs[0]).shape[3] : 1);
      }
      Rprintf("%s|%s|%s|%s|%g|%g\n", name_of(k.op), k.fused.c_str(), d.c_str(),
              describe(k.shape).c_str(), fl, k.seconds);
    }
  }
}
