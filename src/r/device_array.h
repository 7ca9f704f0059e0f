// Arrays whose elements are on a GPU. To R they are ordinary vectors, which are fetched when it
// looks at them and saved as plain numbers.
#pragma once

#include "r/bridge.h"
#include "tensor/storage.h"

namespace kiln::r {

void register_device_arrays(DllInfo* dll);

// With no `dim`. It is an integer vector for f32.
SEXP new_device_array(tensor::Storage storage, const TensorType& type);

// Null for any other object.
Device* device_of_array(SEXP x);
// Null as well if R may have changed the fetched copy.
const tensor::Storage* storage_of_array(SEXP x);
// For elements that are about to change on the device.
void forget_fetched(SEXP x);

}  // namespace kiln::r
