#include "context/operation.h"

#include <cmath>

namespace kiln::context {
namespace {

auto source_named(const std::vector<Source>& sources, std::string_view name) {
  const auto found = std::ranges::find(sources, name, &Source::name);
  if (found == sources.end()) fail(ErrorKind::argument, "`", name, "` must be a tensor.");
  return found;
}

Shape padded_to(Shape shape, int rank) {
  shape.insert(shape.begin(), std::max(0, rank - count(shape)), 1);
  return shape;
}

}  // namespace

bool Arguments::has(std::string_view name) const {
  return settings.has(name) || std::ranges::count(sources, name, &Source::name) > 0;
}

const TensorPtr& Arguments::tensor(std::string_view name) const {
  return source_named(sources, name)->tensor;
}

double Arguments::number(std::string_view name) const {
  if (!settings.has(name) || settings.numbers(name).size() != 1 ||
      std::isnan(settings.numbers(name)[0])) {
    fail(ErrorKind::argument, "`", name, "` must be one number.");
  }
  return settings.numbers(name)[0];
}

Shape Arguments::wholes(std::string_view name, Index least, Index most) const {
  if (!settings.has(name)) fail(ErrorKind::argument, "`", name, "` must be numeric.");
  Shape result;
  for (const double x : settings.numbers(name)) {
    if (!(x >= static_cast<double>(least) && x <= static_cast<double>(most)) ||
        x != std::trunc(x)) {
      fail(ErrorKind::argument, "`", name, "` must be a whole number from ", least, " to ", most,
           ", not ", x, ".");
    }
    result.push_back(static_cast<Index>(x));
  }
  return result;
}

Index Arguments::whole(std::string_view name, Index least, Index most) const {
  number(name);
  return wholes(name, least, most)[0];
}

Shape Arguments::extents() const {
  Shape ne;
  for (std::string name = "ne0"; ne.empty() || has(name); ++name[2]) {
    ne.push_back(whole(name, 1, Index{1} << 48));
  }
  return ne;
}

const quant::Packed* Call::packed_source(std::string_view name) const {
  if (packed.empty()) return nullptr;
  const std::optional<quant::Packed>& found = packed[source_named(sources, name) - sources.begin()];
  return found ? &*found : nullptr;
}

Value Call::stored(std::string_view name) const {
  return values[source_named(sources, name) - sources.begin()];
}

Value Call::floats(std::string_view name) const {
  const Value x = stored(name);
  if (!is_float(x.dtype())) fail(ErrorKind::type, "`", name, "` must hold floats, not i32.");
  return std::ranges::count(values, DType::f64, &Value::dtype) > 0 ? cast(x, DType::f64) : x;
}

Value Call::floats4(std::string_view name) const {
  require(stored(name).rank() == 4, "This op takes at most four axes");
  return floats(name);
}

Value Call::integers(std::string_view name) const {
  const Value x = stored(name);
  if (x.dtype() != DType::i32) fail(ErrorKind::type, "`", name, "` must be an i32 tensor.");
  require(x.rank() == 4, "This op takes at most four axes");
  return x;
}

Value Call::indices(std::string_view name, Index limit) const {
  const Value x = cast(integers(name), counting_type(limit));
  const Value excess = max(-x, x - static_cast<double>(limit - 1));
  checks.push_back({cast(reduce(Fn::max, excess, axes_between(0, 4)), DType::f32),
                    text("The indices in `", name, "` must be from 0 to ", limit - 1, ".")});
  return stored(name);
}

void Call::require(bool holds, const char* rule) const {
  if (holds) return;
  std::string shapes;
  for (const Source& source : sources) {
    shapes +=
        text(shapes.empty() ? ": `" : ", `", source.name, "` is ", describe(source.tensor->ne));
  }
  fail(ErrorKind::shape, rule, shapes, ".");
}

Call placeholder_call(const Arguments& given, Graph& graph, std::vector<IndexCheck>& checks) {
  Call call{given, graph, {}, checks};
  for (const Source& source : given.sources) {
    const Tensor& tensor = *source.tensor;
    call.values.push_back(graph.argument({working_dtype(tensor.dtype()), reversed(tensor.ne)}));
  }
  call.variable = constant(graph, 0, {DType::f32, {}});
  return call;
}

void define(Operations& table, const std::string& name, const std::function<Value(Call&)>& build) {
  table[name] = {name, build};
  table[name + "_inplace"] = {name, build, {}, "a"};
}

const Operation* find_operation(std::string_view name) {
  static const Operations table = [] {
    Operations all;
    define_arithmetic(all);
    define_movement(all);
    define_sequence_ops(all);
    define_image_ops(all);
    define_custom_ops(all);
    define_training_ops(all);
    define_objectives(all);
    return all;
  }();
  const auto found = table.find(name);
  return found == table.end() ? nullptr : &found->second;
}

TensorPtr record(Context& context, const Operation& operation, std::vector<Source> sources,
                 Settings settings) {
  for (const Source& source : sources) source.tensor->require_live();
  TensorPtr result;
  if (operation.view) {
    result = operation.view(context, {sources, settings});
  } else {
    Graph graph;
    std::vector<IndexCheck> checks;
    Call call = placeholder_call({sources, settings}, graph, checks);
    const Value value = operation.build(call);
    if (operation.target == nullptr) {
      result = context.tensor(call.result_dtype.value_or(value.dtype()), reversed(value.shape()));
    } else {
      const TensorPtr& target = call.tensor(operation.target);
      call.require(standard_ne(reversed(value.shape())) == target->ne,
                   "The result must have the shape of the tensor that it overwrites");
      require_no_overlap(target->layout());
      result = context.view(target, target->ne, target->nb, 0);
    }
  }
  result->operation = &operation;
  result->sources = std::move(sources);
  result->settings = std::move(settings);
  return result;
}

Value with_rank(Value x, int rank) { return reshape(x, padded_to(x.shape(), rank)); }

bool divides(const Shape& part, const Shape& whole) {
  return part.size() <= whole.size() &&
         std::ranges::equal(padded_to(part, count(whole)), whole,
                            [](Index a, Index b) { return b % a == 0; });
}

Value tile(Value x, const Shape& shape) {
  x = with_rank(x, count(shape));
  for (int axis = 0; axis < count(shape); ++axis) {
    const Index extent = x.extent(axis);
    if (extent == 1 || extent == shape[axis]) continue;
    Shape grown = x.shape();
    const Index outer = element_count({grown.begin(), grown.begin() + axis});
    const Index inner = element_count(grown) / outer;
    grown[axis] = shape[axis];
    x = reshape(broadcast(reshape(x, {outer, 1, inner}), {outer, shape[axis] / extent, inner}),
                grown);
  }
  return broadcast(x, shape);
}

}  // namespace kiln::context
