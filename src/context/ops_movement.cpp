// Views, copies and the ops that only rearrange elements.
#include <cmath>

#include "context/packed.h"

namespace kiln::context {
namespace {

TensorPtr permuted(Context& context, const TensorPtr& a, const Shape& destinations) {
  if (!std::ranges::is_permutation(destinations, Shape{0, 1, 2, 3})) {
    fail(ErrorKind::argument, "The axes must name each of 0 to 3 once.");
  }
  Shape ne = a->ne;
  Shape nb = a->nb;
  for (int axis = 0; axis < 4; ++axis) {
    ne[destinations[axis]] = a->ne[axis];
    nb[destinations[axis]] = a->nb[axis];
  }
  return context.view(a, ne, nb, 0);
}

TensorPtr reshaped(Context& context, const Arguments& given) {
  const TensorPtr& a = given.tensor("a");
  const Shape ne = standard_ne(given.extents());
  if (element_count(ne) != a->elements()) {
    fail(ErrorKind::shape, "Can't reshape ", describe(a->ne), " to ", describe(ne), ".");
  }
  if (!a->is_contiguous()) fail(ErrorKind::shape, "`a` must be contiguous: use `ggml_cont()`.");
  return context.view(a, ne, dense_nb(ne, a->dtype()), 0);
}

TensorPtr strided_view(Context& context, const Arguments& given) {
  const TensorPtr& a = given.tensor("a");
  const Shape ne = given.extents();
  Shape nb{size_of(a->dtype())};
  for (int axis = 1; axis < count(ne); ++axis)
    nb.push_back(a->storage->counted_bytes(given.bytes(text("nb", axis))));
  return context.view(a, ne, nb, a->storage->counted_bytes(given.bytes("offset")));
}

void define_views(Operations& table) {
  for (const std::string rank : {"_1d", "_2d", "_3d", "_4d", "_5d"}) {
    table["reshape" + rank] = {"reshape", {}, reshaped};
    table["view" + rank] = {"view", {}, strided_view};
  }
  table["view_tensor"] = {"view", {}, [](Context& context, const Arguments& given) {
                            const TensorPtr& source = given.tensor("src");
                            return context.view(source, source->ne, source->nb, 0);
                          }};
  table["permute"] = {"permute", {}, [](Context& context, const Arguments& given) {
                        Shape axes;
                        for (const char* name : {"axis0", "axis1", "axis2", "axis3"})
                          axes.push_back(given.whole(name, 0, 3));
                        return permuted(context, given.tensor("a"), axes);
                      }};
  table["transpose"] = {"transpose", {}, [](Context& context, const Arguments& given) {
                          return permuted(context, given.tensor("a"), {1, 0, 2, 3});
                        }};
}

// For an op that moves the elements of `a`, of any type.
void define_move(Operations& table, const std::string& name,
                 const std::function<Value(Call&, Value)>& build) {
  define(table, name, [build](Call& call) {
    call.result_dtype = call.tensor("a")->dtype();
    return build(call, call.stored("a"));
  });
}

Value with_part_set(Call& call, Value a) {
  const Tensor& whole = *call.tensor("a");
  const Tensor& part = *call.tensor("b");
  if (whole.storage->blocks) fail(ErrorKind::type, "`a` is quantised: use `ggml_set_rows()`.");
  call.require(count(part.ne) == 4, "`b` may have at most four axes");
  Shape nb = dense_nb(whole.ne, whole.dtype());
  nb.resize(4);
  for (int axis = 1; axis < 4; ++axis) {
    if (call.has(text("nb", axis))) nb[axis] = call.bytes(text("nb", axis));
  }
  Context scratch(0, true);
  const Layout place =
      scratch.view(scratch.tensor(whole.dtype(), whole.ne), part.ne, nb, call.bytes("offset"))
          ->layout();
  require_no_overlap(place);
  return write_view(a, place, cast(call.stored("b"), a.dtype()));
}

Value repeated(const Call& call, Value a, const Shape& ne) {
  call.require(divides(a.shape(), reversed(ne)), "Each extent of `a` must divide the result's");
  return tile(a, reversed(ne));
}

Value summed_repeats(Call& call, Value /*a*/) {
  Value a = call.floats("a");
  call.require(divides(call.stored("b").shape(), a.shape()),
               "Each extent of `b` must divide that of `a`");
  const Shape target = with_rank(call.stored("b"), a.rank()).shape();
  for (int axis = 0; axis < a.rank(); ++axis) {
    Shape shape = a.shape();
    const Index outer = element_count({shape.begin(), shape.begin() + axis});
    const Index repeats = std::exchange(shape[axis], target[axis]) / target[axis];
    a = reshape(sum(reshape(a, {outer, repeats, element_count(shape) / outer}), {1}), shape);
  }
  return a;
}

Value joined(Call& call, Value a) {
  if (call.tensor("a")->dtype() != call.tensor("b")->dtype()) {
    fail(ErrorKind::type, "`a` and `b` must have one type.");
  }
  const int dim = call.whole("dim", 0, max_rank - 1);
  const int rank = std::max({a.rank(), call.stored("b").rank(), dim + 1});
  a = with_rank(a, rank);
  const Value b = with_rank(call.stored("b"), rank);
  Shape shape = a.shape();
  shape[rank - 1 - dim] = b.extent(-1 - dim);
  call.require(shape == b.shape(), "The shapes may differ only along `dim`");
  return concat({a, b}, rank - 1 - dim);
}

Value rolled(Call& call, Value a) {
  for (int dim = 0; dim < 4; ++dim) {
    const int axis = a.rank() - 1 - dim;
    const Index extent = a.extent(axis);
    const Index shift = (call.whole(text("shift", dim), -INT32_MAX) % extent + extent) % extent;
    if (shift == 0) continue;
    a = concat({slice(a, axis, extent - shift, shift), slice(a, axis, 0, extent - shift)}, axis);
  }
  return a;
}

Value reflected(Call& call, Value a) {
  const Index last = a.extent(-1) - 1;
  const Index before = call.whole("p0", 0, last);
  const Index length = before + last + 1 + call.whole("p1", 0, last);
  const Value place = abs(iota(call.graph, counting_type(length), length) - before);
  return take(a, a.rank() - 1, cast(min(place, 2.0 * last - place), DType::i32));
}

// Each matrix of `a` has its own row of indices.
Value rows_at(Call& call) {
  const Value a = call.stored("a");
  call.require(a.rank() == 4, "This op takes at most four axes");
  Value rows = call.indices("b", a.extent(2));
  call.require(
      rows.extent(0) == 1 && rows.extent(1) == a.extent(0) && rows.extent(2) == a.extent(1),
      "`b` needs one row of indices for each matrix of `a`");
  if (const Value packed = packed_rows(call, rows)) return packed;
  const Index matrices = a.extent(0) * a.extent(1);
  const Index total = matrices * a.extent(2);
  const Shape shape{a.extent(0), a.extent(1), rows.extent(3), a.extent(3)};
  if (matrices > 1) {
    const DType dtype = counting_type(total);
    rows = cast(madd(positions(call.graph, dtype, matrices, 0, 2), a.extent(2),
                     cast(reshape(rows, {matrices, shape[2]}), dtype)),
                DType::i32);
  }
  return reshape(take(reshape(a, {total, a.extent(3)}), 0, rows), shape);
}

Value rows_summed_back(Call& call) {
  const Value a = call.floats4("a");
  const Shape& table = call.tensor("c")->ne;
  const Value rows = call.indices("b", table[1]);
  call.require(a.shape() == Shape{1, 1, call.tensor("b")->elements(), table[0]},
               "`a` needs one row for each index, as long as the rows of `c`");
  return scatter_add(reshape(a, {a.extent(2), table[0]}), reshape(rows, {a.extent(2)}), table[1]);
}

Value sequence_of_numbers(Call& call) {
  const double start = call.number("start");
  const double step = call.number("step");
  const double length = std::ceil((call.number("stop") - start) / step);
  if (!(length >= 1 && length <= INT32_MAX)) {
    fail(ErrorKind::argument, "`step` must lead from `start` to `stop`, in under 2^31 steps.");
  }
  const auto elements = static_cast<Index>(length);
  return cast(madd(iota(call.graph, counting_type(elements), elements), step, start), DType::f32);
}

}  // namespace

void define_movement(Operations& table) {
  define_views(table);
  for (const char* name : {"dup", "cont"})
    define_move(table, name, [](Call&, Value a) { return a; });
  define(table, "cast", [](Call& call) {
    call.result_dtype = call.dtype("type");
    return call.stored("a");
  });
  table["cpy"] = {"cpy",
                  [](Call& call) {
                    call.require(call.tensor("a")->elements() == call.tensor("b")->elements(),
                                 "Both must have the same number of elements");
                    return reshape(call.stored("a"), call.stored("b").shape());
                  },
                  {},
                  "b"};
  for (const char* name : {"set", "set_1d", "set_2d"}) define_move(table, name, with_part_set);
  define_move(table, "repeat",
              [](Call& call, Value a) { return repeated(call, a, call.tensor("b")->ne); });
  define_move(table, "repeat_5d",
              [](Call& call, Value a) { return repeated(call, a, standard_ne(call.extents())); });
  define_move(table, "repeat_back", summed_repeats);
  define_move(table, "concat", joined);
  define_move(table, "roll", rolled);
  define_move(table, "pad_reflect_1d", reflected);
  define_move(table, "pad", [](Call& call, Value a) {
    Shape after{call.whole("p0"), call.whole("p1"), call.whole("p2"), call.whole("p3")};
    after.resize(a.rank(), 0);
    return pad(a, Shape(a.rank(), 0), reversed(after));
  });
  define_move(table, "diag", [](Call& call, Value) {
    const Value a = call.floats("a");
    call.require(a.extent(-2) == 1, "The second extent must be 1");
    const DType dtype = a.dtype();
    return select(equal(positions(call.graph, dtype, a.extent(-1), 0, 2),
                        positions(call.graph, dtype, a.extent(-1), 1, 2)),
                  a, 0);
  });
  define(table, "get_rows", rows_at);
  table["set_rows"] = {"set_rows", with_rows_set, {}, "a"};
  define(table, "get_rows_back", rows_summed_back);
  define(table, "arange", sequence_of_numbers);
}

}  // namespace kiln::context
