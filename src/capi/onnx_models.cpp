// C's calls on ONNX models.
#include <cstring>
#include <random>

#include "capi/calls.h"
#include "core/memory.h"
#include "gpu/devices.h"
#include "onnx/files.h"
#include "onnx/session.h"

using namespace kiln;
using namespace kiln::capi;

struct kiln_onnx : Handle<kiln_onnx> {
  // By path. The model's weights lie in them.
  std::map<std::string, HostMemory> files;
  std::unique_ptr<onnx::Session> session;
  onnx::Arrays results;
  // For each result, the pointers to its strings.
  std::vector<std::vector<const char*>> words;

  onnx::Bytes contents_of(const std::string& path) {
    if (!files.contains(path)) {
      onnx::read_file(path, [&](Index size) {
        return reinterpret_cast<char*>((files[path] = HostMemory(size)).data());
      });
    }
    const HostMemory& file = files.at(path);
    return {reinterpret_cast<const char*>(file.data()), static_cast<size_t>(file.size())};
  }
};

namespace {

const onnx::Model& model_of(const kiln_onnx* model) {
  return kiln_onnx::live(model, "model").session->model();
}

template <class Item>
const Item& item_numbered(const std::vector<Item>& items, int i) {
  if (i < 0 || i >= count(items))
    fail(ErrorKind::argument, "`i` must be from 0 to ", count(items) - 1, ", not ", i, ".");
  return items[i];
}

[[noreturn]] void fail_needs_r() {
  fail(ErrorKind::argument, "Operators that change case or match patterns run only in R.");
}

onnx::Services services_without_r() {
  return {[](const onnx::Strings&, bool) -> onnx::Strings { fail_needs_r(); },
          [](const onnx::Strings&, const std::string&) -> onnx::Integers { fail_needs_r(); },
          [] { return std::uint64_t{std::random_device()()}; }};
}

const onnx::Input& tensor_port(const onnx::Input& port) {
  if (port.kind != onnx::Array::Kind::tensor)
    fail(ErrorKind::type, "Input `", port.name, "` is not a tensor.");
  return port;
}

// `symbols` has the extents that earlier inputs gave to named axes.
Shape checked_shape(const kiln_array& given, const onnx::Input& port,
                    std::map<std::string, Index>& symbols) {
  if (given.rank < 0 || given.rank > max_rank || (given.rank > 0 && given.shape == nullptr))
    fail(ErrorKind::shape, "Input `", port.name, "` needs a shape of at most ", max_rank, " axes.");
  Shape shape(given.shape, given.shape + given.rank);
  bool fits = !port.ranked || shape.size() == port.shape.size();
  for (int axis = 0; fits && port.ranked && axis < given.rank; ++axis) {
    const bool named = port.shape[axis] < 0 && !port.symbols[axis].empty();
    const Index wanted =
        named ? symbols.emplace(port.symbols[axis], shape[axis]).first->second : port.shape[axis];
    fits = wanted < 0 || wanted == shape[axis];
  }
  if (!fits) {
    fail(ErrorKind::shape, "Input `", port.name, "` is ", describe(shape),
         ", which does not fit the declared ", describe(port.shape), ".");
  }
  return shape;
}

onnx::Array array_from(const kiln_array& given, const onnx::Input& port, const Shape& shape) {
  if (given.type != static_cast<int>(port.type))
    fail(ErrorKind::type, "Input `", port.name, "` must be ", name_of(port.type), ".");
  const Index size = onnx::checked_count(shape);
  if (size > 0) present(given.data, "data");
  if (port.type != onnx::Type::string) {
    return onnx::Array::filled(port.type, shape, [&](std::byte* to) {
      if (size > 0) std::memcpy(to, given.data, size * onnx::bytes_of(port.type));
    });
  }
  onnx::Strings words;
  for (Index i = 0; i < size; ++i)
    words.emplace_back(present(static_cast<const char* const*>(given.data)[i], "data"));
  return {shape, std::move(words)};
}

}  // namespace

