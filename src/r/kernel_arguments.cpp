#include "r/kernel_arguments.h"

#include <cmath>

#include "core/memory.h"
#include "r/device_array.h"

namespace kiln::r {
namespace {

using kernels::Element;
using Kind = kernels::Parameter::Kind;

bool has_class(SEXP x, const char* name) { return Rf_isObject(x) && Rf_inherits(x, name); }

// `x` is plain numbers, or a tensor whose elements R has or can fetch.
kernels::HostArray host_array(SEXP x, const std::string& label) {
  SEXP value = tensor_value(x);
  const int type = TYPEOF(value == nullptr ? x : value);
  if (x == R_NilValue) fail(ErrorKind::argument, label, " is missing.");
  if ((type != REALSXP && type != INTSXP && type != LGLSXP && type != RAWSXP) ||
      (value == nullptr && (has_class(x, "factor") || has_class(x, "kiln_output")))) {
    fail(ErrorKind::type, label, " must be numbers or a tensor, not ",
         Rf_isObject(x) ? CHAR(STRING_ELT(Rf_getAttrib(x, R_ClassSymbol), 0)) : Rf_type2char(type),
         ".");
  }
  Element element = type == RAWSXP ? Element::u8 : (value == nullptr ? Element::i32 : Element::f32);
  if (type == REALSXP)
    element = value == nullptr && has_class(x, "integer64") ? Element::i64 : Element::f64;
  if (value != nullptr) x = value;
  return {element, const_cast<void*>(ALTREP(x) ? cpp11::safe[DATAPTR_RO](x) : DATAPTR_RO(x)),
          Rf_xlength(x)};
}

// Returns the number of axes.
int read_extents(SEXP x, double least, const char* name, kernels::Extents& extents) {
  const bool numeric = (TYPEOF(x) == REALSXP || TYPEOF(x) == INTSXP) && !Rf_isObject(x);
  const std::vector<double> values =
      numeric && Rf_xlength(x) <= 3 ? numbers(x) : numbers(R_NilValue);
  if (values.empty() || !std::ranges::all_of(values, [&](double value) {
        return value >= least && value < 0x1p53 && value == std::floor(value);
      }))
    fail(ErrorKind::argument, name, " must be 1 to 3 whole numbers of at least ", least, ".");
  extents.fill(1);
  std::ranges::copy(values, extents.begin());
  return count(values);
}

}  // namespace

SEXP tensor_value(SEXP x) {
  static SEXP symbol = Rf_install("value");
  SEXP environment = tensor_environment(x);
  return environment == nullptr ? nullptr : variable(environment, symbol);
}

Index length_of_argument(SEXP x) {
  if (SEXP value = tensor_value(x)) return Rf_xlength(value);
  return has_class(x, "kiln_output") ? element_count(shape(x)) : Rf_xlength(x);
}

kernels::WorkSize work_size_from(SEXP global, SEXP local, kernels::SizeNames names) {
  kernels::WorkSize size;
  if (global != R_NilValue) size.axes = read_extents(global, 0, names.global, size.global);
  if (local != R_NilValue)
    size.axes = std::max(size.axes, read_extents(local, 1, names.local, size.local));
  const auto [x, y, z] = size.global;
  if (static_cast<double>(x) * static_cast<double>(y) * static_cast<double>(z) >= 0x1p53)
    fail(ErrorKind::argument, names.global, " has 2^53 items or more.");
  return size;
}

tensor::Storage in_type(const tensor::Storage& storage, const TensorType& type, DType dtype,
                        Device& device) {
  if (type.dtype == dtype) return storage;
  const std::array memory{storage,
                          tensor::Storage::make(device, TensorType{dtype, type.shape}.bytes())};
  tensor::Plan::find(tensor::operation_named("copy"), {type}, {}, dtype, device)->run(memory);
  return memory[1];
}

KernelArguments::KernelArguments(const kernels::Function& function,
                                 std::span<const kernels::Parameter> parameters, SEXP given)
    : function_(function),
      parameters_(parameters),
      device_(function.context().device()),
      arguments_(parameters.size()),
      arrays_(parameters.size()) {
  for (int i = 0; i < count(parameters); ++i) {
    const kernels::Parameter& parameter = parameters[i];
    SEXP x = VECTOR_ELT(given, i);
    if (parameter.kind == Kind::array) {
      pass_array(i, x);
    } else {
      arguments_[i] = function.by_value(parameter, host_array(x, parameter.label));
    }
  }
}

void KernelArguments::allocate(int i) {
  function_.check_length(parameters_[i], arrays_[i].length);
  arguments_[i].bytes = arrays_[i].length * size_of(parameters_[i].element);
  if (arrays_[i].storage.data == nullptr)
    arrays_[i].storage = tensor::Storage::make(device_, arguments_[i].bytes);
  arguments_[i].buffer = arrays_[i].storage.address().buffer;
}

void KernelArguments::pass_array(int i, SEXP x) {
  const kernels::Parameter& parameter = parameters_[i];
  Array& array = arrays_[i];
  SEXP value = tensor_value(x);
  if (value == nullptr && has_class(x, "kiln_output")) {
    if (!parameter.written)
      fail(ErrorKind::argument, parameter.label, " is an input, so it can't be a `kiln_output()`.");
    array.shape = shape(x);
    array.length = element_count(array.shape);
    std::ranges::reverse(array.shape);
    if (array.shape.size() == 1) array.shape.clear();
    allocate(i);
    return device_.zero(array.storage.address(), round_up(arguments_[i].bytes, 4));
  }
  array.shape = shape(Rf_getAttrib(value == nullptr ? x : value, R_DimSymbol));
  std::ranges::reverse(array.shape);
  if (value != nullptr) {
    const Device* const home = device_of_array(value);
    if (home != nullptr && home->name() != device_.name())
      fail(ErrorKind::device, parameter.label, " is on ", home->name(), ", but the kernel runs on ",
           device_.name(), ". Move it with `ag_to_device()`.");
    if (home == &device_ && is_float(parameter.element) && storage_of_array(value) != nullptr)
      return pass_resident(i, value);
  }
  const kernels::HostArray from = host_array(x, parameter.label);
  array.length = from.length;
  array.element = from.element;
  allocate(i);
  kernels::upload(from, parameter.element, device_, array.storage.address(), parameter.label);
}

void KernelArguments::pass_resident(int i, SEXP value) {
  Array& array = arrays_[i];
  // A collection may run below, so this is no reference.
  const tensor::Storage own = *storage_of_array(value);
  const DType dtype = parameters_[i].element == Element::f32 ? DType::f32 : DType::f64;
  const bool same_type = (TYPEOF(value) == INTSXP) == (dtype == DType::f32);
  const bool needs_copy = same_type && parameters_[i].written;
  array.length = Rf_xlength(value);
  if (!needs_copy)
    array.storage = same_type ? own : in_type(own, type_of_value(value), dtype, device_);
  allocate(i);
  if (needs_copy) tensor::copy(own, array.storage, arguments_[i].bytes);
}

SEXP KernelArguments::as_vector(int i, bool with_dim) const {
  const Array& array = arrays_[i];
  const Element element = parameters_[i].element;
  Element to = element == Element::i32 || size_of(element) < 4 ? Element::i32 : Element::f64;
  if (element == array.element && (element == Element::u8 || element == Element::i64)) to = element;
  const SEXPTYPE type = to == Element::u8 ? RAWSXP : (to == Element::i32 ? INTSXP : REALSXP);
  const Index bytes = array.length * size_of(to);
  if (bytes > huge_page) require_memory(bytes, "The result");
  const cpp11::sexp result = cpp11::safe[Rf_allocVector](type, array.length);
  void* const data = const_cast<void*>(DATAPTR_RO(result));
  if (bytes > huge_page) prefer_huge_pages(data, bytes);
  kernels::download(device_, array.storage.address(), element, {to, data, array.length},
                    parameters_[i].label);
  if (with_dim && !array.shape.empty())
    Rf_setAttrib(result, R_DimSymbol, cpp11::sexp(dim_of(array.shape)));
  if (to == Element::i64) result.attr("class") = "integer64";
  return result;
}

SEXP KernelArguments::as_tensor(int i) const {
  const Array& array = arrays_[i];
  const TensorType type{parameters_[i].element == Element::f32 ? DType::f32 : DType::f64,
                        array.shape.size() < 2 ? Shape{1, array.length} : array.shape};
  SEXP tensor = new_tensor(PROTECT(value_from(array.storage, type, device_)));
  UNPROTECT(1);
  return tensor;
}

}  // namespace kiln::r
