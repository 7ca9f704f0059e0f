#include "kernels/signature.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <set>
#include <utility>

#include "core/error.h"
#include "kernels/tokens.h"

namespace kiln::kernels {
namespace {

using Words = std::vector<std::string_view>;

bool is_among(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

std::string joined(const Words& words) {
  std::string line;
  for (const std::string_view word : words) {
    if (!line.empty() && !is_among(word, {"*", "[", "]", ":"}) && line.back() != ':') line += ' ';
    line += word;
  }
  return line;
}

// The code between the preprocessor's lines, each of which leaves only its "#".
struct Code {
  std::vector<Token> tokens;
  std::set<std::string_view> macros;
  bool includes_files = false;
};

// Plain macros that are defined whatever the conditions are put in. The compiler is asked the rest.
Code code_of(std::string_view source) {
  const std::vector<Token> tokens = tokens_of(source);
  Code code;
  std::map<std::string_view, std::span<const Token>> certain;
  int conditions = 0;
  for (auto at = tokens.begin(); at != tokens.end();) {
    if (at->directive == 0) {
      const auto found = certain.find(at->text);
      // An empty token keeps the place where the macro stood.
      if (found != certain.end()) code.tokens.push_back({at->text.substr(0, 0), at->kind, 0});
      for (const Token& token : found == certain.end() ? std::span(&*at, 1) : found->second)
        code.tokens.push_back(token);
      ++at;
      continue;
    }
    const auto end = std::find_if(
        at, tokens.end(), [&](const Token& next) { return next.directive != at->directive; });
    const std::span line(at, end);
    const std::string_view verb = line.size() > 1 ? line[1].text : "";
    conditions += verb.starts_with("if") ? 1 : (verb == "endif" ? -1 : 0);
    code.includes_files |= verb == "include";
    if (is_among(verb, {"define", "undef"}) && line.size() > 2) {
      const std::string_view name = line[2].text;
      const bool takes_arguments =
          line.size() > 3 && line[3].text.data() == name.data() + name.size();
      code.macros.insert(name);
      certain.erase(name);
      if (verb == "define" && conditions == 0 && !takes_arguments && line.size() < 16)
        certain[name] = line.subspan(3);
    }
    code.tokens.push_back(*at);
    at = end;
  }
  return code;
}

// Sets the element and lanes of one of the language's own types.
bool read_plain_type(const Words& words, Language language, Parameter& parameter) {
  std::string name;
  int longs = 0;
  bool is_unsigned = false;
  for (const std::string_view word : words) {
    is_unsigned |= word == "unsigned";
    longs += word == "long" ? 1 : 0;
    if (!is_among(word, {"signed", "unsigned", "int", "long", "std", ":"})) name += word;
  }
  if (name.empty()) name = longs == 0 ? "int" : (longs == 1 ? "long" : "longlong");
  if (is_unsigned) name.insert(0, "u");
  if (const std::size_t digits = name.find_first_of("123456789");
      digits != std::string::npos && is_among(name.substr(digits), {"2", "3", "4", "8", "16"})) {
    parameter.lanes = std::stoi(name.substr(digits));
    if (parameter.lanes == 3 && language == Language::opencl) parameter.lanes = 4;
    name.resize(digits);
  }
  if (language == Language::cuda) {
    // CUDA's long is the host's.
    if (sizeof(long) == 4 && is_among(name, {"long", "ulong"}))
      name = name == "long" ? "int" : "uint";
    if (name == "bool") name = "uchar";
    if (name == "size_t") name = "ulong";
  }
  if (name.ends_with("longlong")) name.resize(name.size() - 4);
  const std::optional<Element> element = element_named(name);
  parameter.element = element.value_or(Element::f64);
  if (!element) parameter.lanes = 1;
  return element.has_value();
}

// Returns why it can't be passed from R, if so.
std::string read_parameter(Words words, const Code& code, Language language, Parameter& parameter) {
  words.erase(std::ranges::find(words, "="), words.end());
  const auto bracket = std::ranges::find(words, "[");
  const auto pointers = std::ranges::count(words, "*") + std::ranges::count(words, "[");
  if (bracket - words.begin() < 2 || std::ranges::count(words, "#") > 0 || bracket[-1] == "*")
    return text("Its parameter `", joined(words), "` can't be read: it needs a type and a name.");
  parameter.name = bracket[-1];
  words.erase(bracket - 1);
  parameter.label = text("`", parameter.name, "` (", joined(words), ")");
  parameter.kind = pointers == 0 ? Parameter::Kind::scalar : Parameter::Kind::array;
  bool constant = false;
  Words type;
  for (const std::string_view word : words) {
    if (is_among(word, {"*", "["})) break;
    const bool space =
        language == Language::opencl && is_among(word.substr(word.starts_with("__") ? 2 : 0),
                                                 {"global", "local", "constant", "private"});
    if (space && word.ends_with("local")) parameter.kind = Parameter::Kind::local;
    constant |= word == "const" || (space && word.ends_with("constant"));
    if (!space && !is_among(word, {"const", "volatile", "__grid_constant__"})) type.push_back(word);
  }
  parameter.written = parameter.kind == Parameter::Kind::array && !constant;
  if (pointers > 1 || type.empty() || std::ranges::any_of(type, [](std::string_view word) {
        return is_among(word, {"struct", "union", "void", "half", "&", "("});
      }))
    return text(parameter.label, " is neither a number nor an array of numbers.");
  const bool redefined =
      std::ranges::any_of(type, [&](std::string_view word) { return code.macros.contains(word); });
  if (redefined || !read_plain_type(type, language, parameter)) parameter.alias = joined(type);
  return "";
}

// The place of the parenthesis that closes the one at `open`.
std::size_t closer_of(std::span<const Token> tokens, std::size_t open) {
  int depth = 0;
  for (; open < tokens.size(); ++open) {
    depth += tokens[open].text == "(" ? 1 : (tokens[open].text == ")" ? -1 : 0);
    if (depth == 0) break;
  }
  return open;
}

// From the tokens of a declaration, up to its ";" or "{".
std::optional<Signature> read_kernel(std::span<const Token> all, const Code& code,
                                     Language language) {
  std::vector<Token> tokens;
  std::ranges::copy_if(all, std::back_inserter(tokens),
                       [](const Token& token) { return !token.text.empty(); });
  std::size_t open = 1;
  for (; open < tokens.size(); ++open) {
    if (tokens[open].text != "(") continue;
    if (!is_among(tokens[open - 1].text, {"__attribute__", "__launch_bounds__", "__maxnreg__"}))
      break;
    open = closer_of(tokens, open);
  }
  if (open >= tokens.size()) return std::nullopt;
  const std::size_t close = closer_of(tokens, open);
  const auto head = std::span(tokens).first(open);
  const auto begins_with = [&](std::string_view word) {
    return std::ranges::find(head, word, &Token::text) != head.end();
  };
  const bool is_kernel = language == Language::cuda
                             ? begins_with("__global__")
                             : begins_with("__kernel") || begins_with("kernel");
  if (!is_kernel || !begins_with("void")) return std::nullopt;
  Signature kernel{.name = std::string(tokens[open - 1].text),
                   .mangled = language == Language::cuda && !begins_with("extern")};
  if (begins_with("template") || begins_with("static")) {
    kernel.problem = "It is static or a template. Call it from a plain `__global__` function.";
    kernel.mangled = false;
  }
  Words words;
  for (std::size_t at = open + 1; at <= close && kernel.problem.empty(); ++at) {
    if (at < close && tokens[at].text != ",") {
      words.push_back(tokens[at].text);
    } else if (!words.empty() && words != Words{"void"}) {
      kernel.problem = read_parameter(std::exchange(words, {}), code, language,
                                      kernel.parameters.emplace_back());
    }
  }
  return kernel;
}

}  // namespace

Language language_of(std::string_view source) {
  const std::vector<Token> tokens = tokens_of(source);
  for (std::size_t i = 0; i < tokens.size(); ++i) {
    if (i > 0 && tokens[i].text == "version" && tokens[i - 1].text == "#") return Language::glsl;
    if (tokens[i].directive == 0 && tokens[i].text == "__global__") return Language::cuda;
  }
  return Language::opencl;
}

Outline outline_of(std::string_view source, Language language, std::span<const std::string> flags) {
  Code code = code_of(source);
  for (const std::string& flag : flags) {
    code.includes_files |= flag.find("include") != std::string::npos;
    const std::vector<Token> words = tokens_of(flag);
    for (std::size_t i = 0; i + 1 < words.size(); ++i) {
      const std::string_view word = words[i].text;
      if (words[i + 1].text == "=") code.macros.insert(word.substr(word.starts_with('D') ? 1 : 0));
    }
  }
  Outline outline{{}, code.includes_files};
  if (language == Language::glsl) return outline;
  const std::span tokens(code.tokens);
  std::size_t first = 0;
  for (std::size_t at = 0; at < tokens.size(); ++at) {
    const std::string_view word = tokens[at].text;
    if (word == "#" && at == first) ++first;
    if (!is_among(word, {";", "{", "}"})) continue;
    const auto declaration = tokens.subspan(first, at - first);
    if (std::optional<Signature> kernel = read_kernel(declaration, code, language)) {
      kernel->start = declaration[0].text.data() - source.data();
      kernel->has_body = word == "{";
      outline.kernels.push_back(std::move(*kernel));
    }
    first = at + 1;
  }
  return outline;
}

std::optional<std::vector<Index>> ptx_parameter_bytes(std::string_view ptx, std::string_view name) {
  const std::vector<Token> tokens = tokens_of(ptx);
  for (std::size_t at = 0; at + 2 < tokens.size(); ++at) {
    if (tokens[at].text != "entry" || tokens[at + 1].text != name) continue;
    std::vector<Index> sizes;
    const std::size_t close = tokens[at + 2].text == "(" ? closer_of(tokens, at + 2) : at;
    for (at += 3; at < close; ++at) {
      const std::string_view word = tokens[at].text;
      int number = 0;
      const bool is_length = tokens[at - 1].text == "[";
      std::from_chars(word.data() + (is_length ? 0 : 1), word.data() + word.size(), number);
      if (is_length && !sizes.empty()) sizes.back() *= number;
      if (tokens[at - 1].text == "." && number > 0) sizes.push_back(number / 8);
    }
    return sizes;
  }
  return std::nullopt;
}

}  // namespace kiln::kernels
