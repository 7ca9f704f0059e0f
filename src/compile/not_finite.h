#pragma once

namespace kiln {

// Thrown by a form from Device::for_inference() that is right only for finite numbers, when it
// meets another. The caller runs the work again without such forms.
struct NotFinite {};

}  // namespace kiln
