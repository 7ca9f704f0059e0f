// The public functions by name, for R packages, which link to nothing.
#pragma once

namespace kiln::capi {

using AnyFunction = void (*)();
using Finder = AnyFunction (*)(const char*);

// Throws unless `version` is the KILN_API_VERSION that kiln was built with.
Finder finder_for(int version);

}  // namespace kiln::capi
