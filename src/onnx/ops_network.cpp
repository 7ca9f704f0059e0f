// Products, norms, softmax, attention and losses.
#include <algorithm>
#include <cmath>

#include "graph/nn_ops.h"
#include "onnx/operator.h"

namespace kiln::onnx {
namespace {

using C = const Call&;
using X = const Tensor&;

Tensor matmul_of(C call) {
  const auto multiply = [](X a, X b) { return matmul(a, b, {}, true); };
  const Tensor y =
      call[1].rank() > 1 ? product_of_bytes(call[0], call[1], -1, -1, multiply) : Tensor();
  return y ? y : matmul(call[0], call[1]);
}

Tensor gemm(C call) {
  const auto multiply = [&](X a, X b, X bias, bool bytes) {
    return matmul(transpose(a, call.flag("transA") ? Axes{1, 0} : Axes{0, 1}),
                  transpose(b, call.flag("transB") ? Axes{1, 0} : Axes{0, 1}), bias, bytes);
  };
  const Index columns = call.flag("transB") ? 0 : 1;
  const double alpha = call.real("alpha", 1);
  const double beta = call.real("beta", 1);
  const Tensor c = call.optional(2) && beta != 1 ? call[2] * beta : call.optional(2);
  Tensor y = product_of_bytes(call[0], call[1], columns, 1,
                              [&](X a, X b) { return multiply(a, b, {}, true); });
  if (!y && alpha == 1 && c && c.type() == call[0].type() &&
      c.shape() == Shape{call[1].extent(columns)})
    return multiply(call[0], call[1], c, false);
  y = (y ? y : multiply(call[0], call[1], {}, false)) * alpha;
  return c ? y + c : y;
}

// An operand of Einsum. The axes of an ellipsis have the labels 1, 2, ... from the last.
struct Labelled {
  Tensor x;
  std::string labels;

  bool has(char label) const { return labels.find(label) != std::string::npos; }

  // With these axes, in order; one that it lacks has extent 1. The others must be 1 already.
  Tensor arranged(const std::string& wanted) const {
    Axes order;
    Shape shape;
    for (const char label : wanted) {
      if (has(label)) order.push_back(static_cast<Index>(labels.find(label)));
      shape.push_back(has(label) ? x.extent(order.back()) : 1);
    }
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (std::ranges::count(order, axis) == 0) order.push_back(axis);
    }
    return reshape(transpose(x, order), shape);
  }

