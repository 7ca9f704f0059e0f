#include "context/custom.h"

#include <cmath>
#include <cstring>

#include "context/halves.h"
#include "context/operation.h"
#include "core/thread_pool.h"

namespace kiln::context {
namespace {

struct CustomOp {
  ggml_custom_op_t kernel = nullptr;
  kiln_custom_gradient_t gradient = nullptr;
  void* userdata = nullptr;
  // For a built-in kernel: refuses what it can't take, given the result's type.
  void (*check)(const Call&, const TensorType&) = nullptr;
};

Range rows_of_task(const ggml_tensor* x, int task, int tasks) {
  return share(x->ne[1] * x->ne[2] * x->ne[3], task, tasks);
}

float* floats_of(const ggml_tensor* x) { return static_cast<float*>(x->data); }

void row_median(ggml_tensor* dst, int task, int tasks, void* /*userdata*/) {
  const Index width = dst->src[0]->ne[0];
  const Range rows = rows_of_task(dst, task, tasks);
  std::vector<float> row(width);
  for (Index i = rows.begin; i < rows.end; ++i) {
    std::copy_n(floats_of(dst->src[0]) + i * width, width, row.begin());
    floats_of(dst)[i] = NAN;
    if (std::ranges::any_of(row, [](float x) { return std::isnan(x); })) continue;
    const auto upper = row.begin() + width / 2;
    std::nth_element(row.begin(), upper, row.end());
    floats_of(dst)[i] =
        width % 2 == 1 ? *upper : *upper / 2 + *std::max_element(row.begin(), upper) / 2;
  }
}

void row_permute(ggml_tensor* dst, int task, int tasks, void* /*userdata*/) {
  const Index width = dst->ne[0];
  const auto* order = static_cast<const std::int32_t*>(dst->src[1]->data);
  const Range rows = rows_of_task(dst, task, tasks);
  for (Index i = rows.begin; i < rows.end; ++i) {
    for (Index j = 0; j < width; ++j) {
      // The run reports an index out of range once it has ended.
      floats_of(dst)[i * width + j] =
          floats_of(dst->src[0])[i * width + std::clamp<Index>(order[j], 0, width - 1)];
    }
  }
}

void clip(ggml_tensor* dst, int task, int tasks, void* /*userdata*/) {
  const float* bounds = floats_of(dst->src[1]);
  const Range rows = rows_of_task(dst, task, tasks);
  for (Index i = rows.begin * dst->ne[0]; i < rows.end * dst->ne[0]; ++i) {
    floats_of(dst)[i] = std::min(std::max(floats_of(dst->src[0])[i], bounds[0]), bounds[1]);
  }
}

bool is_f32(const Call& call, int source) {
  return call.sources[source].tensor->dtype() == DType::f32;
}

void check_median(const Call& call, const TensorType& result) {
  call.require(
      count(call.sources) == 1 && is_f32(call, 0) && result == sum(call.values[0], {3}).type(),
      "\"row_median\" takes one f32 tensor, and gives one f32 for each row");
}

void check_permute(const Call& call, const TensorType& result) {
  call.require(count(call.sources) == 2 && is_f32(call, 0) && result == call.values[0].type() &&
                   call.sources[1].tensor->elements() == result.shape[3],
               "\"row_permute\" takes an f32 tensor and an index for each element of a row, and "
               "keeps the shape");
  call.indices(call.sources[1].name, result.shape[3]);
}

void check_clip(const Call& call, const TensorType& result) {
  call.require(count(call.sources) == 2 && is_f32(call, 0) && is_f32(call, 1) &&
                   result == call.values[0].type() && call.sources[1].tensor->elements() == 2,
               "\"clip_inplace\" takes an f32 tensor and two f32 bounds, and keeps the shape");
}

std::map<std::string, CustomOp>& registry() {
  static std::map<std::string, CustomOp> ops{
      {"row_median", {row_median, nullptr, nullptr, check_median}},
      {"row_permute", {row_permute, nullptr, nullptr, check_permute}},
      {"clip_inplace", {clip, nullptr, nullptr, check_clip}}};
  return ops;
}

const CustomOp& registered(const std::string& name) {
  if (const auto found = registry().find(name); found != registry().end()) return found->second;
  std::string known;
  for (const std::string& other : custom_op_names())
    known += text(known.empty() ? "\"" : ", \"", other, "\"");
  fail(ErrorKind::argument, "No custom op is called \"", name, "\". There are ", known, ".");
}

ggml_tensor described(const TensorType& type, void* data) {
  ggml_tensor tensor{};
  tensor.type = static_cast<ggml_type>(type_record(type.dtype).code);
  tensor.data = data;
  const Shape ne = reversed(type.shape);
  std::ranges::copy(ne, tensor.ne);
  std::ranges::copy(dense_nb(ne, type.dtype), tensor.nb);
  return tensor;
}

struct CustomNode {
  // A registered name, or else the op itself.
  std::string name;
  std::optional<CustomOp> own;
  int tasks;
  bool in_place;
  // The input whose gradient it gives, or -1 for the op itself.
  int input = -1;

