// Users' programs and their kernels. Everything that can be checked is, before a launch.
#pragma once

#include "core/error.h"
#include "kernels/backend.h"

namespace kiln::kernels {

// A device as users' kernels see it: the engine's own, which holds tensors, or a second context on
// the same hardware, which a faulting kernel may ruin without ruining the first.
class Context {
 public:
  // For a device of this language's back end, such as "cuda:0", or the best if `name` is empty.
  static Context& apart(Language language, const std::string& name);
  Context& with_tensors();
  // Those apart from the engine's that can still be used.
  static std::vector<gpu::GpuDevice*> devices_apart();
  // Memory that is cached here is of no use to the engine, so little is kept.
  void trim() const;

  Language language() const { return language_; }
  const Backend& backend() const;
  Site site() const { return {device_, index_}; }
  gpu::GpuDevice& device() const { return device_; }
  bool is_lost() const { return lost_; }
  // Throws unless it can be used.
  void enter() const;
  // After a device error: finds whether the context has survived, and throws if not.
  void examine(const std::string& kernel, const Error& error);

 private:
  Context(Language language, gpu::GpuDevice& device, bool is_apart);
  Language language_;
  gpu::GpuDevice& device_;
  int index_;
  bool is_apart_;
  bool lost_ = false;
};

// A part of a program, and the name under which errors in it are reported.
struct Piece {
  std::string name;
  std::string text;
};
// The last piece is the user's own, whose `#version` stays first in GLSL.
std::string join_pieces(std::vector<Piece> pieces, Language language);

class Function;

class Program : public std::enable_shared_from_this<Program> {
 public:
  Program(Context& context, std::string source, BuildOptions options);
  struct Ptx {
    std::string text;
  };
  Program(Context& context, const Ptx& ptx);

  Context& context() const { return context_; }
  std::string ptx() const { return binary_->ptx(); }
  // Those that its source shows.
  std::vector<std::string> kernel_names() const;
  std::shared_ptr<Function> function(const std::string& name);

 private:
  std::unique_ptr<Binary> build(const std::string& source) const;
  // Asks the compiler which of these it saw, and what their aliases stand for.
  Signature resolved(const std::vector<Signature>& candidates) const;

  Context& context_;
  std::string source_;
  BuildOptions options_;
  Outline outline_;
  std::unique_ptr<Binary> binary_;
};

// How a caller's arguments for the work size are named in errors.
struct SizeNames {
  const char* global;
  const char* local;
};

class Function {
 public:
  Function(std::shared_ptr<Program> program, std::unique_ptr<Entry> entry, std::string name,
           std::optional<Signature> signature);

  Context& context() const { return program_->context(); }
  const std::string& name() const { return name_; }
  // Throws where the source does not show them, as for PTX and for kernels that macros write.
  const std::vector<Parameter>& parameters() const;
  // Checks the types that a caller gives for the parameters, and trusts them where nothing else
  // tells. `lengths` are those of the arguments.
  std::vector<Parameter> parameters_as(std::span<const Element> elements,
                                       std::span<const Index> lengths) const;

  // Each throws an error that names the parameter.
  void check_length(const Parameter& parameter, Index length) const;
  // For a scalar, or the length of a local array.
  Argument by_value(const Parameter& parameter, const HostArray& from) const;
  // Fills in what was left open.
  WorkSize checked(WorkSize size, std::span<const Parameter> parameters,
                   std::span<const Argument> arguments, SizeNames names) const;
  // Runs `body`, and after a device error says whether the kernel has ruined its context.
  template <class Body>
  auto watching(const Body& body) const {
    context().enter();
    struct Trimmer {
      const Context& context;
      ~Trimmer() { context.trim(); }
    } const trimmer{context()};
    try {
      return body();
    } catch (const Error& error) {
      context().examine(name_, error);
      throw;
    }
  }
  // Does not wait for the kernel.
  void launch(std::span<const Parameter> parameters, std::span<const Argument> arguments,
              const WorkSize& checked_size) const;

 private:
  std::shared_ptr<Program> program_;
  std::unique_ptr<Entry> entry_;
  std::string name_;
  std::optional<Signature> signature_;
};

}  // namespace kiln::kernels
