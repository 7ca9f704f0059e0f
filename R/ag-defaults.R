# A tensor's device, and the device and type that new tensors take.

device_of <- function(x) cpp_device_of(state_of(x)$value)

# The exact name. Eager work is too small for "auto" to pick a GPU.
tensor_device <- function(device) {
  device <- check_backend(device, "device")
  if (device == "auto") "cpu" else cpp_find_device(device)
}

# ggmlR's scripts compare with "gpu", so the device that this names goes by it.
shown_device <- function(device) {
  if (device == "cpu") {
    return(device)
  }
  fastest <- tryCatch(cpp_find_device("gpu"), kiln_error_device = function(error) "")
  if (device == fastest) "gpu" else device
}

usual_dtype <- function(device) the$chosen_dtype %||% if (device == "cpu") "f64" else "f32"

# cpp_op() reads `narrow` and `gpu`.
set_tensor_defaults <- function(device, chosen_dtype) {
  list2env(list(chosen_dtype = chosen_dtype, device = device), the)
  the$gpu <- if (device != "cpu") device
  the$dtype <- usual_dtype(device)
  the$narrow <- the$dtype != "f64"
}

# Until the calling function ends.
local_tensor_defaults <- function(device = the$device, dtype = the$chosen_dtype) {
  restore <- as.call(list(set_tensor_defaults, the$device, the$chosen_dtype))
  do.call(on.exit, list(restore, add = TRUE), envir = parent.frame())
  set_tensor_defaults(device, dtype)
}
