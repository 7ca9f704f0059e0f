#pragma once

namespace kiln::r {

// Defines the tensor operations that run on R's LAPACK.
void register_linear_algebra();

}  // namespace kiln::r