  // Takes diagonals of repeated labels, then sums over those not in `needed`.
  void simplify(const std::string& needed) {
    for (int axis = count(labels) - 1; axis >= 0; --axis) {
      const auto first = static_cast<int>(labels.find(labels[axis]));
      if (first < axis) {
        const Tensor places = counting(x.extent(axis));
        x = select(equal(along(places, first, x.rank()), along(places, axis, x.rank())), x, 0.0);
      } else if (needed.find(labels[axis]) != std::string::npos) {
        continue;
      }
      x = pick(sum(x, {axis}), axis, 0);
      labels.erase(axis, 1);
    }
  }
};

std::string with_ellipsis(std::string labels, int axes) {
  const std::size_t dots = labels.find("...");
  std::string numbers;
  for (int axis = axes; axis > 0; --axis) numbers += static_cast<char>(axis);
  return dots == std::string::npos ? labels : labels.replace(dots, 3, numbers);
}

Labelled contract(Labelled a, Labelled b, const std::string& needed) {
  a.simplify(needed + b.labels);
  b.simplify(needed + a.labels);
  std::string batch;
  std::string left;
  std::string summed;
  std::string right;
  for (const char label : a.labels)
    (!b.has(label) ? left : (needed.find(label) == std::string::npos ? summed : batch)) += label;
  for (const char label : b.labels) right += a.has(label) ? "" : std::string(1, label);
  const auto extents = [](const Labelled& of, const std::string& labels) {
    Shape shape;
    for (const char label : labels)
      shape.push_back(of.x.extent(static_cast<Index>(of.labels.find(label))));
    return shape;
  };
  const auto joined = [](Shape shape, const Shape& second, const Shape& third) {
    shape.insert(shape.end(), second.begin(), second.end());
    shape.insert(shape.end(), third.begin(), third.end());
    return shape;
  };
  const Shape outer = common_shape(extents(a, batch), extents(b, batch));
  const Shape inner = common_shape(extents(a, summed), extents(b, summed));
  const auto matrices = [&](X x, const Shape& rows, const Shape& columns) {
    return reshape(broadcast(x, joined(outer, rows, columns)),
                   joined(outer, {element_count(rows)}, {element_count(columns)}));
  };
  const Tensor product =
      matmul(matrices(a.arranged(batch + left + summed), extents(a, left), inner),
             matrices(b.arranged(batch + summed + right), inner, extents(b, right)));
  return {reshape(product, joined(outer, extents(a, left), extents(b, right))),
          batch + left + right};
}

Tensor einsum(C call) {
  std::string equation = call.word("equation", "");
  std::erase(equation, ' ');
  const std::size_t arrow = equation.find("->");
  std::string terms = equation.substr(0, arrow) + ",";
  std::vector<Labelled> operands;
  std::string all;
  int widest = 0;
  for (int i = 0; i < count(call.inputs()); ++i) {
    const std::string term = terms.substr(0, terms.find(','));
    terms.erase(0, term.size() + 1);
    const int hidden = term.find("...") == std::string::npos ? 0 : call[i].rank() + 3 - count(term);
    operands.push_back({call[i], with_ellipsis(term, hidden)});
    require(count(operands.back().labels) == call[i].rank(),
            "The equation does not fit the inputs.");
    widest = std::max(widest, hidden);
    all += operands.back().labels;
  }
  require(!operands.empty() && terms.empty(), "The equation does not fit the inputs.");
  std::string result = arrow == std::string::npos ? "..." : equation.substr(arrow + 2);
  for (char label = 'A'; arrow == std::string::npos && label <= 'z'; ++label) {
    if (std::ranges::count(all, label) == 1) result += label;
  }
  result = with_ellipsis(result, widest);
  Labelled total = operands[0];
  all.erase(0, total.labels.size());
  for (int i = 1; i < count(operands); ++i) {
    all.erase(0, operands[i].labels.size());
    total = contract(total, operands[i], result + all);
  }
  total.simplify(result);
  require(total.labels.size() == result.size(), "The equation's result has an unknown label.");
  return total.arranged(result);
}

// Gaussian elimination with partial pivoting.
double determinant_of(double* a, Index n) {
  double product = 1;
  for (Index k = 0; k < n && product != 0; ++k) {
    Index pivot = k;
    for (Index row = k; row < n; ++row) {
      if (std::fabs(a[row * n + k]) > std::fabs(a[pivot * n + k])) pivot = row;
    }
    if (pivot != k) std::swap_ranges(a + k * n, a + (k + 1) * n, a + pivot * n);
    product *= pivot == k ? a[k * n + k] : -a[k * n + k];
    for (Index row = k + 1; row < n && product != 0; ++row) {
      const double factor = a[row * n + k] / a[k * n + k];
      for (Index j = k; j < n; ++j) a[row * n + j] -= factor * a[k * n + j];
    }
  }
  return product;
}

Tensor determinant(C call) {
  const Index n = call[0].extent(-1);
  require(call[0].extent(-2) == n, "It needs square matrices.");
  Reals values = call[0].read().reals();
  const Shape shape(call[0].shape().begin(), call[0].shape().end() - 2);
  Reals results(checked_count(shape));
  for (Index i = 0; i < std::ssize(results); ++i)
    results[i] = determinant_of(values.data() + i * n * n, n);
  return Array(call[0].type(), shape, results);
}

struct Moments {
  Tensor values;
  Tensor mean;
  Tensor variance;
};

// The engine's op, on the axes as they lie in its memory.
Moments standardized(X x, const Axes& axes, double epsilon) {
  require(is_real(x.type()), "It takes only floating-point values.");
  const bool placed = x.state().place == Tensor::Place::engine;
  const Axes order = placed ? x.state().order : axes_between(0, x.rank());
  Axes places;
  for (const Index axis : axes) places.push_back(order[x.axis(axis)]);
  const Standardized made = standardize(placed ? x.state().value : x.value(), places, epsilon);
  return {{made.values, x.type(), order},
          {made.mean, x.type(), order},
          {made.variance, x.type(), order}};
}

double epsilon_of(C call) { return call.real("epsilon", 1e-5); }

// An input with a value for each channel, or in the oldest opsets for each element of a sample.
Tensor per_channel(C call, int input) {
  const Tensor values = cast(call[input], call[0].type());
  return values.rank() > 1 ? values
                           : along(values, std::min(1, call[0].rank() - 1), call[0].rank());
}

Tensors batch_norm(C call) {
  const Tensor& x = call[0];
  if (call.flag("training_mode")) {
    Axes axes = axes_between(0, x.rank());
    std::erase(axes, 1);
    const Moments batch = standardized(x, axes, epsilon_of(call));
    const auto updated = [&](int input, X moment) {
      return lerp(reshape(cast(moment, call[input].type()), call[input].shape()), call[input],
                  call.real("momentum", 0.9));
    };
    return {madd(batch.values, per_channel(call, 1), per_channel(call, 2)), updated(3, batch.mean),
            updated(4, batch.variance)};
  }
  const Tensor scale = per_channel(call, 1) / sqrt(per_channel(call, 4) + epsilon_of(call));
  const Tensor shift = per_channel(call, 2) - per_channel(call, 3) * scale;
  const Tensor folded =
      call.is_only_reader(0) ? folded_into_convolution(x, scale, shift) : Tensor();
  return {folded ? folded : madd(x, scale, shift)};
}

Tensor instance_norm(C call) {
  const Tensor y = standardized(call[0], axes_between(2, call[0].rank()), epsilon_of(call)).values;
  return madd(y, per_channel(call, 1), per_channel(call, 2));
}

Tensor group_norm(C call) {
  const Tensor x = move_axis(call[0], 1, -1);
  const Index groups = call.integer("num_groups");
  require(groups > 0, "It needs some groups.");
  const Shape grouped{x.extent(0), x.extents(1, x.rank() - 1), groups, x.extent(-1) / groups};
  const Tensor y = standardized(reshape(x, grouped), {1, 3}, epsilon_of(call)).values;
  const auto factor = [&](int input) {
    return reshape(call[input], {groups, call[input].size() / groups});
  };
  return move_axis(reshape(madd(y, factor(1), factor(2)), x.shape()), -1, 1);
}

Axes normalized_axes(C call) {
  return axes_between(call[0].axis(call.integer("axis", -1)), call[0].rank());
}

Tensors layer_norm(C call) {
  const Moments made = standardized(call[0], normalized_axes(call), epsilon_of(call));
  const Type stash = call.type("stash_type", Type::f32);
  return {call.optional(2) ? madd(made.values, call[1], call[2]) : made.values * call[1],
          cast(made.mean, stash), 1.0 / sqrt(cast(made.variance, stash) + epsilon_of(call))};
}

Tensor rms_norm(C call) {
  const Tensor x = bits_of(call[0].type()) < 32 ? cast(call[0], Type::f32) : call[0];
  const Tensor factor = 1.0 / sqrt(mean(x * x, normalized_axes(call)) + epsilon_of(call));
  return cast(x * factor, call[1].type()) * call[1];
}

Tensor mean_variance_norm(C call) {
  return standardized(call[0], call.has("axes") ? call.integers("axes") : Axes{0, 2, 3}, 1e-18)
      .values;
}

Tensor lp_norm(C call) {
  const Tensor& x = call[0];
  const Axes axes{call.integer("axis", -1)};
  const Tensor size = call.integer("p", 2) == 1 ? sum(abs(x), axes) : sqrt(sum(x * x, axes));
  return select(equal(size, 0.0), 0.0, x / size);
}

Tensor local_response_norm(C call) {
  const Tensor& x = call[0];
  const Index size = call.integer("size");
  require(size > 0 && size <= 4096, "`size` must be from 1 to 4096.");
  const Tensor squares = pad(x * x, 1, (size - 1) / 2, size / 2);
  Tensor total = slice(squares, 1, 0, x.extent(1));
  for (Index i = 1; i < size; ++i) total = total + slice(squares, 1, i, x.extent(1));
  const double alpha = call.real("alpha", 1e-4) / static_cast<double>(size);
  return x * exp(log(madd(total, alpha, call.real("bias", 1))) * -call.real("beta", 0.75));
}

// Before opset 13, these treat all the axes from `axis` on as one.
template <Tensor (*compute)(X, Index)>
Tensor along_axis(C call) {
  const Tensor& x = call[0];
  if (call.opset() >= 13) return compute(x, call.integer("axis", -1));
  const int axis = x.axis(call.integer("axis", 1));
  if (axis == x.rank() - 1) return compute(x, axis);
  return reshape(compute(reshape(x, {x.extents(0, axis), x.extents(axis, x.rank())}), 1),
                 x.shape());
}

Tensor plain_softmax(X x, Index axis) { return softmax(x, axis); }
Tensor logged_softmax(X x, Index axis) { return softmax(x, axis, true); }
Tensor hardmax(X x, Index axis) {
  const Tensor places = along(counting(x.extent(axis)), x.axis(axis), x.rank());
  return cast(equal(position_of(Fn::max, x, axis), places), x.type());
}

// From [batch, time, heads * size] to [batch, heads, time, size].
Tensor by_heads(X x, Index heads) {
  if (x.rank() == 4) return x;
  require(heads > 0, "An input of three axes needs a number of heads.");
  return move_axis(reshape(x, {x.extent(0), x.extent(1), heads, x.extent(2) / heads}), 2, 1);
}

Tensor heads_joined(X y, X like) {
  return like.rank() == 4
             ? y
             : reshape(move_axis(y, 1, 2), {y.extent(0), y.extent(2), y.extent(1) * y.extent(3)});
}

Tensor masked_scores(C call, Tensor scores) {
  const Index keys = scores.extent(3);
  if (call.optional(3)) {
    Tensor mask = call[3];
    if (mask.type() == Type::boolean) mask = select(mask, scalar(scores.type(), 0), -INFINITY);
    scores = scores + pad(cast(mask, scores.type()), -1, 0, keys - mask.extent(-1), -INFINITY);
  }
  if (call.flag("is_causal")) {
    const double past = call.optional(4) ? static_cast<double>(call[4].extent(2)) : 0;
    scores = select(less(along(counting(scores.extent(2)), 0, 2) + past, counting(keys)), -INFINITY,
                    scores);
  }
  return call.optional(6) ? select(less(counting(keys), along(call[6], 0, 4)), scores, -INFINITY)
                          : scores;
}

Tensors attention(C call) {
  const Tensor q = by_heads(call[0], call.integer("q_num_heads", 0));
  const auto present = [&](int input) {
    const Tensor fresh = by_heads(call[input], call.integer("kv_num_heads", 0));
    return call.optional(input + 3) ? concat({call[input + 3], fresh}, 2) : fresh;
  };
  const Tensor k = present(1);
  const Tensor v = present(2);
  require(k.extent(1) > 0, "It needs some heads.");
  // Heads that share keys are stacked as more queries.
  const auto product = [&](X a, X b) {
    const Index rows = a.extent(1) / k.extent(1) * a.extent(2);
    const Tensor grouped = matmul(reshape(a, {a.extent(0), k.extent(1), rows, a.extent(3)}), b);
    return reshape(grouped, {a.extent(0), a.extent(1), a.extent(2), b.extent(3)});
  };
  Tensors stages{product(q, move_axis(k, 2, 3)) * call.real("scale", 1 / std::sqrt(q.extent(3)))};
  stages.push_back(masked_scores(call, stages[0]));
  const double cap = call.real("softcap", 0);
  stages.push_back(cap > 0 ? tanh(stages[1] / cap) * cap : stages[1]);
  const Type precision = call.type("softmax_precision", q.type());
  stages.push_back(cast(softmax(cast(stages[2], precision), -1), q.type()));
  return {heads_joined(product(stages[3], cast(v, q.type())), call[0]), k, v,
          stages.at(call.integer("qk_matmul_output_mode", 0))};
}

Tensor rotary_embedding(C call) {
  const Tensor x = by_heads(call[0], call.integer("num_heads", 0));
  const Index given = call.integer("rotary_embedding_dim", 0);
  const Index half = (given == 0 ? x.extent(3) : given) / 2;
  const auto angles = [&](int input) {
    const Tensor cache = call.optional(3) ? take(call[input], 0, call[3]) : call[input];
    return move_axis(with_rank(cache, 4), 0, 1);
  };
  const bool interleaved = call.flag("interleaved");
  const Tensor first = slice(x, 3, 0, half, interleaved ? 2 : 1);
  const Tensor second = slice(x, 3, interleaved ? 1 : half, half, interleaved ? 2 : 1);
  const Tensor cosine = angles(1);
  const Tensor sine = angles(2);
  const Tensors turned{cosine * first - sine * second, sine * first + cosine * second};
  const Tensor rotated = reshape(stack(turned, interleaved ? 4 : 3),
                                 {x.extent(0), x.extent(1), x.extent(2), 2 * half});
  return heads_joined(concat({rotated, slice(x, 3, 2 * half, x.extent(3) - 2 * half)}, 3), call[0]);
}

Tensor likelihood_loss(C call, X logs) {
  Tensor labels = call[1];
  Tensor weights = full(logs.type(), labels.shape(), 1);
  if (call.has("ignore_index")) {
    const Tensor ignored = equal(labels, cast(call.array("ignore_index"), labels.type()));
    labels = select(ignored, 0.0, labels);
    weights = select(ignored, 0.0, weights);
  }
  if (call.optional(2)) weights = weights * take(call[2], 0, labels);
  const Tensor chosen =
      take_elements(logs, 1, move_axis(with_rank(labels, labels.rank() + 1), 0, 1));
  const Tensor losses =
      select(equal(weights, 0.0), 0.0, -reshape(chosen, labels.shape()) * weights);
  const int reduction = call.choice("reduction", {"mean", "sum", "none"});
  const auto total = [](X x) { return reshape(sum(x, axes_between(0, x.rank())), {}); };
  return reduction == 2 ? losses : total(losses) / (reduction == 0 ? total(weights) : 1.0);
}

Tensors cross_entropy_loss(C call) {
  const Tensor logs = softmax(call[0], 1, true);
  return {likelihood_loss(call, logs), logs};
}

// clang-format off
constexpr Operator network_table[] = {
    {"MatMul", matmul_of}, {"Gemm", gemm}, {"Einsum", einsum}, {"Det", determinant},
    {"BatchNormalization", batch_norm}, {"InstanceNormalization", instance_norm},
    {"GroupNormalization", group_norm}, {"LayerNormalization", layer_norm},
    {"RMSNormalization", rms_norm}, {"MeanVarianceNormalization", mean_variance_norm},
    {"LpNormalization", lp_norm}, {"LRN", local_response_norm},
    {"Softmax", along_axis<plain_softmax>}, {"LogSoftmax", along_axis<logged_softmax>},
    {"Hardmax", along_axis<hardmax>}, {"Attention", attention}, {"RotaryEmbedding", rotary_embedding},
    {"NegativeLogLikelihoodLoss", [](C call) { return likelihood_loss(call, call[0]); }},
    {"SoftmaxCrossEntropyLoss", cross_entropy_loss}};
// clang-format on

}  // namespace

Operators network_operators() { return network_table; }

}  // namespace kiln::onnx
