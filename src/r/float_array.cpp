// An ALTREP class. data1 is list(a handle to the floats, shape), never changed and so shared by
// duplicates. data2 holds doubles once R has asked for a pointer; R may write there, so they then
// take over.
#include "r/float_array.h"

#include <R_ext/Altrep.h>

#include <cmath>
#include <cpp11/declarations.hpp>
#include <cstring>
#include <utility>

#include "core/memory.h"
#include "core/pages.h"
#include "r/hidden_memory.h"

namespace kiln::r {
namespace {

// Serialised as list(version, little-endian f32 in row-major order, shape).
constexpr int state_version = 1;
R_altrep_class_t float_class;

// In R's own heap, a fit's results would set off a full collection, which can outlast the fit.
HiddenMemory in_weights(512 << 20);

}  // namespace

class Floats {
 public:
  explicit Floats(Index bytes)
      : claim_(in_weights, bytes),
        alignment_(std::align_val_t(bytes < 4 * huge_page ? cache_line : huge_page)),
        data_(::operator new(bytes, alignment_)) {
    prefer_huge_pages(data_, bytes);
  }
  ~Floats() { ::operator delete(data_, alignment_); }
  float* data() const { return static_cast<float*>(data_); }
  Index size() const { return claim_.bytes() / static_cast<Index>(sizeof(float)); }

