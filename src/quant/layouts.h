// Where each block format keeps its codes and scales. Whoever includes this defines KILN_LAYOUT,
// and so gets the same statements as scalar code, as vector code with a row in each lane, or as
// text for a GPU. They use only what C++ and GLSL have in common.
//
// A layout unpacks unit `u` of a block, which is its elements from 32 u on. It sets `c`, eight
// words of four codes each; and `scale` and `least` for each half of the unit, of which only the
// first counts where a group is the whole unit. It is given:
//   W                 a type of 32 bits, with no sign
//   WORD(at)          the four bytes of the block from `at` on
//   WORDS(array, at)  reads four such words
//   HALF(w), REAL(w), FROM_BITS(w)   a float: from the low 16 bits, a signed integer, or all bits
//   BOOK(w)           a word of the format's code book
//   LEVELS(w)         for each of the four bytes, that byte of the code book
//   EACH(i, n)        an unrolled loop

// clang-format off
#ifndef KILN_NIBBLES
#define KILN_NIBBLES(w) ((w) & 0x0f0f0f0fu)
#define KILN_BYTE(at) (WORD((at) - 3u) >> 24u)
#define KILN_SHORT(at) (WORD((at) - 2u) >> 16u)
// The low four bits, one in each byte.
#define KILN_SPREAD(w) (((w) & 15u) * 0x00204081u & 0x01010101u)
// Negates the bytes, none of them zero, that the low four bits mark.
#define KILN_NEGATE(w, signs) (((w) ^ KILN_SPREAD(signs) * 255u) + KILN_SPREAD(signs))
// Declares `signs`: the low seven bits, and an eighth that makes their number even.
#define KILN_EVEN_SIGNS(w)                                           \
  W signs = (w) & 127u;                                              \
  W parity = signs ^ signs << 4u;                                    \
  parity ^= parity << 2u;                                            \
  signs |= (parity ^ parity << 1u) & 128u;
// Sixteen bytes whose low nibbles come first.
#define KILN_SPLIT_NIBBLES(at)                                       \
  W q[4];                                                            \
  WORDS(q, at);                                                      \
  EACH(i, 4u) { c[i] = KILN_NIBBLES(q[i]); c[i + 4u] = KILN_NIBBLES(q[i] >> 4u); }
// Applies `assign` with the bits under `mask` of 32 bytes, shifted down by `from` and up by `to`.
#define KILN_PLANE(assign, at, from, mask, to)                       \
  EACH(side, 2u) {                                                   \
    W q[4];                                                          \
    WORDS(q, (at) + 16u * side);                                     \
    EACH(i, 4u) c[4u * side + i] assign (q[i] >> (from) & (mask) * 0x01010101u) << (to); \
  }
// Two halves, then eight scales and eight least values of six bits each.
#define KILN_SIX_BIT_SCALES                                                              \
  W head[4];                                                                             \
  WORDS(head, 0u);                                                                       \
  W scales = u < 4u ? head[1] : KILN_NIBBLES(head[3]) | (head[1] >> 2u & 0x30303030u);   \
  W leasts = u < 4u ? head[2] : KILN_NIBBLES(head[3] >> 4u) | (head[2] >> 2u & 0x30303030u); \
  scale[0] = HALF(head[0]) * REAL(scales >> u % 4u * 8u & 63u);                          \
  least[0] = HALF(head[0] >> 16u) * REAL(leasts >> u % 4u * 8u & 63u);
// Point `index` of a book of eight codes, with the signs in the low byte of `signs`.
#define KILN_SIGNED_POINT(i, index, signs)                           \
  c[2u * (i)] = KILN_NEGATE(BOOK((index) * 2u), signs);              \
  c[2u * (i) + 1u] = KILN_NEGATE(BOOK((index) * 2u + 1u), (signs) >> 4u);
// A point of the ternary book, moved up by an eighth of a step, or down if `down` is 1.
#define KILN_SHIFTED_POINT(i, index, down)                           \
  EACH(side, 2u) c[2u * (i) + side] = BOOK((index) * 2u + side) + ((down) ^ 1u) * 0x02020202u;
#endif

