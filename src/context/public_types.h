// The public headers, as the engine itself sees them.
#pragma once

#ifndef KILN_WITHOUT_R
#define KILN_WITHOUT_R
#endif
#include "../inst/include/kiln.h"
