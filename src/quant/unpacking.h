// Turns each layout into a struct of that name, in the namespace that includes this. Its function
// `unpack` takes a source of words, which has the members that the macros below name.
#define WORD(at) source.word(at)
#define WORDS(array, at) source.words(array, at)
#define HALF(w) source.half(w)
#define REAL(w) source.real(w)
#define FROM_BITS(w) source.from_bits(w)
#define BOOK(w) source.entry(w)
#define LEVELS(w) source.levels(w)
#define EACH(i, n) _Pragma("GCC unroll 8") for (u32 i = 0; i < (n); ++i)
#define KILN_LAYOUT(name, ...)                                                                    \
  struct name {                                                                                   \
    static constexpr const quant::Format& format = quant::types::named(#name);                    \
    template <class Source, class W, class F>                                                     \
    [[gnu::always_inline]] static void unpack(const Source& source, [[maybe_unused]] u32 u, W* c, \
                                              F* scale, [[maybe_unused]] F* least) {              \
      __VA_ARGS__                                                                                 \
    }                                                                                             \
  };
using u32 = std::uint32_t;
#include "quant/layouts.h"
#undef KILN_LAYOUT
#undef WORD
#undef WORDS
#undef HALF
#undef REAL
#undef FROM_BITS
#undef BOOK
#undef LEVELS
#undef EACH
