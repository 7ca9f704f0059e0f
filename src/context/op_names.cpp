#include "context/op_names.h"

#include <cctype>

namespace kiln::context {
namespace {

using Names = std::vector<std::string>;

#define KILN_ROW(name) #name,
const Names& op_names() {
  static const Names names{KILN_GGML_OPS(KILN_ROW)};
  return names;
}
const Names& unary_op_names() {
  static const Names names{KILN_GGML_UNARY_OPS(KILN_ROW)};
  return names;
}
#undef KILN_ROW

const std::string& numbered(const Names& names, Index op) {
  if (op < 0 || op >= count(names))
    fail(ErrorKind::argument, "`op` must be from 0 to ", count(names) - 1, ", not ", op, ".");
  return names[op];
}

}  // namespace

const std::string& op_name(Index op) { return numbered(op_names(), op); }
const std::string& unary_op_name(Index op) { return numbered(unary_op_names(), op); }

const std::string& op_symbol(Index op) {
  static const Names symbols = [] {
    Names all = op_names();
    for (std::string& name : all) {
      for (char& letter : name) letter = static_cast<char>(std::tolower(letter));
      name += "(x)";
    }
    const std::pair<ggml_op, const char*> written[] = {
        {GGML_OP_NONE, "none"},   {GGML_OP_DUP, "x"},       {GGML_OP_ADD, "x+y"},
        {GGML_OP_ADD1, "x+y"},    {GGML_OP_SUB, "x-y"},     {GGML_OP_MUL, "x*y"},
        {GGML_OP_DIV, "x/y"},     {GGML_OP_SQR, "x^2"},     {GGML_OP_SCALE, "x*v"},
        {GGML_OP_MUL_MAT, "X*Y"}, {GGML_OP_OUT_PROD, "X*Y"}};
    for (const auto& [number, symbol] : written) all[number] = symbol;
    return all;
  }();
  return numbered(symbols, op);
}

ggml_op op_number(const Tensor& tensor) {
  const std::string name = op_description(tensor);
  if (std::ranges::count(unary_op_names(), name) > 0) return GGML_OP_UNARY;
  if (name.find("GLU") != std::string::npos) return GGML_OP_GLU;
  if (name.starts_with("CONV_1D")) return GGML_OP_CONV_2D;
  if (name == "LOG_SOFT_MAX") return GGML_OP_LOG;
  if (name == "SOFT_MAX_EXT_BACK") return GGML_OP_SOFT_MAX_BACK;
  if (name == "ROPE_EXT_BACK") return GGML_OP_ROPE_BACK;
  // Its other forms add to an op's name, as in ROPE_EXT.
  for (std::size_t end = name.size(); end != std::string::npos; end = name.rfind('_', end - 1)) {
    const auto found = std::ranges::find(op_names(), name.substr(0, end));
    if (found != op_names().end()) return static_cast<ggml_op>(found - op_names().begin());
  }
  return GGML_OP_CUSTOM;
}

std::string op_description(const Tensor& tensor) {
  std::string name = tensor.operation == nullptr ? "none" : tensor.operation->name;
  for (char& letter : name) letter = static_cast<char>(std::toupper(letter));
  return name;
}

}  // namespace kiln::context
