// C's ops. Most are made from the list in ggml-ops.h, and pass their arguments on by name.
#include "capi/objects.h"
#include "context/custom.h"

using namespace kiln;
using namespace kiln::capi;

namespace {

struct NamedArguments {
  // What is left of a list such as "(ctx, a, eps)".
  std::string_view names;
  std::vector<context::Source> sources{};
  Settings settings{};

  std::string next_name() {
    names.remove_prefix(names.find_first_not_of("(, "));
    const std::string_view name = names.substr(0, names.find_first_of(",)"));
    names.remove_prefix(name.size());
    return std::string(name);
  }

  // An op says which of its tensors it can't do without.
  void add(const ggml_tensor* tensor) {
    const std::string name = next_name();
    if (tensor != nullptr) sources.push_back({name, face_of(tensor, name).tensor});
  }
  void add(const int* sections) {
    present(sections, "sections");
    settings.set(next_name(), std::vector<double>(sections, sections + 4));
  }
  void add(double number) { settings.set(next_name(), {number}); }
};

template <class... Rest>
ggml_tensor* recorded(std::string_view function, const char* names, ggml_context* ctx,
                      Rest... rest) {
  return in_turn([&] {
    NamedArguments given{names};
    given.next_name();
    (given.add(rest), ...);
    std::string op(function.substr(function.find('_') + 1));
    if (given.settings.flag("inplace")) op += "_inplace";
    if (op == "concat") context::Arguments{given.sources, given.settings}.whole("dim", 0, 3);
    return context_of(ctx).record(op, std::move(given.sources), std::move(given.settings));
  });
}

// `a` is null unless it is to be overwritten.
ggml_tensor* custom_node(ggml_context* ctx, Settings settings, const ggml_tensor* a,
                         ggml_tensor** args, int n_args, int n_tasks) {
  std::vector<context::Source> sources;
  if (a != nullptr) sources.push_back({"a", face_of(a, "a").tensor});
  if (n_args < 0 || n_args >= GGML_MAX_SRC)
    fail(ErrorKind::argument, "`n_args` must be from 0 to ", GGML_MAX_SRC - 1, ".");
  for (int i = 0; i < n_args; ++i) {
    const std::string name = text("args[", i, "]");
    sources.push_back({name, face_of(present(args, "args")[i], name).tensor});
  }
  settings.set("n_tasks", {static_cast<double>(n_tasks)});
  return context_of(ctx).record(a == nullptr ? "custom" : "custom_inplace", std::move(sources),
                                std::move(settings));
}

Settings with_result(Settings settings, ggml_type type, std::span<const int64_t> ne) {
  return settings.set("type", {static_cast<double>(type)}).set("ne", {ne.begin(), ne.end()});
}

}  // namespace

#define KILN_UNWRAPPED(...) __VA_ARGS__
#define KILN_OP(name, parameters, arguments) \
  ggml_tensor* name parameters { return recorded(#name, #arguments, KILN_UNWRAPPED arguments); }
#include "../inst/include/ggml-ops.h"

ggml_tensor* ggml_reshape(ggml_context* ctx, ggml_tensor* a, ggml_tensor* b) {
  return in_turn([&] {
    const int64_t* ne = face_of(b, "b").ne;
    return ggml_reshape_4d(ctx, a, ne[0], ne[1], ne[2], ne[3]);
  });
}

ggml_tensor* ggml_cont_4d(ggml_context* ctx, ggml_tensor* a, int64_t ne0, int64_t ne1, int64_t ne2,
                          int64_t ne3) {
  return ggml_reshape_4d(ctx, ggml_cont(ctx, a), ne0, ne1, ne2, ne3);
}

ggml_tensor* ggml_cont_3d(ggml_context* ctx, ggml_tensor* a, int64_t ne0, int64_t ne1,
                          int64_t ne2) {
  return ggml_cont_4d(ctx, a, ne0, ne1, ne2, 1);
}

ggml_tensor* ggml_cont_2d(ggml_context* ctx, ggml_tensor* a, int64_t ne0, int64_t ne1) {
  return ggml_cont_4d(ctx, a, ne0, ne1, 1, 1);
}

ggml_tensor* ggml_cast(ggml_context* ctx, ggml_tensor* a, ggml_type type) {
  if (a != nullptr && ggml_is_quantized(type))
    return in_turn(
        [&] { return ggml_cpy(ctx, a, ggml_new_tensor(ctx, type, 4, face_of(a, "a").ne)); });
  return recorded("ggml_cast", "(ctx, a, type)", ctx, a, type);
}

ggml_tensor* ggml_custom_4d(ggml_context* ctx, ggml_type type, int64_t ne0, int64_t ne1,
                            int64_t ne2, int64_t ne3, ggml_tensor** args, int n_args,
                            ggml_custom_op_t fun, int n_tasks, void* userdata) {
  return in_turn([&] {
    const Settings kernel = context::unnamed_custom_op(present(fun, "fun"), userdata);
    return custom_node(ctx, with_result(kernel, type, std::array{ne0, ne1, ne2, ne3}), nullptr,
                       args, n_args, n_tasks);
  });
}

ggml_tensor* ggml_custom_inplace(ggml_context* ctx, ggml_tensor* a, ggml_tensor** args, int n_args,
                                 ggml_custom_op_t fun, int n_tasks, void* userdata) {
  return in_turn([&] {
    return custom_node(ctx, context::unnamed_custom_op(present(fun, "fun"), userdata),
                       present(a, "a"), args, n_args, n_tasks);
  });
}

ggml_tensor* kiln_custom(ggml_context* ctx, const char* name, ggml_type type, int n_dims,
                         const int64_t* ne, ggml_tensor** args, int n_args, int n_tasks) {
  return in_turn([&] {
    if (n_dims < 1 || n_dims > GGML_MAX_DIMS)
      fail(ErrorKind::argument, "`n_dims` must be from 1 to ", GGML_MAX_DIMS, ".");
    const Settings kernel = Settings().set_word("name", present(name, "name"));
    return custom_node(ctx, with_result(kernel, type, {present(ne, "ne"), ne + n_dims}), nullptr,
                       args, n_args, n_tasks);
  });
}

bool kiln_register_custom_op_with_gradient(const char* name, ggml_custom_op_t kernel,
                                           kiln_custom_gradient_t gradient, void* userdata) {
  return in_turn([&] {
    context::register_custom_op(present(name, "name"), kernel, gradient, userdata);
    return true;
  });
}

bool kiln_register_custom_op(const char* name, ggml_custom_op_t kernel, void* userdata) {
  return kiln_register_custom_op_with_gradient(name, kernel, nullptr, userdata);
}
