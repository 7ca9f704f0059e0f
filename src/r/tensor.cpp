#include "r/tensor.h"

#include <algorithm>
#include <optional>

#include "core/memory.h"
#include "cpu/cpu_device.h"
#include "gpu/devices.h"
#include "r/device_array.h"

namespace kiln::r {
namespace {

SEXP value_symbol() {
  static SEXP symbol = Rf_install("value");
  return symbol;
}

SEXP tensor_class() {
  static SEXP name = [] {
    SEXP made = Rf_mkString("ag_tensor");
    R_PreserveObject(made);
    MARK_NOT_MUTABLE(made);
    return made;
  }();
  return name;
}

// A plain vector takes the shape of an array of its length, or is a column of that array's height.
// Left as a column, it would broadcast against a row into a matrix that nobody meant.
void fit_vectors(const std::vector<SEXP>& values, std::vector<TensorType>& types) {
  const auto is_vector = [](SEXP x) {
    return TYPEOF(x) == VECSXP ? field(x, "vector") != R_NilValue
                               : Rf_getAttrib(x, R_DimSymbol) == R_NilValue;
  };
  for (int i = 0; i < count(values); ++i) {
    const Index length = types[i].shape.back();
    if (length == 1 || !is_vector(values[i])) continue;
    for (int j = 0; j < count(values); ++j) {
      const Shape& other = types[j].shape;
      if (is_vector(values[j]) || element_count(other) == 1) continue;
      if (element_count(other) == length) types[i].shape = other;
      if (element_count(other) == length || other.back() == length) break;
      fail(ErrorKind::shape, "Can't combine ", tensor::dim_text(other), " with a vector of length ",
           length, ".");
    }
  }
}

}  // namespace

// Rf_inherits() would look up an S4 object's superclasses each time.
SEXP tensor_environment(SEXP x) {
  if (TYPEOF(x) != VECSXP || Rf_xlength(x) != 1 || TYPEOF(VECTOR_ELT(x, 0)) != ENVSXP)
    return nullptr;
  SEXP classes = Rf_getAttrib(x, R_ClassSymbol);
  const bool ours = Rf_xlength(classes) > 0 &&
                    STRING_ELT(classes, Rf_xlength(classes) - 1) == STRING_ELT(tensor_class(), 0);
  return ours ? VECTOR_ELT(x, 0) : nullptr;
}

SEXP variable(SEXP environment, SEXP symbol) {
  return R_existsVarInFrame(environment, symbol) ? Rf_eval(symbol, environment) : R_NilValue;
}

SEXP new_tensor(SEXP value) {
  SEXP tensor = PROTECT(Rf_allocVector(VECSXP, 1));
  SET_VECTOR_ELT(tensor, 0, R_NewEnv(R_EmptyEnv, FALSE, 0));
  Rf_defineVar(value_symbol(), value, VECTOR_ELT(tensor, 0));
  Rf_setAttrib(tensor, R_ClassSymbol, tensor_class());
  // Before R 4.3, `%*%` dispatches only on S4 objects.
  tensor = Rf_asS4(tensor, TRUE, 0);
  UNPROTECT(1);
  return tensor;
}

TensorType type_of_value(SEXP value) {
  const int type = TYPEOF(value);
  if (type != REALSXP && type != INTSXP && type != VECSXP)
    fail(ErrorKind::type, "A tensor is damaged.");
  const bool narrow = type == VECSXP ? word(field(value, "dtype")) == "f32" : type == INTSXP;
  SEXP dim = type == VECSXP ? field(value, "dim") : Rf_getAttrib(value, R_DimSymbol);
  const int rank = TYPEOF(dim) == INTSXP ? Rf_length(dim) : 0;
  TensorType found{narrow ? DType::f32 : DType::f64, Shape(std::max(rank, 2), 1)};
  found.shape.back() = Rf_xlength(value);
  for (int axis = 0; axis < rank; ++axis)
    found.shape[found.shape.size() - 1 - axis] = INTEGER(dim)[axis];
  return found;
}

tensor::Storage storage_of_value(SEXP value) {
  if (TYPEOF(value) == VECSXP) {
    fail(ErrorKind::argument,
         "This tensor was made while a function was traced, and has no values. Return it from that "
         "function instead.");
  }
  if (!ALTREP(value)) return {const_cast<void*>(DATAPTR_RO(value))};
  if (const tensor::Storage* storage = storage_of_array(value)) return *storage;
  return {const_cast<void*>(cpp11::safe[DATAPTR_RO](value))};
}

Device& device_of_value(SEXP value) {
  Device* const device = device_of_array(value);
  return device == nullptr ? cpu_device() : *device;
}

SEXP dim_of(const Shape& shape) {
  SEXP dim = Rf_allocVector(INTSXP, count(shape));
  for (int axis = 0; axis < count(shape); ++axis) {
    if (shape[axis] > INT_MAX)
      fail(ErrorKind::memory, "An axis of ", shape[axis], " is too long for R.");
    INTEGER(dim)[count(shape) - 1 - axis] = static_cast<int>(shape[axis]);
  }
  return dim;
}

SEXP value_from(const tensor::Storage& storage, const TensorType& type, Device& device) {
  if (storage.device == &device) {
    // cpp11's protection would count as another reference, and own_value() would copy.
    SEXP value = PROTECT(new_device_array(storage, type));
    Rf_setAttrib(value, R_DimSymbol, PROTECT(dim_of(type.shape)));
    UNPROTECT(2);
    return value;
  }
  // Nothing below allocates from R, so the value needs no protection.
  SEXP value = allocate_value(type, device);
  tensor::copy(storage, storage_of_value(value), type.bytes());
  return value;
}

SEXP allocate_value(const TensorType& type, Device& device) {
  if (device.limits().separate_memory)
    return value_from(tensor::Storage::make(device, type.bytes()), type, device);
  const SEXPTYPE kind = type.dtype == DType::f32 ? INTSXP : REALSXP;
  const Index length = element_count(type.shape);
  const bool large = length > (1 << 18);
  if (large) require_memory(type.bytes(), "The result");
  SEXP dim = PROTECT(dim_of(type.shape));
  SEXP value =
      PROTECT(large ? cpp11::safe[Rf_allocVector](kind, length) : Rf_allocVector(kind, length));
  Rf_setAttrib(value, R_DimSymbol, dim);
  if (large) prefer_huge_pages(storage_of_value(value).data, type.bytes());
  UNPROTECT(2);
  return value;
}

SEXP own_value(SEXP environment, SEXP symbol) {
  SEXP value = variable(environment, symbol);
  if (!MAYBE_SHARED(value) && !ALTREP(value)) return value;
  const tensor::Storage* const resident = storage_of_array(value);
  if (!MAYBE_SHARED(value) && resident != nullptr && resident->owner.use_count() == 1) {
    forget_fetched(value);
    return value;
  }
  const TensorType type = type_of_value(value);
  SEXP copy = PROTECT(allocate_value(type, device_of_value(value)));
  tensor::copy(storage_of_value(value), storage_of_value(copy), type.bytes());
  Rf_defineVar(symbol, copy, environment);
  UNPROTECT(1);
  return copy;
}

SEXP Call::plain_value(SEXP x) {
  const int type = TYPEOF(x);
  const bool coded = Rf_isObject(x) && (Rf_inherits(x, "factor") || Rf_inherits(x, "integer64"));
  if ((type != REALSXP && type != INTSXP && type != LGLSXP) || coded) {
    fail(ErrorKind::type, "An operand must be a tensor or plain numbers, not ",
         Rf_isObject(x) ? CHAR(STRING_ELT(Rf_getAttrib(x, R_ClassSymbol), 0)) : Rf_type2char(type),
         ".");
  }
  return type == REALSXP ? x : protect(cpp11::safe[Rf_coerceVector](x, REALSXP));
}

Call::Call(SEXP name, SEXP operands, SEXP parameters, DType usual, SEXP usual_device) {
  const tensor::Operation& operation = tensor::operation_named(CHAR(STRING_ELT(name, 0)));
  values = elements(operands);
  std::vector<TensorType> types;
  types.reserve(values.size());
  // Plain numbers take the type of the tensors beside them, and f64 wins over f32.
  std::optional<DType> dtype;
  Device* device = nullptr;
  for (SEXP& value : values) {
    SEXP environment = tensor_environment(value);
    value = environment == nullptr ? plain_value(value) : variable(environment, value_symbol());
    types.push_back(type_of_value(value));
    if (device == nullptr) device = device_of_array(value);
    const bool counts = environment != nullptr &&
                        (operation.kind != tensor::Operation::indexed || types.size() > 1) &&
                        field(value, "plain") == R_NilValue;
    if (counts && dtype != DType::f64) dtype = types.back().dtype;
  }
  if (operation.kind == tensor::Operation::elementwise) fit_vectors(values, types);
  if (device == nullptr)
    device = dtype || usual_device == R_NilValue ? &cpu_device() : &find_device(word(usual_device));
  plan = tensor::Plan::find(operation, types, numbers(parameters), dtype.value_or(usual), *device);
}

}  // namespace kiln::r