 private:
  HiddenMemory::Claim claim_;
  std::align_val_t alignment_;
  void* data_;
};

namespace {

const Floats& floats_of(SEXP x) {
  return *static_cast<Floats*>(own_handle_contents(VECTOR_ELT(R_altrep_data1(x), 0)));
}

R_xlen_t length_of(SEXP x) { return floats_of(x).size(); }

// Visits R's positions from `first` on, with the row-major position of each.
template <class Visit>
void each_position(SEXP shape, Index first, Index size, const Visit& visit) {
  if (size == 0) return;
  const int rank = Rf_length(shape);
  const int* extents = INTEGER(shape);
  Index index[max_rank];
  Index strides[max_rank];
  Index position = 0;
  for (Index axis = rank - 1, stride = 1; axis >= 0; stride *= extents[axis--])
    strides[axis] = stride;
  for (int axis = 0; axis < rank; first /= extents[axis++]) {
    index[axis] = first % extents[axis];
    position += index[axis] * strides[axis];
  }
  for (Index i = 0; i < size; ++i) {
    visit(i, position);
    for (int axis = 0; axis < rank; ++axis) {
      position += strides[axis];
      if (++index[axis] < extents[axis]) break;
      position -= std::exchange(index[axis], 0) * strides[axis];
    }
  }
}

R_xlen_t read_region(SEXP x, R_xlen_t first, R_xlen_t size, double* to) {
  size = std::min(size, length_of(x) - first);
  if (SEXP doubles = R_altrep_data2(x); doubles != R_NilValue) {
    std::copy_n(REAL(doubles) + first, size, to);
  } else {
    const float* floats = floats_of(x).data();
    each_position(VECTOR_ELT(R_altrep_data1(x), 1), first, size,
                  [&](Index i, Index position) { to[i] = floats[position]; });
  }
  return size;
}

double read_element(SEXP x, R_xlen_t index) {
  double value = 0;
  read_region(x, index, 1, &value);
  return value;
}

void* data_pointer(SEXP x, Rboolean /*writable*/) {
  if (R_altrep_data2(x) == R_NilValue) {
    SEXP doubles = PROTECT(Rf_allocVector(REALSXP, length_of(x)));
    read_region(x, 0, length_of(x), REAL(doubles));
    R_set_altrep_data2(x, doubles);
    UNPROTECT(1);
  }
  return REAL(R_altrep_data2(x));
}

const void* data_pointer_if_any(SEXP x) {
  return R_altrep_data2(x) == R_NilValue ? nullptr : REAL(R_altrep_data2(x));
}

SEXP duplicate(SEXP x, Rboolean /*deep*/) {
  return R_altrep_data2(x) == R_NilValue ? R_new_altrep(float_class, R_altrep_data1(x), R_NilValue)
                                         : nullptr;
}

std::shared_ptr<Floats> new_floats(const Shape& shape) {
  const Index bytes = TensorType{DType::f32, shape}.bytes();
  require_memory(bytes, "`model`");
  return std::make_shared<Floats>(bytes);
}

cpp11::sexp array_of(std::shared_ptr<Floats> floats, SEXP shape) {
  const cpp11::sexp handle = make_handle(std::move(floats), "weight");
  const cpp11::sexp contents = cpp11::safe[Rf_allocVector](VECSXP, 2);
  SET_VECTOR_ELT(contents, 0, handle);
  SET_VECTOR_ELT(contents, 1, cpp11::safe[Rf_duplicate](shape));
  return cpp11::safe[R_new_altrep](float_class, contents, R_NilValue);
}

SEXP serialized_state(SEXP x) {
  if (R_altrep_data2(x) != R_NilValue) return nullptr;
  const R_xlen_t bytes = length_of(x) * static_cast<Index>(sizeof(float));
  SEXP state = PROTECT(Rf_allocVector(VECSXP, 3));
  SET_VECTOR_ELT(state, 0, Rf_ScalarInteger(state_version));
  SET_VECTOR_ELT(state, 1, Rf_allocVector(RAWSXP, bytes));
  SET_VECTOR_ELT(state, 2, VECTOR_ELT(R_altrep_data1(x), 1));
  std::memcpy(RAW(VECTOR_ELT(state, 1)), floats_of(x).data(), bytes);
  UNPROTECT(1);
  return state;
}

SEXP unserialize(SEXP /*class*/, SEXP state) {
  if (TYPEOF(state) != VECSXP || Rf_length(state) != 3 ||
      Rf_asInteger(VECTOR_ELT(state, 0)) != state_version) {
    Rf_error("These weights were saved by a newer kiln. Update the package.");
  }
  SEXP bytes = VECTOR_ELT(state, 1);
  SEXP shape = VECTOR_ELT(state, 2);
  double size = TYPEOF(shape) == INTSXP && Rf_length(shape) <= max_rank ? sizeof(float) : NAN;
  for (int axis = 0; size > 0 && axis < Rf_length(shape); ++axis) size *= INTEGER(shape)[axis];
  if (TYPEOF(bytes) != RAWSXP || size != static_cast<double>(Rf_xlength(bytes))) {
    Rf_error("These kiln weights are damaged.");
  }
  BEGIN_CPP11
  return guarded([&]() -> SEXP {
    const cpp11::sexp array = array_of(std::make_shared<Floats>(Rf_xlength(bytes)), shape);
    std::memcpy(floats_of(array).data(), RAW(bytes), Rf_xlength(bytes));
    return array;
  });
  END_CPP11
}

}  // namespace

void register_float_arrays(DllInfo* dll) {
  float_class = R_make_altreal_class("kiln_floats", "kiln", dll);
  R_set_altrep_Length_method(float_class, length_of);
  R_set_altrep_Duplicate_method(float_class, duplicate);
  R_set_altrep_Serialized_state_method(float_class, serialized_state);
  R_set_altrep_Unserialize_method(float_class, unserialize);
  R_set_altvec_Dataptr_method(float_class, data_pointer);
  R_set_altvec_Dataptr_or_null_method(float_class, data_pointer_if_any);
  R_set_altreal_Elt_method(float_class, read_element);
  R_set_altreal_Get_region_method(float_class, read_region);
}

bool is_float_array(SEXP x) {
  return ALTREP(x) && R_altrep_inherits(x, float_class) && R_altrep_data2(x) == R_NilValue;
}

std::shared_ptr<Floats> reserve_floats(const Shape& shape) {
  std::shared_ptr<Floats> floats = new_floats(shape);
  touch_pages(floats->data(), floats->size() * size_of(DType::f32));
  return floats;
}

FloatArray new_float_array(const Shape& shape, std::shared_ptr<Floats> reserved) {
  const cpp11::sexp extents = integers(shape);
  const cpp11::sexp array = array_of(reserved ? std::move(reserved) : new_floats(shape), extents);
  if (count(shape) > 1) cpp11::safe[Rf_setAttrib](array, R_DimSymbol, extents);
  return {array, floats_of(array).data(), shape};
}

FloatArray as_float_array(SEXP x) {
  SEXP dim = Rf_getAttrib(x, R_DimSymbol);
  const Shape extents = dim == R_NilValue ? Shape{Rf_xlength(x)} : shape(dim);
  if (is_float_array(x) && shape(VECTOR_ELT(R_altrep_data1(x), 1)) == extents) {
    return {x, floats_of(x).data(), extents};
  }
  if (!Rf_isNumeric(x) || count(extents) > max_rank) {
    fail(ErrorKind::type, "A weight must be a numeric array.");
  }
  const cpp11::sexp doubles = cpp11::safe[Rf_coerceVector](x, REALSXP);
  const double* from = cpp11::safe[REAL](doubles);
  FloatArray result = new_float_array(extents);
  each_position(
      VECTOR_ELT(R_altrep_data1(result.array), 1), 0, Rf_xlength(x),
      [&](Index i, Index position) { result.data[position] = static_cast<float>(from[i]); });
  return result;
}

}  // namespace kiln::r