KILN_LAYOUT(q4_0,
  KILN_SPLIT_NIBBLES(2u)
  scale[0] = HALF(WORD(0u));
)
KILN_LAYOUT(q4_1,
  KILN_SPLIT_NIBBLES(4u)
  scale[0] = HALF(WORD(0u));
  least[0] = -HALF(WORD(0u) >> 16u);
)
KILN_LAYOUT(q5_0,
  KILN_SPLIT_NIBBLES(6u)
  W high = WORD(2u);
  EACH(i, 8u) c[i] |= KILN_SPREAD(high >> 4u * i) << 4u;
  scale[0] = HALF(WORD(0u));
)
KILN_LAYOUT(q5_1,
  KILN_SPLIT_NIBBLES(8u)
  W high = WORD(4u);
  EACH(i, 8u) c[i] |= KILN_SPREAD(high >> 4u * i) << 4u;
  scale[0] = HALF(WORD(0u));
  least[0] = -HALF(WORD(0u) >> 16u);
)
KILN_LAYOUT(q8_0,
  KILN_PLANE(=, 2u, 0u, 255u, 0u)
  scale[0] = HALF(WORD(0u));
)
KILN_LAYOUT(q8_1,
  KILN_PLANE(=, 4u, 0u, 255u, 0u)
  scale[0] = HALF(WORD(0u));
)
KILN_LAYOUT(q2_K,
  KILN_PLANE(=, 16u + u / 4u * 32u, u % 4u * 2u, 3u, 0u)
  W halves = WORD(80u);
  W scales = WORD(2u * u);
  EACH(i, 2u) {
    scale[i] = HALF(halves) * REAL(scales >> 8u * i & 15u);
    least[i] = HALF(halves >> 16u) * REAL(scales >> (8u * i + 4u) & 15u);
  }
)
KILN_LAYOUT(q3_K,
  KILN_PLANE(=, 32u + u / 4u * 32u, u % 4u * 2u, 3u, 0u)
  KILN_PLANE(|=, 0u, u, 1u, 2u)
  W low = WORD(96u + u % 4u * 2u) >> u / 4u * 4u & 0x0f0fu;
  W high = WORD(104u + u % 2u * 2u) >> u / 2u * 2u & 0x0303u;
  EACH(i, 2u) scale[i] = HALF(KILN_SHORT(108u)) * REAL(((low | high << 4u) >> 8u * i & 63u) - 32u);
)
KILN_LAYOUT(q4_K,
  KILN_PLANE(=, 16u + u / 2u * 32u, u % 2u * 4u, 15u, 0u)
  KILN_SIX_BIT_SCALES
)
KILN_LAYOUT(q5_K,
  KILN_PLANE(=, 48u + u / 2u * 32u, u % 2u * 4u, 15u, 0u)
  KILN_PLANE(|=, 16u, u, 1u, 4u)
  KILN_SIX_BIT_SCALES
)
KILN_LAYOUT(q6_K,
  KILN_PLANE(=, u / 4u * 64u + u % 2u * 32u, u / 2u % 2u * 4u, 15u, 0u)
  KILN_PLANE(|=, 128u + u / 4u * 32u, u % 4u * 2u, 3u, 4u)
  W scales = (WORD(192u + u / 2u * 4u) ^ 0x80808080u) >> u % 2u * 16u;
  EACH(i, 2u) scale[i] = HALF(KILN_SHORT(208u)) * REAL((scales >> 8u * i & 255u) - 128u);
)
KILN_LAYOUT(q8_K,
  KILN_PLANE(=, 4u + 32u * u, 0u, 255u, 0u)
  scale[0] = FROM_BITS(WORD(0u));
)
KILN_LAYOUT(iq2_xxs,
  W points = WORD(2u + 8u * u);
  W rest = WORD(6u + 8u * u);
  EACH(i, 4u) {
    KILN_EVEN_SIGNS(rest >> 7u * i)
    KILN_SIGNED_POINT(i, points >> 8u * i & 255u, signs)
  }
  scale[0] = HALF(WORD(0u)) * REAL(rest >> 27u | 1u) * 0.125f;
)
KILN_LAYOUT(iq2_xs,
  EACH(i, 4u) {
    W entry = KILN_SHORT(2u + 8u * u + 2u * i);
    KILN_EVEN_SIGNS(entry >> 9u)
    KILN_SIGNED_POINT(i, entry & 511u, signs)
  }
  W scales = KILN_BYTE(66u + u);
  EACH(i, 2u) scale[i] = HALF(WORD(0u)) * REAL((scales >> 4u * i & 15u) * 2u + 1u) * 0.125f;
)
KILN_LAYOUT(iq2_s,
  W low = WORD(2u + 4u * u);
  W signs = WORD(34u + 4u * u);
  W high = KILN_BYTE(66u + u);
  EACH(i, 4u) {
    KILN_SIGNED_POINT(i, (low >> 8u * i & 255u) | (high >> 2u * i & 3u) << 8u, signs >> 8u * i)
  }
  W scales = KILN_BYTE(74u + u);
  EACH(i, 2u) scale[i] = HALF(WORD(0u)) * REAL((scales >> 4u * i & 15u) * 2u + 1u) * 0.125f;
)
KILN_LAYOUT(iq3_xxs,
  W rest = WORD(66u + 4u * u);
  EACH(i, 4u) {
    W points = KILN_SHORT(2u + 8u * u + 2u * i);
    KILN_EVEN_SIGNS(rest >> 7u * i)
    c[2u * i] = KILN_NEGATE(BOOK(points & 255u), signs);
    c[2u * i + 1u] = KILN_NEGATE(BOOK(points >> 8u), signs >> 4u);
  }
  scale[0] = HALF(WORD(0u)) * REAL(rest >> 27u | 1u) * 0.25f;
)
KILN_LAYOUT(iq3_s,
  W high = KILN_BYTE(66u + u);
  W signs = WORD(74u + 4u * u);
  EACH(i, 8u) {
    W low = WORD(2u + 8u * u + i / 4u * 4u) >> i % 4u * 8u & 255u;
    c[i] = KILN_NEGATE(BOOK(low | (high >> i & 1u) << 8u), signs >> 4u * i);
  }
  scale[0] = HALF(WORD(0u)) * REAL((WORD(106u) >> 4u * u & 15u) * 2u + 1u);
)
KILN_LAYOUT(iq1_s,
  W low = WORD(2u + 4u * u);
  W rest = KILN_SHORT(34u + 2u * u);
  EACH(i, 4u) {
    KILN_SHIFTED_POINT(i, (low >> 8u * i & 255u) | (rest >> 3u * i & 7u) << 8u, rest >> 15u)
  }
  scale[0] = HALF(WORD(0u)) * REAL((rest >> 11u & 14u) + 1u) * 0.125f;
)
KILN_LAYOUT(iq1_m,
  W low = WORD(4u * u);
  W rest = WORD(32u + 2u * u);
  EACH(i, 4u) {
    W nibble = rest >> 4u * i & 15u;
    KILN_SHIFTED_POINT(i, (low >> 8u * i & 255u) | (nibble & 7u) << 8u, nibble >> 3u)
  }
  W first = WORD(48u);
  W second = WORD(52u);
  W joined = (first >> 12u & 15u) | (first >> 24u & 0xf0u) | (second >> 4u & 0xf00u) |
             (second >> 16u & 0xf000u);
  W scales = (u < 4u ? first : second) >> (u / 2u % 2u * 16u + u % 2u * 6u);
  EACH(i, 2u) scale[i] = HALF(joined) * REAL((scales >> 3u * i & 7u) * 2u + 1u) * 0.125f;
)
KILN_LAYOUT(iq4_nl,
  KILN_SPLIT_NIBBLES(2u)
  EACH(i, 8u) c[i] = LEVELS(c[i]);
  scale[0] = HALF(WORD(0u));
)
KILN_LAYOUT(iq4_xs,
  KILN_SPLIT_NIBBLES(8u + 16u * u)
  EACH(i, 8u) c[i] = LEVELS(c[i]);
  W high = WORD(0u) >> (16u + 2u * u) & 3u;
  scale[0] = HALF(WORD(0u)) * REAL(((WORD(4u) >> 4u * u & 15u) | high << 4u) - 32u);
)
// A byte is a fraction of 256 with five digits in base three.
KILN_LAYOUT(tq1_0,
  EACH(i, 8u) {
    u32 place = 8u * u + i;
    u32 digit = place < 40u ? place / 8u : (place < 60u ? place / 4u - 10u : place - 60u);
    u32 power = digit == 4u ? 81u : 0x1b090301u >> 8u * digit & 255u;
    W bytes = WORD(place < 40u ? 4u * i : (place < 60u ? 32u + i % 4u * 4u : 48u));
    W even = (bytes & 0x00ff00ffu) * power & 0x00ff00ffu;
    W odd = (bytes >> 8u & 0x00ff00ffu) * power & 0x00ff00ffu;
    c[i] = (even * 3u >> 8u & 0x00030003u) | (odd * 3u & 0x03000300u);
  }
  scale[0] = HALF(KILN_SHORT(52u));
)
KILN_LAYOUT(tq2_0,
  KILN_PLANE(=, u / 4u * 32u, u % 4u * 2u, 3u, 0u)
  scale[0] = HALF(KILN_SHORT(64u));
)
// The book holds the E2M1 values doubled, so both scales are halved.
KILN_LAYOUT(mxfp4,
  KILN_SPLIT_NIBBLES(1u)
  EACH(i, 8u) c[i] = LEVELS(c[i]);
  W exponent = WORD(0u) & 255u;
  scale[0] = FROM_BITS(exponent < 2u ? (exponent + 1u) << 21u : (exponent - 1u) << 23u);
)
KILN_LAYOUT(nvfp4,
  W q[4];
  WORDS(q, 4u + 16u * u);
  EACH(i, 8u) c[i] = LEVELS(KILN_NIBBLES(q[i / 4u * 2u + i % 2u] >> i / 2u % 2u * 4u));
  EACH(i, 2u) {
    W e4m3 = WORD(0u) >> (16u * u + 8u * i) & 255u;
    scale[i] = HALF(e4m3 == 127u ? e4m3 & 0u : (e4m3 & 127u) << 7u) * 128.0f;
  }
)
KILN_LAYOUT(q1_0,
  W bits = WORD(2u + 4u * u);
  EACH(i, 8u) c[i] = KILN_SPREAD(bits >> 4u * i) * 2u;
  scale[0] = HALF(WORD(0u));
)
KILN_LAYOUT(q2_0,
  EACH(i, 8u) {
    W pairs = WORD(2u + 8u * u + i / 4u * 4u) >> i % 4u * 8u & 255u;
    c[i] = (pairs | pairs << 6u | pairs << 12u | pairs << 18u) & 0x03030303u;
  }
  scale[0] = HALF(WORD(0u));
)
// clang-format on