kiln_onnx* kiln_onnx_load(const char* path, const char* device) {
  return in_turn([&] {
    Device& chosen = find_device(device == nullptr ? "cpu" : device);
    auto model = std::make_unique<kiln_onnx>();
    const auto external = [&](const std::string& location) {
      return model->contents_of(onnx::external_path(path, onnx::plain_location(location)));
    };
    model->session = std::make_unique<onnx::Session>(
        onnx::read_model(model->contents_of(present(path, "path")), external),
        onnx::Residence{[&chosen](const onnx::Residence::Work&) -> Device& { return chosen; }},
        services_without_r());
    model->session->prepare(model->session->model().inputs);
    return model.release();
  });
}

void kiln_onnx_free(kiln_onnx* model) { kiln_onnx::release(model, "model"); }

int kiln_onnx_n_inputs(const kiln_onnx* model) {
  return in_turn([&] { return count(model_of(model).inputs); });
}

int kiln_onnx_n_outputs(const kiln_onnx* model) {
  return in_turn([&] { return count(model_of(model).output_names); });
}

const char* kiln_onnx_input_name(const kiln_onnx* model, int i) {
  return in_turn([&] { return item_numbered(model_of(model).inputs, i).name.c_str(); });
}

const char* kiln_onnx_output_name(const kiln_onnx* model, int i) {
  return in_turn([&] { return item_numbered(model_of(model).output_names, i).c_str(); });
}

bool kiln_onnx_input(const kiln_onnx* model, int i, kiln_array* declared) {
  return in_turn([&] {
    const onnx::Input& port = tensor_port(item_numbered(model_of(model).inputs, i));
    *present(declared, "declared") = {static_cast<int>(port.type),
                                      port.ranked ? count(port.shape) : -1, port.shape.data(),
                                      nullptr};
    return true;
  });
}

bool kiln_onnx_run(kiln_onnx* model, const kiln_array* inputs, int n_inputs) {
  return in_turn([&] {
    const std::vector<onnx::Input>& ports = model_of(model).inputs;
    if (n_inputs != count(ports))
      fail(ErrorKind::argument, "The model takes ", count(ports), " inputs, not ", n_inputs, ".");
    std::map<std::string, Index> symbols;
    onnx::Arrays arrays;
    for (int i = 0; i < n_inputs; ++i) {
      const kiln_array& given = present(inputs, "inputs")[i];
      arrays.push_back(
          array_from(given, ports[i], checked_shape(given, tensor_port(ports[i]), symbols)));
    }
    model->results.clear();
    model->results = model->session->run(arrays);
    model->words.assign(model->results.size(), {});
    return true;
  });
}

bool kiln_onnx_output(kiln_onnx* model, int i, kiln_array* result) {
  return in_turn([&] {
    const std::string& name = item_numbered(model_of(model).output_names, i);
    if (model->results.empty()) fail(ErrorKind::argument, "The model has not been run.");
    onnx::Array& array = model->results[i];
    if (array.kind() != onnx::Array::Kind::tensor)
      fail(ErrorKind::type, "Output `", name, "` is not a tensor.");
    const void* data = nullptr;
    if (array.type() == onnx::Type::string) {
      std::vector<const char*>& words = model->words[i];
      for (Index j = count(words); j < array.size(); ++j)
        words.push_back(array.strings()[j].c_str());
      data = words.data();
    } else {
      // A weight lies in the file, at any address.
      const int width = onnx::bytes_of(array.type());
      if (reinterpret_cast<std::uintptr_t>(array.data()) % width != 0) {
        array = onnx::Array::filled(array.type(), array.shape(), [&](std::byte* to) {
          std::memcpy(to, array.data(), array.size() * width);
        });
      }
      data = array.data();
    }
    *present(result, "result") = {static_cast<int>(array.type()), array.rank(),
                                  array.shape().data(), data};
    return true;
  });
}
