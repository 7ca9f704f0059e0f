// Two ALTREP classes. data1 is a handle to the storage; data2 is the copy on the host, once
// fetched.
#include "r/device_array.h"

#include <R_ext/Altrep.h>

#include <cpp11/declarations.hpp>

#include "gpu/devices.h"
#include "r/hidden_memory.h"

namespace kiln::r {
namespace {

R_altrep_class_t doubles_class;
R_altrep_class_t floats_class;

HiddenMemory on_devices(128 << 20);

struct Contents {
  Contents(tensor::Storage storage, const TensorType& type)
      : claim(on_devices, type.bytes()),
        storage(std::move(storage)),
        length(element_count(type.shape)) {}
  HiddenMemory::Claim claim;
  tensor::Storage storage;
  Index length;
  bool exposed = false;
};

Contents& contents_of(SEXP x) {
  return *static_cast<Contents*>(handle_contents(R_altrep_data1(x), "array").get());
}

SEXP fetched(SEXP x) {
  BEGIN_CPP11
  return guarded([&] {
    if (R_altrep_data2(x) == R_NilValue) {
      const cpp11::sexp copy = cpp11::safe[Rf_allocVector](TYPEOF(x), contents_of(x).length);
      tensor::copy(contents_of(x).storage, {const_cast<void*>(DATAPTR_RO(copy))},
                   contents_of(x).claim.bytes());
      R_set_altrep_data2(x, copy);
    }
    return R_altrep_data2(x);
  });
  END_CPP11
}

void* fetched_pointer(SEXP x, Rboolean writable) {
  void* const data = const_cast<void*>(DATAPTR_RO(fetched(x)));
  contents_of(x).exposed |= writable == TRUE;
  return data;
}

}  // namespace

void register_device_arrays(DllInfo* dll) {
  doubles_class = R_make_altreal_class("kiln_device_doubles", "kiln", dll);
  floats_class = R_make_altinteger_class("kiln_device_floats", "kiln", dll);
  for (const R_altrep_class_t& each : {doubles_class, floats_class}) {
    R_set_altrep_Length_method(each, [](SEXP x) -> R_xlen_t { return contents_of(x).length; });
    R_set_altvec_Dataptr_method(each, fetched_pointer);
  }
  R_set_altreal_Elt_method(doubles_class, [](SEXP x, R_xlen_t i) { return REAL(fetched(x))[i]; });
  R_set_altinteger_Elt_method(floats_class,
                              [](SEXP x, R_xlen_t i) { return INTEGER(fetched(x))[i]; });
  gpu::GpuDevice::reclaim = [] { cpp11::safe[R_gc](); };
}

SEXP new_device_array(tensor::Storage storage, const TensorType& type) {
  const cpp11::sexp handle =
      make_handle(std::make_shared<Contents>(std::move(storage), type), "array");
  return R_new_altrep(type.dtype == DType::f32 ? floats_class : doubles_class, handle, R_NilValue);
}

Device* device_of_array(SEXP x) {
  const bool ours =
      ALTREP(x) && (R_altrep_inherits(x, floats_class) || R_altrep_inherits(x, doubles_class));
  return ours ? contents_of(x).storage.device : nullptr;
}

const tensor::Storage* storage_of_array(SEXP x) {
  return device_of_array(x) == nullptr || contents_of(x).exposed ? nullptr
                                                                 : &contents_of(x).storage;
}

void forget_fetched(SEXP x) { R_set_altrep_data2(x, R_NilValue); }

}  // namespace kiln::r
