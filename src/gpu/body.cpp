#include "gpu/body.h"

#include <regex>

#include "core/random.h"
#include "core/special_functions.h"

namespace kiln::gpu {

Body::Body(const KernelSpec& spec, Context& context, Index width, Index runs)
    : spec_(spec), context_(context), width_(width), runs_(runs), dtype_(spec.outputs[0].dtype) {}

std::string Body::declare() const {
  std::string code;
  for (int i = spec_.node.own_inputs; i < count(spec_.inputs); ++i)
    code += text(type_name(dtype_), " in", i - spec_.node.own_inputs, "[", width_ * runs_, "];\n");
  return code;
}

std::string Body::load(const Position& position, const std::string& run) const {
  std::string code;
  for (int i = spec_.node.own_inputs; i < count(spec_.inputs); ++i) {
    code += gpu::load({text("in", i - spec_.node.own_inputs), run + " * " + Text(width_)},
                      context_.inputs[i], spec_.inputs[i].layout, position, width_);
  }
  return code;
}

std::string Body::finish(const Position& position, const std::string& run) const {
  const Node& node = spec_.node;
  const bool reduced = node.op == Op::reduce;
  const std::string offset =
      offset_of(reduced ? Layout::dense(node.ints) : spec_.outputs[0].layout, position);
  if (!node.body) return store({"value"}, context_.outputs[0], offset, width_);

  std::vector<std::string> registers;
  if (!reduced && node.op != Op::map) registers.emplace_back("value[v]");
  for (int i = 0; i < count(spec_.inputs) - node.own_inputs; ++i)
    registers.push_back(text("in", i, "[", run, " * ", Text(width_), " + v]"));
  for (const double number : node.body->constants) registers.push_back(literal(number, dtype_));
  std::string steps;
  for (const auto& [fn, operands] : node.body->instructions) {
    std::string list = registers[operands[0]];
    for (int i = 1; i < arity_of(fn); ++i) list += ", " + registers[operands[i]];
    registers.push_back(text("r", registers.size()));
    steps += text(type_name(dtype_), " ", registers.back(), " = ",
                  context_.resources.call(fn, dtype_, list), ";\n");
  }
  std::string results;
  std::string stores;
  for (int i = 0; i < count(node.body->results); ++i) {
    const std::string name = reduced && i == 0 ? "value" : text("out", i);
    steps += text(name, "[v] = ", registers[node.body->results[i]], ";\n");
    if (reduced && i == 0) continue;
    results += text(type_name(dtype_), " ", name, "[", width_, "];\n");
    stores += store({name}, context_.outputs[i], offset, width_);
  }
  return results + unrolled("v", width_, steps) + stores;
}

std::string function_definitions(const Resources& resources) {
#define KILN_ROW(name, arity, value, ...) #value,
  static constexpr const char* values[] = {KILN_ELEMENTWISE(KILN_ROW)};
#undef KILN_ROW
  // A bare decimal would make the whole expression a double.
  static const std::regex decimal(R"(\d+\.\d+)");
  static const std::regex qualifier("special::");
  constexpr std::array operands{"$T a", "$T a, $T b", "$T a, $T b, $T c"};
  std::string code;
  for (const auto& [fn, dtype] : resources.functions) {
    const std::string value =
        std::regex_replace(values[static_cast<int>(fn)], decimal, "AS($$T, $&)");
    code += fill(text("$T ", name_of(fn), "_$T(", operands.at(arity_of(fn) - 1),
                      ") { return AS($T, (", value, ")); }\n"),
                 {{"T", type_name(dtype)}});
  }
  if (std::regex_search(code, qualifier))
    code = text(special::source, "\n", std::regex_replace(code, qualifier, ""));
  return resources.random ? text(derive_key_source, "\n", code) : code;
}

}  // namespace kiln::gpu
