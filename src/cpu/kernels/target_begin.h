// Code from here to target_end.h may use the instructions that KILN_TARGET names.
#define KILN_PRAGMA_TEXT(text) _Pragma(#text)
#define KILN_PRAGMA(text) KILN_PRAGMA_TEXT(text)
// R compiles at -O2, which leaves small loops rolled and their vectors in memory.
#define KILN_UNROLL KILN_PRAGMA(GCC unroll 32)
#define KILN_INLINE [[gnu::always_inline]] inline

#if defined(KILN_TARGET) && defined(__clang__)
KILN_PRAGMA(clang attribute push(__attribute__((target(KILN_TARGET))), apply_to = function))
#elif defined(KILN_TARGET)
KILN_PRAGMA(GCC push_options)
KILN_PRAGMA(GCC target(KILN_TARGET))
#endif