  // Programs outlive registrations, so the kernel is looked up on each run.
  void run(const std::vector<TensorType>& types, void* const* data) const {
    const CustomOp& op = own ? *own : registered(name);
    if (input >= 0 && op.gradient == nullptr) {
      fail(ErrorKind::argument, "The custom op \"", name, "\" has no gradient.");
    }
    std::array<ggml_tensor, GGML_MAX_SRC + 1> tensors{};
    const int inputs = count(types) - 1;
    for (int i = 0; i <= inputs; ++i) tensors[i] = described(types[i], data[i]);
    ggml_tensor& result = tensors[inputs];
    for (int i = 0; i < inputs; ++i) result.src[i] = &tensors[i];
    if (in_place) {
      std::memmove(result.data, data[0], types.back().bytes());
    } else {
      std::memset(result.data, 0, types.back().bytes());
    }
    const int shares = tasks < 0 ? thread_count() : std::min(tasks, thread_count());
    parallel(shares, [&](int task) {
      if (input < 0) return op.kernel(&result, task, shares, op.userdata);
      op.gradient(&result, input, task, shares, op.userdata);
    });
  }

  Value add(Graph& graph, const Values& inputs, const TensorType& type) const {
    std::vector<TensorType> types;
    for (const Value x : inputs) types.push_back(x.type());
    types.push_back(type);
    Foreign op{[*this, types](void* const* data, Solver*) { run(types, data); },
               [*this](Values operands, Value, Value g) {
                 Values parts(operands.size());
                 operands.push_back(g);
                 for (int i = 0; i < count(parts); ++i) {
                   if (!is_float(operands[i].dtype())) continue;
                   parts[i] = CustomNode{name, own, tasks, false, i}.add(*g.graph, operands,
                                                                         operands[i].type());
                 }
                 return parts;
               }};
    return graph.add_one({.op = Op::foreign, .foreign = std::make_shared<Foreign>(std::move(op))},
                         inputs, type);
  }
};

Value custom(Call& call, bool in_place) {
  std::optional<CustomOp> own;
  if (call.has("kernel"))
    std::memcpy(static_cast<void*>(&own.emplace()), call.settings.word("kernel").data(),
                sizeof *own);
  const std::string name = own ? "unnamed" : call.settings.word("name");
  const CustomOp& op = own ? *own : registered(name);
  const int tasks = call.whole("n_tasks", -1);
  if (tasks == 0) fail(ErrorKind::argument, "`n_tasks` must be positive, or GGML_N_TASKS_MAX.");
  if (count(call.sources) >= GGML_MAX_SRC)
    fail(ErrorKind::argument, "A custom op takes at most 9 tensors.");
  const TensorType type =
      in_place ? TensorType{call.tensor("a")->dtype(), call.stored("a").shape()}
               : TensorType{call.dtype("type"), reversed(standard_ne(call.wholes("ne", 1)))};
  Values inputs;
  for (int i = 0; i < count(call.values); ++i)
    inputs.push_back(converted(call.values[i], call.sources[i].tensor->dtype()));
  call.require(
      count(type.shape) == 4 && std::ranges::all_of(inputs, [](Value x) { return x.rank() == 4; }),
      "A custom op takes at most four axes");
  if (op.check != nullptr) op.check(call, type);
  return CustomNode{name, own, tasks, in_place}.add(call.graph, inputs, type);
}

}  // namespace

void register_custom_op(const std::string& name, ggml_custom_op_t kernel,
                        kiln_custom_gradient_t gradient, void* userdata) {
  if (name.empty() || (registry().contains(name) && registered(name).check != nullptr)) {
    fail(ErrorKind::argument, "A custom op needs a name of its own, not \"", name, "\".");
  }
  registry().erase(name);
  if (kernel != nullptr) registry()[name] = {kernel, gradient, userdata};
}

std::vector<std::string> custom_op_names() {
  std::vector<std::string> names;
  for (const auto& entry : registry()) names.push_back(entry.first);
  return names;
}

Settings unnamed_custom_op(ggml_custom_op_t kernel, void* userdata) {
  const CustomOp op{kernel, nullptr, userdata};
  return Settings().set_word("kernel", {reinterpret_cast<const char*>(&op), sizeof op});
}

void define_custom_ops(Operations& table) {
  table["custom"] = {"custom", [](Call& call) { return custom(call, false); }};
  table["custom_inplace"] = {"custom", [](Call& call) { return custom(call, true); }, {}, "a"};
}

}  // namespace kiln::context
