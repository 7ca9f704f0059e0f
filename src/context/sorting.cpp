#include "context/sorting.h"

#include <bit>
#include <cmath>
#include <numeric>
#include <utility>

#include "core/thread_pool.h"

namespace kiln::context {
namespace {

// A radix sort's counts cost as much as a few hundred elements. So rows up to this long are sorted
// by their leading bytes, if that, and then by insertion.
constexpr Index short_row = 256;
constexpr Index tiny_row = 16;

template <class Key>
struct Ranked {
  Key key;
  std::int32_t position;
  bool operator<(const Ranked& other) const {
    return key != other.key ? key < other.key : position < other.position;
  }
};

// An integer that sorts as the number should.
template <class Key, class Number>
Key sorting_key(Number number, bool falling) {
  constexpr Key sign = Key{1} << (8 * sizeof(Key) - 1);
  // Adding zero makes -0 equal to 0.
  const auto bits = std::bit_cast<Key>((falling ? -number : number) + Number{0});
  const Key flips = -(bits / sign) | sign;
  return std::isnan(number) ? ~Key{0} : bits ^ flips;
}

// Stable, a byte at a time from number `lowest`.
template <int lowest, class Key>
void radix_sort(std::vector<Ranked<Key>>& items, std::vector<Ranked<Key>>& spare) {
  constexpr int passes = sizeof(Key) - lowest;
  const auto digit = [](const Ranked<Key>& item, int pass) {
    return item.key >> 8 * (lowest + pass) & 255;
  };
  std::array<std::array<std::uint32_t, 256>, passes> places{};
  for (const Ranked<Key>& item : items) {
#pragma GCC unroll 8
    for (int pass = 0; pass < passes; ++pass) ++places[pass][digit(item, pass)];
  }
  spare.resize(items.size());
  for (int pass = 0; pass < passes; ++pass) {
    std::exclusive_scan(places[pass].begin(), places[pass].end(), places[pass].begin(), 0U);
    for (const Ranked<Key>& item : items) spare[places[pass][digit(item, pass)]++] = item;
    items.swap(spare);
  }
}

template <class Key>
void insertion_sort(std::vector<Ranked<Key>>& items) {
  for (int next = 1; next < count(items); ++next) {
    const Ranked<Key> item = items[next];
    int place = next;
    for (; place > 0 && item.key < items[place - 1].key; --place) items[place] = items[place - 1];
    items[place] = item;
  }
}

template <class Key, class Number>
void sort_rows(void* const* data, Range rows, Index width, Index kept, bool falling) {
  std::vector<Ranked<Key>> items(width);
  std::vector<Ranked<Key>> spare;
  for (Index row = rows.begin; row < rows.end; ++row) {
    const Number* x = static_cast<const Number*>(data[0]) + row * width;
    for (std::int32_t i = 0; i < width; ++i) items[i] = {sorting_key<Key>(x[i], falling), i};
    if (kept * 32 <= width) {
      std::partial_sort(items.begin(), items.begin() + kept, items.end());
    } else if (width <= short_row) {
      if (width > tiny_row) radix_sort<sizeof(Key) == 4 ? 2 : 5>(items, spare);
      insertion_sort(items);
    } else {
      radix_sort<0>(items, spare);
    }
    std::int32_t* const to = static_cast<std::int32_t*>(data[1]) + row * kept;
    for (Index i = 0; i < kept; ++i) to[i] = items[i].position;
  }
}

}  // namespace

Value sorted_positions(Value rows, Index kept, bool falling) {
  Shape shape = rows.shape();
  const Index width = std::exchange(shape.back(), kept);
  const Index total = element_count(shape) / kept;
  const auto sort = rows.dtype() == DType::f64 ? sort_rows<std::uint64_t, double>
                                               : sort_rows<std::uint32_t, float>;
  const auto run = [=](void* const* data, Solver*) {
    const int tasks = static_cast<int>(std::min<Index>(total, tasks_for(total * width, 2048)));
    parallel(tasks, [&](int task) { sort(data, share(total, task, tasks), width, kept, falling); });
  };
  return foreign({run, {}}, {rows}, {DType::i32, shape});
}

}  // namespace kiln::context
