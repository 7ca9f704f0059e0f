#if defined(KILN_TARGET) && defined(__clang__)
KILN_PRAGMA(clang attribute pop)
#elif defined(KILN_TARGET)
KILN_PRAGMA(GCC pop_options)
#endif
