#include "gpu/body.h"
#include "gpu/fold.h"

namespace kiln::gpu {
namespace {

struct Reduction {
  const KernelSpec& spec;
  Axes kept{};
  Axes reduced{};
  Index items = 1;
  Index terms = 1;
  bool along_terms = false;

  explicit Reduction(const KernelSpec& spec) : spec(spec) {
    const Shape& shape = spec.node.ints;
    for (int axis = 0; axis < count(shape); ++axis) {
      if (shape[axis] == 1) continue;
      along_terms = shape[axis] != spec.outputs[0].layout.shape[axis];
      (along_terms ? reduced : kept).push_back(axis);
      (along_terms ? terms : items) *= shape[axis];
    }
  }

  // Blocks take `share` items each, numbered by `tile`.
  Fold fold(Context& context, Index share, const std::string& tile) const {
    Position position{{{kept, "item"}, {reduced, "term"}}};
    if (!along_terms) std::swap(position.parts[0], position.parts[1]);
    return {
        spec.node.fn,
        spec.outputs[0].dtype,
        share,
        tile + " * " + Text(share),
        items,
        terms,
        "0u",
        terms,
        along_terms,
        common_width({spec.node.ints[position.parts[1].axes.back()]}),
        [&context, &spec = spec, position](Index width) {
          return Body(spec, context, width).whole(position);
        },
        [&context](Index width) { return store({"value"}, context.outputs[0], "item", width); }};
  }
};

// With few items, blocks share their terms too, and the last to finish adds up the parts.
Stage split_stage(const Reduction& reduction, const Target& target) {
  const Index items = reduction.items;
  const Index share = reduction.along_terms ? 1 : (items <= 64 ? items : 32);
  const Index tiles = ceil_div(items, share);
  const Index wanted =
      std::clamp<Index>(share * reduction.terms / 4096, 1, ceil_div(2 * target.processors, tiles));
  const Index terms = round_up(ceil_div(reduction.terms, wanted), reduction.along_terms ? 4 : 1);
  const Index splits = ceil_div(reduction.terms, terms);
  Stage stage{.kind = Stage::Kind::tiled, .blocks = tiles * splits, .one_finisher = tiles == 1};
  stage.print = [=, &target](Context& context) {
    Resources& resources = context.resources;
    const std::string tile = "block / " + Text(splits);
    Fold first = reduction.fold(context, share, tile);
    if (splits == 1) return print_fold(first, resources, target) + "finished = true;\n";
    const Memory parts = resources.temporary(first.dtype, splits * items);
    Fold second = first;
    first.terms = terms;
    first.first_term = "block % " + Text(splits) + " * " + Text(terms);
    first.finish = [&](Index width) {
      return store({"value"}, {parts}, "block % " + Text(splits) + " * " + Text(items) + " + item",
                   width);
    };
    second.terms = second.term_limit = splits;
    second.along_terms = false;
    second.widest = common_width({items});
    second.term = [&](Index width) {
      return load({"value"}, parts, "term * " + Text(items) + " + item", width);
    };
    return fill("{\n$first}\nif ($last) {\n$second finished = true;\n}\n",
                {{"first", print_fold(first, resources, target)},
                 {"last", resources.last_of(splits, tile, tiles)},
                 {"second", print_fold(second, resources, target)}});
  };
  return stage;
}

}  // namespace

Stage reduction_stage(const KernelSpec& spec, const Target& target) {
  const Reduction reduction(spec);
  const Index grain = reduction.along_terms ? 1 : 8;
  const Index work = reduction.items * std::max<Index>(reduction.terms, 1);
  const bool split = std::min(grain, reduction.items) * reduction.terms > 4096 &&
                     reduction.items < grain * target.processors;
  Stage stage =
      split ? split_stage(reduction, target) : Stage{.items = reduction.items, .grain = grain};
  stage.work = work;
  if (split) return stage;
  stage.ordered_axes.assign(spec.inputs.size() + spec.outputs.size(),
                            static_cast<int>(reduction.reduced[0]));
  stage.ordered_axes[spec.inputs.size()] = count(spec.node.ints);
  stage.print = [reduction, &target](Context& context) {
    return print_fold(reduction.fold(context, context.share, "block"), context.resources, target);
  };
  return stage;
}

}  // namespace kiln::gpu
