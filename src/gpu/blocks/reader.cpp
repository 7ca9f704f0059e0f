#include <numeric>

#include "core/shared_source.h"
#include "gpu/blocks/blocks.h"

namespace kiln::gpu {
namespace {

const char* layout_text(const quant::Format& format) {
  static const std::map<std::string_view, const char*> texts = {
#define KILN_LAYOUT(name, ...) {#name, KILN_TEXT_OF(__VA_ARGS__)},
#include "quant/layouts.h"
#undef KILN_LAYOUT
  };
  return texts.at(format.name);
}

// Blocks may start at any byte, and memory is read in words. Where the compiler can see that a
// field is aligned, the second word drops out.
constexpr const char* unpacking = R"(u32 c[8];
float scale[2];
float least[2];
{
Ix block_at = $start + ($number) / $units * $block_bytes;
Ix word_at = block_at / 4u;
u32 skew = $skew;
u32 u = AS(u32, ($number) % $units);
#define W u32
#define EACH(i, n) UNROLL for (u32 i = 0u; i < n; ++i)
#define STORED(i) AS(u32, $words[word_at + (i)])
#define JOIN(low, high, at) (low >> (skew + (at)) % 4u * 8u | high << 1u << (31u - (skew + (at)) % 4u * 8u))
#define WORD(at) JOIN(STORED((skew + (at)) / 4u), STORED((skew + (at) + 3u) / 4u), at)
#define WORDS(array, at) $read_four
#define HALF FROM_HALF
#define REAL(w) AS(float, AS(i32, w))
#define BOOK(w) AS(u32, $book[w])
#define LEVEL(w, shift) ((BOOK((w) >> (shift + 2u) & 3u) >> ((w) >> shift & 3u) * 8u & 255u) << shift)
#define LEVELS(w) (LEVEL(w, 0u) | LEVEL(w, 8u) | LEVEL(w, 16u) | LEVEL(w, 24u))
$layout
$undefine}
)";

constexpr const char* four_aligned =
    "{ i32 four[4]; LOAD(4, four, 0u, $words, word_at + (at) / 4u); "
    "EACH(n_, 4u) array[n_] = AS(u32, four[n_]); }";
constexpr const char* four_skewed =
    "{ u32 five[5]; EACH(n_, 4u) five[n_] = STORED((skew + (at)) / 4u + n_); "
    "five[4] = STORED((skew + (at) + 15u) / 4u); "
    "EACH(n_, 4u) array[n_] = JOIN(five[n_], five[n_ + 1u], at); }";

}  // namespace

RowReader::RowReader(const quant::Rows& rows, const Memory& memory, Resources& resources)
    : format_(*rows.format), memory_(memory), book_(memory) {
  alignment_ = std::gcd(4 * memory.alignment, rows.start(0, 0, 0));
  for (int axis = 0; axis < 3; ++axis) alignment_ = std::gcd(alignment_, rows.stride_bytes(axis));
  alignment_ = std::gcd(alignment_,
                        format_.is_quantized() ? format_.block_bytes : format_.bytes(rows.width()));
  piece_ = format_.is_quantized() ? quant::unit_size : alignment_ / format_.block_bytes;
  if (const auto book = quant::book_of(format_); !book.empty())
    book_ = resources.constant(DType::i32, std::as_bytes(book));
}

std::string RowReader::unpack(const std::string& start, const std::string& number) const {
  std::string undefine;
  for (const char* name :
       {"W", "EACH", "STORED", "JOIN", "WORD", "WORDS", "HALF", "REAL", "BOOK", "LEVEL", "LEVELS"})
    undefine += text("#undef ", name, "\n");
  return fill(unpacking, {{"start", start},
                          {"number", number},
                          {"units", format_.block_size / quant::unit_size},
                          {"block_bytes", format_.block_bytes},
                          {"skew", alignment_ >= 4 ? "0u" : "AS(u32, block_at % 4u)"},
                          {"words", memory_.name},
                          {"book", book_.name},
                          {"read_four", fill(alignment_ == 16 ? four_aligned : four_skewed,
                                             {{"words", memory_.name}})},
                          {"layout", layout_text(format_)},
                          {"undefine", undefine}});
}

std::string RowReader::decode(const std::string& start, const std::string& number) const {
  const std::string declare = text("float value[", piece_, "];\n");
  if (format_.is_quantized()) {
    return declare + unpack(start, number) +
           unrolled("v", piece_,
                    fill("value[v] = scale[v / $group] * AS(float, (AS(i32, c[v / 4u] << "
                         "(24u - v % 4u * 8u)) >> 24) - $zero)$least;\n",
                         {{"group", Index{format_.group}},
                          {"zero", text(format_.zero)},
                          {"least", format_.has_least
                                        ? " - least[v / " + Text(Index{format_.group}) + "]"
                                        : ""}}));
  }
  const Index words = alignment_ / 4;
  const std::string at = text("(", start, ") / 4u + (", number, ") * ", Text(words));
  if (&format_ == &quant::types::f32) return declare + load({"value"}, memory_, at, words);
  return declare + text("i32 pairs[", words, "];\n") + load({"pairs"}, memory_, at, words) +
         unrolled("v", piece_,
                  &format_ == &quant::types::f16
                      ? "value[v] = FROM_HALF(AS(u32, pairs[v / 2u]) >> v % 2u * 16u);\n"
                      : "value[v] = FROM_BITS(AS(u32, pairs[v / 2u]) >> v % 2u * 16u << 16u);\n");
}

std::string row_start(const quant::Rows& rows, const std::string& outer, const std::string& matrix,
                      const std::string& row) {
  std::string start = "AS(Ix, " + Text(rows.start(0, 0, 0)) + ")";
  int axis = 0;
  for (const std::string& index : {outer, matrix, row}) {
    if (const Index stride = rows.stride_bytes(axis++); stride != 0)
      start += text(" + AS(Ix, ", index, ") * ", Text(stride));
  }
  return start;
}

Index stored_bytes(const KernelSpec& spec) {
  Index bytes = 0;
  for (const Operand& input : spec.inputs)
    bytes = std::max(bytes, input.storage_size * size_of(input.dtype));
  return bytes;
}

}  // namespace kiln::gpu
