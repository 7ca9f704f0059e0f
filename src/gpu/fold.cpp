#include "gpu/fold.h"

#include <bit>
#include <cmath>

namespace kiln::gpu {
namespace {

Index power_above(Index n) {
  return static_cast<Index>(std::bit_ceil(static_cast<std::uint64_t>(n)));
}

// `lanes` threads share an item's terms, `spacing` apart in the block.
struct Lanes {
  Index lanes;
  Index spacing;
};

Lanes choose_lanes(const Fold& fold, Index width) {
  const Index item_runs = power_above(fold.along_terms ? fold.items : fold.items / width);
  const Index term_runs = power_above(fold.along_terms ? fold.terms / width : fold.terms);
  // Eight neighbouring threads fill a memory transaction.
  const Index lanes =
      std::min(term_runs, std::max<Index>(block_threads / item_runs, fold.along_terms ? 8 : 1));
  return {lanes, fold.along_terms ? 1 : block_threads / lanes};
}

}  // namespace

std::string print_fold(const Fold& fold, Resources& resources, const Target& target) {
  Index width = common_width({fold.widest, fold.along_terms ? fold.terms : fold.items});
  while (width > 1 && fold.items * fold.terms / width <= block_threads / 2) width /= 2;
  const Index item_width = fold.along_terms ? 1 : width;
  const Index term_width = width / item_width;
  const auto [lanes, spacing] = choose_lanes(fold, width);
  const double identity = fold.fn == Fn::add ? 0 : (fold.fn == Fn::max ? -INFINITY : INFINITY);
  const auto take = [&](const std::string& total, const std::string& more) {
    return text(total, " = ", resources.call(fold.fn, fold.dtype, total + ", " + more), ";\n");
  };

  std::string combine;
  Index distance = spacing;
  for (; distance < std::min(lanes * spacing, target.subgroup); distance *= 2)
    combine +=
        unrolled("v", item_width, take("total[v]", text("EXCHANGE(total[v], ", distance, ")")));
  if (distance < lanes * spacing) {
    const Memory partial = resources.shared(fold.dtype, block_threads * item_width);
    const std::string other =
        partial.at(fill("v * $threads + THREAD + j * $distance + $distance",
                        {{"threads", block_threads}, {"distance", distance}}));
    combine +=
        fill("if (pass > 0u) BARRIER;\n$give BARRIER;\nif (lane == 0u) {\n$gather}\n",
             {{"give",
               unrolled("v", item_width,
                        partial.at("v * " + Text(block_threads) + " + THREAD") + " = total[v];\n")},
              {"gather", text("UNROLL_BY(8) for (u32 j = 0u; j < ", lanes * spacing / distance - 1,
                              "u; ++j)\n", unrolled("v", item_width, take("total[v]", other)))}});
  }
  const Index columns = block_threads / lanes;
  return fill(
      R"(for (u32 pass = 0u; pass < $passes; ++pass) {
u32 lane = THREAD / $spacing % $lanes;
u32 nth = (pass * $columns + $column) * $item_width;
Ix item = $first_item + nth;
bool live = nth < $items && item < $item_limit;
$T total[$item_width];
$clear
if (live) {
UNROLL_BY($unroll) for (u32 step = 0u; step < $steps; ++step) {
  u32 own = (step * $lanes + lane) * $term_width;
  Ix term = $first_term + own;
  if ($guard) {
  $T value[$width];
  $term$take}
}
}
$combine
if (live && lane == 0u) {
$T value[$item_width];
$hand_over$finish}
}
)",
      {{"T", type_name(fold.dtype)},
       {"passes", ceil_div(fold.items, columns * item_width)},
       {"spacing", spacing},
       {"lanes", lanes},
       {"columns", columns},
       {"column", (fold.along_terms ? "THREAD / " + Text(lanes) : "THREAD % " + Text(columns))},
       {"item_width", item_width},
       {"term_width", term_width},
       {"width", width},
       {"first_item", fold.first_item},
       {"first_term", fold.first_term},
       {"items", fold.items},
       {"item_limit", fold.item_limit},
       {"steps", ceil_div(fold.terms, lanes * term_width)},
       {"unroll", text(width == 4 ? 8 : 16)},
       {"guard", fold.terms % (lanes * term_width) == 0 &&
                         fold.term_limit % std::max<Index>(fold.terms, 1) == 0
                     ? "true"
                     : "own < " + Text(fold.terms) + " && term < " + Text(fold.term_limit)},
       {"clear", unrolled("v", item_width, "total[v] = " + literal(identity, fold.dtype) + ";\n")},
       {"term", fold.term(width)},
       {"take", unrolled("v", width, take(fold.along_terms ? "total[0]" : "total[v]", "value[v]"))},
       {"combine", combine},
       {"hand_over", unrolled("v", item_width, "value[v] = total[v];\n")},
       {"finish", fold.finish(item_width)}});
}

}  // namespace kiln::gpu
