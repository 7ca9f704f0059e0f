// Reads a compute shader's interface from shaderc's output. Numbers are those of the SPIR-V
// specification, version 1.5.
#include <algorithm>
#include <map>

#include "core/error.h"
#include "kernels/signature.h"

namespace kiln::kernels {
namespace {

using Word = std::uint32_t;

// clang-format off
enum Opcode : Word {
  op_name = 5, op_member_name = 6, op_execution_mode = 16, op_type_int = 21,
  op_type_float = 22, op_type_vector = 23, op_type_array = 28, op_type_runtime_array = 29,
  op_type_struct = 30, op_type_pointer = 32, op_constant = 43, op_variable = 59, op_decorate = 71,
  op_member_decorate = 72
};
enum Decoration : Word {
  array_stride = 6, non_writable = 24, binding = 33, descriptor_set = 34, member_offset = 35
};
enum StorageClass : Word {
  uniform_constant = 0, uniform_block = 2, push_constant = 9, storage_buffer = 12
};
// clang-format on
constexpr Word local_size_mode = 17;
// Stands for a whole object where a member's number may.
constexpr Word whole = ~Word{0};

class Shader {
 public:
  explicit Shader(std::span<const Word> words) {
    for (words = words.subspan(5); !words.empty(); words = words.subspan(words[0] >> 16))
      note(words[0] & 0xffff, words.subspan(1, (words[0] >> 16) - 1));
  }

  Signature signature() {
    for (const std::span<const Word> variable : variables_) {
      const Word storage = variable[2];
      const Word block = objects_[variable[0]].operands[1];
      if (storage == storage_buffer) add_buffer(variable[1], block);
      if (storage == push_constant) add_constants(block);
      if (storage == uniform_constant || storage == uniform_block)
        found_.problem = "It has a uniform or an image. Use buffers and push constants.";
    }
    std::ranges::sort(found_.parameters, {}, [](const Parameter& parameter) {
      return std::pair(parameter.kind == Parameter::Kind::scalar, parameter.place);
    });
    return found_;
  }

 private:
  struct Object {
    Word opcode = 0;
    std::span<const Word> operands;
  };

  void note(Word opcode, std::span<const Word> operands) {
    const auto string_at = [&](int at) { return reinterpret_cast<const char*>(&operands[at]); };
    if (opcode == op_name) names_[{operands[0], whole}] = string_at(1);
    if (opcode == op_member_name) names_[{operands[0], operands[1]}] = string_at(2);
    if (opcode == op_decorate) decorations_[{operands[0], whole, operands[1]}] = operands.back();
    if (opcode == op_member_decorate)
      decorations_[{operands[0], operands[1], operands[2]}] = operands.back();
    if (opcode == op_execution_mode && operands[1] == local_size_mode)
      found_.group = {operands[2], operands[3], operands[4]};
    if (opcode >= op_type_int && opcode <= op_type_pointer)
      objects_[operands[0]] = {opcode, operands.subspan(1)};
    if (opcode == op_constant) objects_[operands[1]] = {opcode, operands.subspan(2)};
    if (opcode == op_variable) variables_.push_back(operands);
  }

  Parameter& add(const std::string& name, Word type, const char* suffix) {
    Parameter& parameter = found_.parameters.emplace_back(Parameter{.name = name});
    Object number = objects_[type];
    if (number.opcode == op_type_vector) {
      parameter.lanes = static_cast<int>(number.operands[1]);
      number = objects_[number.operands[0]];
    }
    const bool floating = number.opcode == op_type_float;
    const std::optional<Element> element =
        floating || number.opcode == op_type_int
            ? element_with(number.operands[0] / 8, floating, number.operands.back() != 0)
            : std::nullopt;
    parameter.element = element.value_or(Element::u8);
    if (size_of(parameter.element) < 4)
      found_.problem = text("`", name, "` must hold numbers or vectors of 32 or 64 bits.");
    parameter.label = text("`", name, "` (", name_of(parameter.element),
                           parameter.lanes > 1 ? text(parameter.lanes) : "", suffix, ")");
    return parameter;
  }

  void add_buffer(Word variable, Word block) {
    const std::string& instance = names_[{variable, whole}];
    const std::string& name = instance.empty() ? names_[{block, 0}] : instance;
    const Object members = objects_[block];
    if (members.opcode != op_type_struct || members.operands.size() != 1 ||
        decorations_[{variable, whole, descriptor_set}] != 0) {
      found_.problem = text("The buffer of `", name, "` must have one member, and be in set 0.");
      return;
    }
    const Object member = objects_[members.operands[0]];
    const bool is_array = member.opcode == op_type_array || member.opcode == op_type_runtime_array;
    Parameter& parameter = add(name, is_array ? member.operands[0] : members.operands[0], "[]");
    parameter.kind = Parameter::Kind::array;
    parameter.place = static_cast<int>(decorations_[{variable, whole, binding}]);
    parameter.written = !decorations_.contains({block, 0, non_writable}) &&
                        !decorations_.contains({variable, whole, non_writable});
    if (!is_array) {
      parameter.least_length = parameter.lanes;
      return;
    }
    if (parameter.lanes == 3) parameter.lanes = 4;
    if (decorations_[{members.operands[0], whole, array_stride}] !=
        parameter.lanes * size_of(parameter.element))
      found_.problem = text(parameter.label, " has gaps. Give its buffer the layout std430.");
    if (member.opcode == op_type_array && objects_[member.operands[1]].opcode == op_constant)
      parameter.least_length = Index{objects_[member.operands[1]].operands[0]} * parameter.lanes;
  }

  void add_constants(Word block) {
    const std::span<const Word> members = objects_[block].operands;
    for (Word i = 0; i < members.size(); ++i) {
      add(names_[{block, i}], members[i], "").place =
          static_cast<int>(decorations_[{block, i, member_offset}]);
    }
  }

  Signature found_{.name = "main"};
  std::map<Word, Object> objects_;
  std::map<std::pair<Word, Word>, std::string> names_;
  std::map<std::array<Word, 3>, Word> decorations_;
  std::vector<std::span<const Word>> variables_;
};

}  // namespace

Signature spirv_signature(std::span<const std::uint32_t> words) {
  return Shader(words).signature();
}

}  // namespace kiln::kernels
