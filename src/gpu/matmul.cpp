#include "gpu/body.h"
#include "gpu/fold.h"
#include "gpu/product.h"

namespace kiln::gpu {
namespace {

// `own` is the axis that the result keeps, and `deep` the one that is summed.
Factor factor_of(const Layout& layout, int own, int deep) {
  const int batch_axes = count(layout.shape) - 2;
  const bool along_depth = layout.shape[own] == 1 ||
                           (layout.shape[deep] > 1 && layout.strides[deep] < layout.strides[own]);
  return {along_depth, run_width(layout, along_depth ? deep : own),
          text("at = ",
               offset_of(layout,
                         {{{axes_between(0, batch_axes), "batch"}, {{own}, "i"}, {{deep}, "k"}}}),
               ";")};
}

// A small product is a fold, which can follow other stages in the same blocks, a row at a time.
Stage direct_stage(const KernelSpec& spec, const Target& target, const Product& p) {
  const int rank = count(spec.inputs[0].layout.shape);
  const Index items = p.batches * p.rows * p.columns;
  const bool along_terms = p.right.along_depth;
  Stage stage{.work = items * (1 + p.depth / 4), .items = items, .grain = along_terms ? 1 : 8};
  stage.ordered_axes = {rank - 1, rank - 2};
  stage.ordered_axes.resize(spec.node.own_inputs, 0);
  stage.ordered_axes.resize(spec.inputs.size() + spec.outputs.size(),
                            count(spec.outputs[0].layout.shape));
  stage.print = [=, &spec, &target](Context& context) {
    const DType dtype = spec.outputs[0].dtype;
    const std::string column = "item % " + Text(p.columns);
    const auto term = [&](Index width) {
      const Position left{
          {{axes_between(0, rank - 1), "item / " + Text(p.columns)}, {{rank - 1}, "term"}}};
      Position right{{{axes_between(0, rank - 2), "item / " + Text(p.rows * p.columns)},
                      {{rank - 1}, column},
                      {{rank - 2}, "term"}}};
      if (!along_terms) std::swap(right.parts[1], right.parts[2]);
      return text(type_name(dtype), " a[", width, "];\n") +
             load({"a"}, context.inputs[0], spec.inputs[0].layout, left, along_terms ? width : 1) +
             load({"value"}, context.inputs[1], spec.inputs[1].layout, right, width) +
             unrolled("v", width, along_terms ? "value[v] *= a[v];\n" : "value[v] *= a[0];\n");
    };
    const auto finish = [&](Index width) {
      const std::string bias =
          spec.node.own_inputs < 3
              ? ""
              : unrolled("v", width,
                         "value[v] += " + context.inputs[2].at(column + " + v") + ";\n");
      return bias +
             Body(spec, context, width).whole(Position::flat(spec.outputs[0].layout.shape, "item"));
    };
    return print_fold(
        {Fn::add, dtype, context.share, "block * " + Text(context.share), items, p.depth, "0u",
         p.depth, along_terms, common_width({along_terms ? p.depth : p.columns}), term, finish},
        context.resources, target);
  };
  return stage;
}

}  // namespace

Stage matmul_stage(const KernelSpec& spec, const Target& target) {
  const Layout& a = spec.inputs[0].layout;
  const Layout& b = spec.inputs[1].layout;
  const int last = count(a.shape) - 1;
  const Index rows = a.shape[last - 1];
  const Product p{element_count({a.shape.begin(), a.shape.end() - 2}),
                  rows,
                  b.shape[last],
                  a.shape[last],
                  factor_of(a, last - 1, last),
                  factor_of(b, last, last - 1),
                  "row = batch * " + Text(rows) + " + i;"};
  const Index right_size = p.depth * p.columns;
  const bool small = p.batches * p.rows * right_size <= 16384 * target.processors &&
                     right_size <= 32768 && p.depth <= (p.left.along_depth ? 4096 : 256);
  return small ? direct_stage(spec, target, p) : product_stage(spec, target, p);
}

}  // namespace kiln::gpu
