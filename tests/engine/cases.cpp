#include "cases.h"

#include <algorithm>
#include <random>

#include "graph/recurrent.h"

namespace kiln::test {
namespace {

using Cases = std::vector<Case>;
using In = const Values&;

// Indices from -1 to `rows`, so both ends are out of range.
Value indices_from(Value x, double rows) {
  return cast(detach(madd(x, rows / 2 + 1.5, rows / 2)), DType::i32);
}

void add_elementwise(Cases& cases) {
  for (int index = 0; index < function_count; ++index) {
    const auto fn = static_cast<Fn>(index);
    if (fn == Fn::detach) continue;
    cases.push_back({name_of(fn), {{3, 37}, {37}, {3, 1}}, [fn](In x) {
                       std::vector<Term> terms(x.begin(), x.begin() + arity_of(fn));
                       const std::array positive{Fn::log,    Fn::sqrt,      Fn::pow,  Fn::gamma,
                                                 Fn::lgamma, Fn::polygamma, Fn::acosh};
                       const std::array bounded{Fn::asin, Fn::acos, Fn::atanh, Fn::log1p};
                       if (std::ranges::count(positive, fn) > 0) terms[0] = x[0] + 2.25;
                       if (std::ranges::count(bounded, fn) > 0) terms[0] = x[0] * 0.9;
                       if (fn == Fn::polygamma) terms[1] = 1;
                       if (fn == Fn::div || fn == Fn::mod) terms[1] = x[1] + 2;
                       return kiln::apply(fn, terms);
                     }});
  }
  for (const Shape& shape : std::vector<Shape>{{}, {0, 3}, {1}, {5, 1}, {70001}, {9, 130, 70}}) {
    cases.push_back({"chain " + describe(shape), {shape, shape}, [](In x) {
                       const Value shared = tanh(x[0] * x[1] + 0.5);
                       return shared * shared - exp(x[1]) * x[0];
                     }});
  }
  cases.push_back({"long chain", {{50}}, [](In x) {
                     Value y = x[0];
                     for (int i = 0; i < 60; ++i) y = tanh(y * (1 + i / 100.0)) + x[0] * 0.1;
                     return y;
                   }});
}

void add_movement(Cases& cases) {
  const auto add = [&](const char* name, const std::vector<Shape>& inputs, Case::Build build) {
    cases.push_back({name, inputs, std::move(build)});
  };
  add("transpose", {{45, 70}}, [](In x) { return swap_last_axes(x[0]); });
  add("rank 8", {{2, 3, 1, 2, 3, 2, 2, 5}}, [](In x) {
    return exp(transpose(x[0], {7, 0, 5, 2, 4, 1, 6, 3}));
  });
  add("flatten", {{3, 5, 5, 33}}, [](In x) {
    return reshape(transpose(x[0], {0, 3, 1, 2}), {3, 825});
  });
  add("slices", {{6, 9}}, [](In x) { return slice(x[0], 1, 2, 3) * slice(x[0], 1, 4, 3); });
  add("column", {{40, 3}}, [](In x) { return exp(slice(x[0], 1, 1, 1)); });
  add("pad", {{2, 5, 4, 3}}, [](In x) { return pad(x[0], {0, 1, 2, 0}, {1, 0, 3, 2}); });
  add("pad a column", {{7, 1}}, [](In x) {
    return pad(pad(x[0], {0, 2}, {0, 1}), {1, 1}, {2, 0});
  });
  add("concat", {{4, 1}, {4, 0}, {19, 4}}, [](In x) {
    return concat({x[0], x[1], swap_last_axes(x[2]), x[0], x[0]}, 1);
  });
  add("iota", {{3, 20}}, [](In x) { return x[0] * iota(*x[0].graph, x[0].dtype(), 20); });
  add("argmax", {{33, 10}}, [](In x) { return argmax(x[0]); });
  add("wide argmax", {{5, 70}}, [](In x) { return argmax(round(x[0] * 3)); });
  add("gather", {{11, 19}, {40}}, [](In x) { return gather(x[0], indices_from(x[1], 11)); });
  add("scatter", {{500, 70}, {500}, {900, 70}},
      [](In x) { return scatter_add(x[0], indices_from(x[1], 900), 900) * x[2]; });
}

void add_reductions(Cases& cases) {
  const std::vector<std::pair<Shape, Axes>> shapes{
      {{37}, {0}},         {{5, 37}, {0}},         {{5, 37}, {1}},    {{4, 5, 6}, {0, 2}},
      {{4, 5, 6}, {1}},    {{3000, 50}, {0}},      {{3, 50000}, {0}}, {{150001}, {0}},
      {{70, 50, 40}, {1}}, {{2, 3, 4, 5}, {1, 3}}, {{3, 0}, {1}},     {{3, 50000}, {1}}};
  for (const auto& entry : shapes) {
    for (const Fn fn : {Fn::add, Fn::max, Fn::min}) {
      if (fn != Fn::add && element_count(entry.first) % 1000 == 0) continue;
      cases.push_back({text("reduce ", name_of(fn), " ", describe(entry.first)),
                       {entry.first},
                       [=](In x) { return reduce(fn, x[0] * 2, entry.second); }});
    }
  }
  cases.push_back(
      {"reduce a view", {{40, 33}}, [](In x) { return sum(swap_last_axes(x[0]), {1}); }});
  cases.push_back({"reduce a broadcast", {{6, 1}}, [](In x) {
                     return sum_all(broadcast(x[0], {6, 21}));
                   }});
  cases.push_back({"softmax", {{7, 21}}, [](In x) { return softmax(x[0] * 30); }});
  cases.push_back({"log_softmax", {{33, 2}}, [](In x) { return log_softmax(x[0] * 100); }});
  cases.push_back({"batch norm", {{9, 4, 5}, {5}, {5}}, [](In x) {
                     return standardize(x[0], {0, 1}, 1e-5, x[1], x[2]).values;
                   }});
  cases.push_back(
      {"layer norm", {{9, 35}}, [](In x) { return standardize(x[0], {1}, 1e-5).values; }});
}

void add_products(Cases& cases) {
  std::vector<Shape> sizes{{1, 1, 1},      {0, 3, 4},     {3, 0, 4},     {1, 700, 300},
                           {32, 50, 128},  {130, 70, 1},  {7, 4500, 70}, {600, 30, 200},
                           {20, 40, 1100}, {1100, 520, 3}};
  std::mt19937 generator(1);
  const auto draw = [&] { return static_cast<Index>(generator() % 90 + 1); };
  for (int i = 0; i < 12; ++i) sizes.push_back({draw(), draw(), draw()});
  for (const Shape& s : sizes) {
    cases.push_back({"dense " + describe(s),
                     {{s[0], s[1]}, {s[1], s[2]}, {s[2]}, {s[0], 1}},
                     [](In x) { return tanh(matmul(x[0], x[1], x[2]) * 0.05) * x[3]; }});
    cases.push_back({"transposed product " + describe(s), {{s[1], s[0]}, {s[2], s[1]}}, [](In x) {
                       return matmul(swap_last_axes(x[0]), swap_last_axes(x[1]));
                     }});
  }
  cases.push_back({"batched product", {{3, 21, 4, 17}, {3, 4, 17, 9}}, [](In x) {
                     return matmul(transpose(x[0], {0, 2, 1, 3}), x[1]) * 0.5;
                   }});
}

void add_windows(Cases& cases) {
  struct Setup {
    Shape images;
    Index filters;
    Window window;
  };
  const std::vector<Setup> setups{
      {{2, 9, 8, 1}, 32, {{3, 3}}},          {{5, 13, 13, 20}, 40, {{3, 3}}},
      {{2, 11, 12, 3}, 7, {{5, 3}, {2, 3}}}, {{3, 1, 30, 5}, 18, {{1, 4}, {1, 1}, {1, 3}}},
      {{1, 8, 8, 17}, 1, {{2, 2}, {2, 2}}},  {{2, 7, 7, 4}, 5, {{2, 2}, {2, 2}}},
      {{9, 21, 21, 2}, 70, {{1, 1}}},        {{40, 12, 12, 3}, 16, {{3, 3}}},
      {{1, 4, 4, 300}, 20, {{3, 3}}}};
  for (const Setup& s : setups) {
    const Window w = s.window;
    const std::vector<Shape> inputs{
        s.images, {w.size[0], w.size[1], s.images[3], s.filters}, {s.filters}};
    const std::string name = describe(s.images);
    cases.push_back({"conv " + name, inputs,
                     [w](In x) { return tanh(conv(tanh(x[0]), x[1] * 0.2, x[2], w)); }});
    cases.push_back({"same conv " + name, inputs,
                     [w](In x) { return conv(tanh(x[0]), x[1], {}, with_same_padding(w, x[0])); }});
    cases.push_back({"pooled conv " + name, inputs, [w](In x) {
                       const Value y = conv(x[0], x[1], x[2], with_same_padding(w, x[0]));
                       return max_pool(relu(y), {{1, 2}, {2, 2}});
                     }});
    const auto pooled = [w](bool trim) {
      return [=](In x) {
        const Value y = relu(conv(x[0], x[1], x[2], w));
        const Window pool{{1, 2}, {3, 3}};
        return max_pool(trim ? trimmed_for(pool, y) : y, pool);
      };
    };
    cases.push_back({"trimmed conv " + name, inputs, pooled(true), pooled(false)});
    // As in a first layer, the images get no gradient.
    cases.push_back({"pooled first conv " + name, inputs, [w](In x) {
                       return max_pool(conv(less(0, x[0]) + less(0.5, x[0]) * 0.37, x[1], x[2], w),
                                       {{1, 2}, {1, 2}});
                     }});
    cases.push_back(
        {"max pool " + name, {s.images}, [w](In x) { return max_pool(relu(x[0]), w); }});
    cases.push_back(
        {"average pool " + name, {s.images}, [w](In x) { return average_pool(x[0], w); }});
  }
}

void add_recurrences(Cases& cases) {
  for (const Cell cell : {Cell::lstm, Cell::gru}) {
    // Time, rows, units and features. The largest two share their units among threads or blocks.
    for (const Shape& s : std::vector<Shape>{
             {1, 1, 1, 1}, {5, 3, 7, 2}, {23, 19, 35, 20}, {3, 4, 250, 9}, {3, 2, 260, 3}}) {
      for (const Index kept : {Index{1}, s[0]}) {
        const auto input = [](In x) { return transpose(x[0], {1, 0, 2}); };
        cases.push_back(
            {text(cell == Cell::lstm ? "lstm " : "gru ", describe(s), " keeping ", kept),
             {{s[1], s[0], s[3]}, {s[2] + s[3] + 1, gate_count(cell) * s[2]}},
             [=](In x) { return recurrence(cell, input(x), x[1] * 0.3, kept, true); },
             [=](In x) {
               const Value all =
                   unrolled_recurrence(cell, input(x), x[1] * 0.3, kiln::tanh, sigmoid);
               return slice(all, 0, s[0] - kept, kept);
             }});
      }
    }
  }
}

}  // namespace

const std::vector<Case>& kernel_cases() {
  static const Cases cases = [] {
    Cases all;
    add_elementwise(all);
    add_movement(all);
    add_reductions(all);
    add_products(all);
    add_windows(all);
    add_recurrences(all);
    return all;
  }();
  return cases;
}

}  // namespace kiln::test
