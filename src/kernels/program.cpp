#include "kernels/program.h"

#include "gpu/kernel_cache.h"
#include "kernels/tokens.h"

namespace kiln::kernels {
namespace {

// Nothing in a name may end the directive's string or line.
std::string line_directive(Index line, std::string name) {
  for (char& c : name) {
    if (c == '\\') c = '/';
    if (c == '"' || c == '?' || static_cast<unsigned char>(c) < ' ') c = '_';
  }
  return text("#line ", line, " \"", name, "\"\n");
}

// With what `mark` gives before each kernel, and with C linkage, so that names stay as written.
template <class Mark>
std::string with_marks(const std::string& source, const Outline& outline, const Mark& mark) {
  std::string marked;
  std::size_t done = 0;
  for (const Signature& kernel : outline.kernels) {
    if (kernel.start < done) continue;
    marked.append(source, done, kernel.start - done);
    marked += mark(kernel) + (kernel.mangled ? "extern \"C\" " : "");
    done = kernel.start;
  }
  return marked.append(source, done);
}

// Writes the number of the candidate that was compiled, then three facts of each alias.
std::string probe_for(const std::vector<Signature>& candidates, Language language) {
  std::string probe = language == Language::cuda
                          ? "\nextern \"C\" __global__ void kiln_probe(int* facts) {\n"
                          : "\n__kernel void kiln_probe(__global int* facts) {\n";
  for (int i = 0; i < count(candidates); ++i) {
    probe += text("#ifdef KILN_SAW_", candidates[i].start, "\nfacts[0] = ", i, ";\n");
    int at = 1;
    for (const Parameter& parameter : candidates[i].parameters) {
      const std::string& type = parameter.alias;
      if (type.empty()) continue;
      probe +=
          text("facts[", at, "] = sizeof(", type, "); facts[", at + 1, "] = (", type,
               ")0.5f != 0 && (", type, ")0.5f != 1; facts[", at + 2, "] = (", type, ")-1 < 0;\n");
      at += 3;
    }
    probe += "#endif\n";
  }
  return probe + "}\n";
}

}  // namespace

void fail_to_compile(std::string_view log) {
  constexpr std::size_t most = 4000;
  log = log.substr(0, log.find_last_not_of(std::string_view("\n\r \0", 4)) + 1);
  if (log.size() > most) log = log.substr(0, log.rfind('\n', most));
  std::string shown(log);
  std::ranges::replace(shown, '\0', ' ');
  fail(ErrorKind::argument, "The kernel's source does not compile:\n", shown);
}

std::string join_pieces(std::vector<Piece> pieces, Language language) {
  std::string source;
  Index last_line = 1;
  for (Piece& piece : pieces) piece.text = std::string(without_byte_order_mark(piece.text));
  if (language == Language::glsl) {
    // The version and extensions must come before any code.
    std::string& own = pieces.back().text;
    const std::vector<Token> tokens = tokens_of(own);
    std::size_t end = 0;
    for (std::size_t i = 0; i + 1 < tokens.size() && tokens[i].directive != 0; ++i) {
      if (tokens[i].text != "#") continue;
      if (tokens[i + 1].text != "version" && tokens[i + 1].text != "extension") break;
      end = std::min(own.find('\n', tokens[i].text.data() - own.data()), own.size() - 1) + 1;
    }
    source = own.substr(0, end);
    own.erase(0, end);
    last_line += std::ranges::count(source, '\n');
    source += "\n#extension GL_GOOGLE_cpp_style_line_directive : enable\n";
  }
  for (const Piece& piece : pieces) {
    source += line_directive(&piece == &pieces.back() ? last_line : 1, piece.name);
    // The blank line ends a last one that has a backslash.
    source += piece.text + "\n\n";
  }
  return source;
}

Program::Program(Context& context, std::string source, BuildOptions options)
    : context_(context),
      source_(std::move(source)),
      options_(std::move(options)),
      outline_(outline_of(source_, context.language(), options_.flags)),
      binary_(
          build(with_marks(source_, outline_, [](const Signature&) { return std::string(); }))) {
  if (std::optional<Signature> own = binary_->signature()) outline_.kernels = {std::move(*own)};
}

Program::Program(Context& context, const Ptx& ptx) : context_(context) {
  context.enter();
  binary_ = load_ptx(context.site(), ptx.text);
}

std::unique_ptr<Binary> Program::build(const std::string& source) const {
  context_.enter();
  const Backend& backend = context_.backend();
  // The key would not show a change in an included file.
  if (outline_.includes_files)
    return backend.load(context_.site(), backend.compile(context_.site(), source, options_));
  std::string key = text("user 1 ", context_.device().driver().compiler(), "\n");
  for (const std::string& flag : options_.flags) key += text(flag.size(), " ", flag);
  key += "\n" + source;
  if (const std::optional<std::string> cached = gpu::kernel_cache().find(key)) {
    try {
      return backend.load(context_.site(), *cached);
    } catch (const Error&) {
      // The driver has changed, so the source is compiled again.
    }
  }
  const std::string binary = backend.compile(context_.site(), source, {"", options_.flags});
  gpu::kernel_cache().store(key, binary);
  gpu::kernel_cache().trim();
  return backend.load(context_.site(), binary);
}

std::vector<std::string> Program::kernel_names() const {
  std::vector<std::string> names;
  for (const Signature& kernel : outline_.kernels) {
    const bool is_new = std::ranges::count(names, kernel.name) == 0;
    if (is_new && (context_.language() == Language::glsl || binary_->entry(kernel.name)))
      names.push_back(kernel.name);
  }
  return names;
}

Signature Program::resolved(const std::vector<Signature>& candidates) const {
  const auto has_alias = [](const Parameter& parameter) { return !parameter.alias.empty(); };
  const Signature& first = candidates[0];
  if (candidates.size() == 1 &&
      (!first.problem.empty() || std::ranges::none_of(first.parameters, has_alias)))
    return first;
  std::unique_ptr<Binary> probe;
  try {
    probe = build(with_marks(source_, outline_,
                             [](const Signature& kernel) {
                               return text("\n#define KILN_SAW_", kernel.start, "\n");
                             }) +
                  probe_for(candidates, context_.language()));
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::argument) throw;
    std::string labels;
    for (const Parameter& parameter : first.parameters) {
      if (has_alias(parameter)) labels += (labels.empty() ? "" : " or ") + parameter.label;
    }
    return {.problem = labels + " is neither a number nor an array of numbers."};
  }
  std::size_t most = 0;
  for (const Signature& candidate : candidates) most = std::max(most, candidate.parameters.size());
  std::vector<std::int32_t> facts(1 + 3 * most);
  const Index bytes = count(facts) * Index{sizeof facts[0]};
  gpu::GpuDevice& device = context_.device();
  const std::unique_ptr<Buffer> buffer = device.allocate(bytes);
  device.zero({buffer.get()}, bytes);
  const std::unique_ptr<Entry> entry = probe->entry("kiln_probe");
  entry->launch(std::array{Parameter{.kind = Parameter::Kind::array}},
                std::array{Argument{buffer.get(), bytes, {}}}, {.local = {1, 1, 1}});
  device.read({buffer.get()}, facts.data(), bytes);
  Signature found = candidates.at(facts[0]);
  const std::int32_t* fact = &facts[1];
  for (Parameter& parameter : found.parameters) {
    if (!has_alias(parameter)) continue;
    const std::optional<Element> element = element_with(fact[0], fact[1] != 0, fact[2] != 0);
    if (!element) found.problem = parameter.label + " has a type that R can't pass.";
    parameter.element = element.value_or(Element::f64);
    fact += 3;
  }
  return found;
}

std::shared_ptr<Function> Program::function(const std::string& name) {
  context_.enter();
  std::vector<Signature> candidates;
  std::ranges::copy_if(
      outline_.kernels, std::back_inserter(candidates),
      [&](const Signature& kernel) { return kernel.name == name && kernel.has_body; });
  std::unique_ptr<Entry> entry = binary_->entry(name);
  if (!entry && (candidates.empty() || candidates[0].problem.empty())) {
    std::string names;
    for (const std::string& each : kernel_names())
      names += text(names.empty() ? "" : ", ", "`", each, "`");
    fail(ErrorKind::argument, "The program has no kernel `", name, "`.",
         names.empty() ? "" : " It has " + names + ".");
  }
  std::optional<Signature> signature;
  if (!candidates.empty()) signature = resolved(candidates);
  if (signature && !signature->problem.empty())
    fail(ErrorKind::type, "The kernel `", name, "` can't be called. ", signature->problem);
  // A macro may stand for several parameters.
  if (signature && entry->parameter_bytes &&
      entry->parameter_bytes->size() != signature->parameters.size())
    signature.reset();
  return std::make_shared<Function>(shared_from_this(), std::move(entry), name,
                                    std::move(signature));
}

}  // namespace kiln::kernels
