#include "kernels/program.h"

namespace kiln::kernels {
namespace {

std::string extents_text(const Extents& extents, int axes) {
  std::string shown = text(extents[0]);
  for (int axis = 1; axis < 3; ++axis) {
    if (axis < axes || extents.at(axis) > 1) shown += text(" x ", extents.at(axis));
  }
  return shown;
}

// As square as the work allows and no larger than it.
Extents usual_group(const WorkSize& size, const LaunchLimits& limits, bool must_divide) {
  const Extents& global = size.global;
  Extents group{1, 1, 1};
  Index room = std::min<Index>(limits.threads, size.group_items > 0 ? size.group_items : 256);
  for (bool grew = true; grew;) {
    grew = false;
    for (int axis = 0; axis < 3 && room > 1; ++axis) {
      if (group.at(axis) >= std::min(global.at(axis), limits.threads_along.at(axis))) continue;
      group.at(axis) *= 2;
      room /= 2;
      grew = true;
    }
  }
  for (int axis = 0; axis < 3; ++axis) {
    Index& items = group.at(axis);
    items = std::clamp<Index>(std::min(global.at(axis), limits.threads_along.at(axis)), 1, items);
    while (must_divide && global.at(axis) % items != 0) --items;
  }
  return group;
}

}  // namespace

Function::Function(std::shared_ptr<Program> program, std::unique_ptr<Entry> entry, std::string name,
                   std::optional<Signature> signature)
    : program_(std::move(program)),
      entry_(std::move(entry)),
      name_(std::move(name)),
      signature_(std::move(signature)) {}

const std::vector<Parameter>& Function::parameters() const {
  if (!signature_)
    fail(ErrorKind::argument, "The parameters of `", name_,
         "` can't be read from its source. Write them out, or call it with `simple_wrapper()`.");
  return signature_->parameters;
}

std::vector<Parameter> Function::parameters_as(std::span<const Element> elements,
                                               std::span<const Index> lengths) const {
  const std::vector<Index> sizes =
      entry_->parameter_bytes.value_or(std::vector<Index>(elements.size()));
  const int wanted = signature_ ? count(signature_->parameters) : count(sizes);
  if (count(elements) != wanted) {
    fail(ErrorKind::argument, "The kernel `", name_, "` takes ", wanted, " arguments, not ",
         count(elements),
         signature_ && count(elements) < wanted
             ? ": " + signature_->parameters[elements.size()].label + " is missing."
             : ".");
  }
  std::vector<Parameter> found = signature_ ? signature_->parameters : std::vector<Parameter>();
  for (int i = 0; i < wanted; ++i) {
    if (signature_) {
      if (found[i].element != elements[i])
        fail(ErrorKind::type, "`arg_types[", i + 1, "]` is \"", name_of(elements[i]), "\", but ",
             found[i].label, " needs \"", name_of(found[i].element), "\".");
      continue;
    }
    const bool is_array = i == 0 || lengths[i] != 1;
    found.push_back({.label = text("Argument ", i + 1, " (", name_of(elements[i]), ")"),
                     .kind = is_array ? Parameter::Kind::array : Parameter::Kind::scalar,
                     .element = elements[i],
                     .written = i == 0});
    if (sizes[i] != 0 && sizes[i] != (is_array ? 8 : size_of(elements[i])))
      fail(ErrorKind::type, found[i].label, " does not fit the kernel's parameter of ", sizes[i],
           " bytes.");
  }
  return found;
}

void Function::check_length(const Parameter& parameter, Index length) const {
  if (parameter.kind == Parameter::Kind::scalar) {
    if (length != parameter.lanes)
      fail(ErrorKind::shape, parameter.label, " must have length ", parameter.lanes, ", not ",
           length, ".");
  } else if (length % parameter.lanes != 0) {
    fail(ErrorKind::shape, parameter.label, " must have a multiple of ", parameter.lanes,
         " elements, not ", length, ".");
  } else if (length < parameter.least_length) {
    fail(ErrorKind::shape, parameter.label, " must have at least ", parameter.least_length,
         " elements, not ", length, ".");
  } else if (length > entry_->limits.array_bytes / size_of(parameter.element)) {
    fail(ErrorKind::memory, parameter.label, " is larger than the ",
         entry_->limits.array_bytes / 1000000, " MB that ", context().device().name(), " allows.");
  }
}

Argument Function::by_value(const Parameter& parameter, const HostArray& from) const {
  Argument argument{};
  if (parameter.kind == Parameter::Kind::scalar) {
    check_length(parameter, from.length);
    convert(from, parameter.element, argument.value.data(), parameter.label);
    return argument;
  }
  std::int32_t length = 0;
  if (from.length == 1)
    convert(from, Element::i32, reinterpret_cast<std::byte*>(&length), parameter.label);
  if (length < 1)
    fail(ErrorKind::argument, parameter.label, " is local memory, so give its length, from 1.");
  argument.bytes = Index{length} * parameter.lanes * size_of(parameter.element);
  return argument;
}

WorkSize Function::checked(WorkSize size, std::span<const Parameter> parameters,
                           std::span<const Argument> arguments, SizeNames names) const {
  const LaunchLimits& limits = entry_->limits;
  const Language language = context().language();
  if (size.shared_bytes > 0 && language != Language::cuda)
    fail(ErrorKind::argument, "`.shared` is only for CUDA's `extern __shared__` arrays.");
  Index shared = size.shared_bytes;
  const char* last_local = "`.shared`";
  for (int i = 0; i < count(parameters); ++i) {
    if (parameters[i].kind != Parameter::Kind::local) continue;
    shared += arguments[i].bytes;
    last_local = parameters[i].label.c_str();
  }
  if (shared > limits.shared_bytes)
    fail(ErrorKind::argument, "With ", last_local, ", a work group needs ", shared,
         " bytes of local memory, and has ", limits.shared_bytes, ".");
  if (limits.required[0] != 0) {
    if (size.local[0] != 0 && size.local != limits.required)
      fail(ErrorKind::argument, names.local, " is ", extents_text(size.local, size.axes),
           ", but the kernel fixes it at ", extents_text(limits.required, size.axes), ".");
    size.local = limits.required;
    size.axes = 3;
  }
  if (size.local[0] == 0 && size.group_items == 0 && language == Language::opencl) return size;
  if (size.local[0] == 0) size.local = usual_group(size, limits, language == Language::opencl);
  for (int axis = 0; axis < 3; ++axis) {
    const Index items = size.global.at(axis);
    const Index group = size.local.at(axis);
    if (group > limits.threads_along.at(axis))
      fail(ErrorKind::argument, names.local, " may be at most ", limits.threads_along.at(axis),
           " along axis ", axis + 1, ", not ", group, ".");
    if (language == Language::opencl && items % group != 0)
      fail(ErrorKind::argument, names.global, " has ", items, " items along axis ", axis + 1,
           ", which is not a multiple of the ", group, " in ", names.local, ".");
    if (ceil_div(items, group) > limits.groups.at(axis))
      fail(ErrorKind::argument, names.global, " needs ", ceil_div(items, group),
           " work groups along axis ", axis + 1, ", and the device allows ", limits.groups.at(axis),
           ".");
  }
  if (size.local[0] * size.local[1] * size.local[2] > limits.threads)
    fail(ErrorKind::argument, names.local, " is ", extents_text(size.local, size.axes),
         ", but this kernel's work groups may have at most ", limits.threads, " items.");
  return size;
}

void Function::launch(std::span<const Parameter> parameters, std::span<const Argument> arguments,
                      const WorkSize& checked_size) const {
  if (std::ranges::count(checked_size.global, 0) > 0) return;
  entry_->launch(parameters, arguments, checked_size);
  context().device().count_launch();
}

}  // namespace kiln::kernels
