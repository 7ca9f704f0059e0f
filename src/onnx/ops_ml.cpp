// ai.onnx.ml, other than trees: linear models, support vector machines, scalers and encoders.
// The standard leaves much unsaid here, so results follow what exporters expect.
#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "core/interrupt.h"
#include "onnx/host.h"
#include "onnx/operator.h"

namespace kiln::onnx {
namespace {

using C = const Call&;
using X = const Tensor&;

// The first of these attributes that is there and not empty.
const Array& first_of(C call, std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (call.has(name) && call.array(name).size() > 0) return call.array(name);
  }
  return call.array(*names.begin());
}

Tensor floats(X x) { return x.type() == Type::f64 ? x : cast(x, Type::f32); }

// Equal for equal elements, including any two NaNs.
std::string key_of(const Array& x, Index at) {
  if (x.type() == Type::string) return x.strings()[at];
  if (!is_real(x.type())) return std::to_string(x.integer(at));
  const double value = std::isnan(x.real(at)) ? NAN : x.real(at) + 0.0;
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

// Where each element of x is among `keys`; the number of keys if it is not there.
Tensor positions_in(const Array& keys, X x) {
  auto places = std::make_shared<std::unordered_map<std::string, Index>>();
  for (Index i = 0; i < keys.size(); ++i) (*places)[key_of(keys, i)] = i;
  return on_host({cast(x, keys.type())}, Type::i64, x.shape(),
                 [places, absent = keys.size()](const Arrays& in) {
                   Integers found(in[0].size());
                   for (Index i = 0; i < in[0].size(); ++i) {
                     const auto place = places->find(key_of(in[0], i));
                     found[i] = place == places->end() ? absent : place->second;
                   }
                   return Array(Type::i64, in[0].shape(), found);
                 });
}

Tensor looked_up(X x, const Array& keys, X values, X otherwise) {
  const Tensor table =
      concat({reshape(values, {keys.size()}), reshape(cast(otherwise, values.type()), {1})}, 0);
  return take(table, 0, positions_in(keys, x));
}

Tensor default_for(C call, Type type) {
  if (call.has("default_tensor")) return call.array("default_tensor");
  if (type == Type::string) return Array({}, Strings{call.word("default_string", "_Unused")});
  if (is_real(type)) return call.real("default_float", -0.0);
  return call.has("default_int64") ? Tensor(call.array("default_int64")) : -1.0;
}

// Between strings and integers, in the direction that the input's type gives.
Tensor mapped_both_ways(C call, const Array& words, const Array& numbers) {
  return call[0].type() == Type::string
             ? looked_up(call[0], words, numbers, default_for(call, Type::i64))
             : looked_up(call[0], numbers, words, default_for(call, Type::string));
}

Tensor label_encoder(C call) {
  if (call.has("classes_strings")) {
    const Array& classes = call.array("classes_strings");
    return mapped_both_ways(call, classes, counting(classes.size()).read());
  }
  const Array& values =
      first_of(call, {"values_tensor", "values_strings", "values_int64s", "values_floats"});
  return looked_up(call[0],
                   first_of(call, {"keys_tensor", "keys_strings", "keys_int64s", "keys_floats"}),
                   values, default_for(call, values.type()));
}

Tensor one_hot_encoder(C call) {
  const Array& categories = first_of(call, {"cats_strings", "cats_int64s"});
  const Tensor places = positions_in(categories, call[0]);
  Shape shape = call[0].shape();
  const Index width = shape.emplace_back(categories.size());
  return on_host({places}, Type::f32, shape,
                 [=, lenient = call.flag("zeros", true)](const Arrays& in) {
                   Reals hot(checked_count(shape));
                   for (Index i = 0; i < in[0].size(); ++i) {
                     const Index place = in[0].integer(i);
                     if (place == width && !lenient)
                       fail(ErrorKind::value, "A value is in no known category.");
                     if (place < width) hot[i * width + place] = 1;
                   }
                   return Array(Type::f32, shape, hot);
                 });
}

Tensor imputer(C call) {
  const Tensor& x = call[0];
  const bool real = is_real(x.type());
  const double replaced = call.real(real ? "replaced_value_float" : "replaced_value_int64", 0);
  const Tensor values =
      cast(call.array(real ? "imputed_value_floats" : "imputed_value_int64s"), x.type());
  return std::isnan(replaced) ? select(equal(x, x), x, values)
                              : select(equal(x, replaced), values, x);
}

Tensor scaler(C call) {
  const Tensor x = floats(call[0]);
  return cast((x - cast(call.array("offset"), x.type())) * cast(call.array("scale"), x.type()),
              Type::f32);
}

Tensor normalizer(C call) {
  const Tensor x = cast(call[0], Type::f32);
  const int norm = call.choice("norm", {"MAX", "L1", "L2"});
  const Tensor size = norm == 2
                          ? sqrt(sum(x * x, {-1}))
                          : reduce(norm == 0 ? Fn::max : Fn::add, norm == 0 ? x : abs(x), {-1});
  return select(equal(size, 0.0), x, x / size);
}

Tensor feature_vectorizer(C call) {
  const Integers widths = call.integers("inputdimensions");
  Tensors parts;
  for (int i = 0; i < count(call.inputs()); ++i) {
    const Tensor x = cast(feature_rows(call[i]), Type::f32);
    parts.push_back(pad(x, 1, 0, checked_count({widths.at(i)}) - x.extent(1)));
  }
  return concat(parts, 1);
}

Tensor extract_features(C call) {
  return take(with_rank(call[0], std::max(2, call[0].rank())), -1,
              reshape(call[1], {call[1].size()}));
}

Arrays map_in(C call) {
  const Array map = call[0].read();
  if (map.kind() != Array::Kind::map) fail(ErrorKind::type, "Its input is not a map.");
  return map.items();
}

Tensor dict_vectorizer(C call) {
  const Arrays map = map_in(call);
  const Tensor absent = map[1].type() == Type::string ? Tensor(Array({}, Strings(1))) : 0.0;
  return with_rank(
      looked_up(first_of(call, {"string_vocabulary", "int64_vocabulary"}), map[0], map[1], absent),
      2);
}

Tensor cast_map(C call) {
  const Arrays map = map_in(call);
  constexpr Type types[] = {Type::f32, Type::string, Type::i64};
  const Tensor values =
      cast(map[1], types[call.choice("cast_to", {"TO_FLOAT", "TO_STRING", "TO_INT64"})]);
  Integers keys = map[0].integers();
  std::ranges::sort(keys);
  const bool dense = call.choice("map_form", {"DENSE", "SPARSE"}) == 0;
  const Tensor wanted = dense ? integer_vector(keys) : counting(call.integer("max_map", 1));
  return with_rank(looked_up(wanted, map[0], values, 0.0), 2);
}

Tensor zip_map(C call) {
  const Array labels = class_labels(call).read();
  const Tensor scores = feature_rows(call[0]);
  require(scores.extent(1) == labels.size(), "It needs a label for each column.");
  return Array(Array::Kind::map, {labels, scores.read()});
}

// Rows of features by the rows of an attribute.
Tensor times_rows(X x, X coefficients, Index rows) {
  return matmul(x, transpose(reshape(cast(coefficients, x.type()), {rows, x.extent(1)}), {1, 0}));
}

Tensor linear_scores(C call, Index targets) {
  const Tensor x = floats(feature_rows(call[0]));
  const Tensor y = times_rows(x, call.array("coefficients"), targets);
  return cast(call.has("intercepts") ? y + cast(call.array("intercepts"), x.type()) : y, Type::f32);
}

Tensor best_label(X labels, X scores) {
  return take(labels, 0, reshape(position_of(Fn::max, scores, 1), {scores.extent(0)}));
}

Tensors classified(C call, Tensor scores) {
  if (scores.extent(1) == 1 && class_labels(call).size() == 2)
    scores = concat({-scores, scores}, 1);
  return {best_label(class_labels(call), scores), post_transformed(call, scores)};
}

Tensors linear_classifier(C call) {
  const Index features = std::max<Index>(1, feature_rows(call[0]).extent(1));
  return classified(call, linear_scores(call, call.array("coefficients").size() / features));
}

// [rows, vectors].
Tensor kernel_values(C call, X x, X vectors, Index length) {
  enum { linear, polynomial, radial };
  const int kernel = call.choice("kernel_type", {"LINEAR", "POLY", "RBF", "SIGMOID"});
  Reals parameters = call.reals("kernel_params");
  parameters.resize(3);
  if (kernel == radial) {
    // In doubles, because the three terms nearly cancel.
    const Tensor a = cast(x, Type::f64);
    const Tensor b = reshape(cast(vectors, Type::f64), {length, x.extent(1)});
    const Tensor squares = sum(a * a, {1}) + reshape(sum(b * b, {1}), {length});
    return cast(exp(madd(times_rows(a, b, length), -2.0, squares) * -parameters[0]), x.type());
  }
  Tensor dots = times_rows(x, vectors, length);
  if (kernel == linear) return dots;
  const Tensor affine = madd(dots, parameters[0], parameters[1]);
  return kernel == polynomial ? pow(affine, parameters[2]) : tanh(affine);
}

Tensor svm_regressor(C call) {
  const Tensor x = floats(feature_rows(call[0]));
  const Index supports = call.integer("n_supports", 0);
  const Tensor features =
      supports > 0 ? kernel_values(call, x, call.array("support_vectors"), supports) : x;
  const Tensor y =
      cast(times_rows(features, call.array("coefficients"), 1) + call.real("rho", 0), Type::f32);
  return post_transformed(call, call.flag("one_class") ? select(y, scalar(Type::f32, 1), -1.0) : y);
}

// Wu, Lin and Weng's second method (2004), from the chance that i beats j for each pair i < j.
void couple(const double* chances, Index classes, double* p) {
  Reals q(classes * classes);
  for (Index i = 0; i < classes; ++i) {
    for (Index j = i + 1; j < classes; ++j) {
      const double r = std::clamp(*chances++, 1e-7, 1 - 1e-7);
      q[i * classes + i] += (1 - r) * (1 - r);
      q[j * classes + j] += r * r;
      q[i * classes + j] = q[j * classes + i] = -r * (1 - r);
    }
  }
  std::fill_n(p, classes, 1 / static_cast<double>(classes));
  Reals qp(classes);
  const auto quadratic_form = [&] {
    double total = 0;
    for (Index i = 0; i < classes; ++i) {
      qp[i] = 0;
      for (Index j = 0; j < classes; ++j) qp[i] += q[i * classes + j] * p[j];
      total += p[i] * qp[i];
    }
    return total;
  };
  // The limit and the tolerance are those with which such models are fitted.
  for (int round = 0; round < 100; ++round) {
    const double level = quadratic_form();
    const auto settled = [&](double one) {
      return std::fabs(one - level) < 0.005 / static_cast<double>(classes);
    };
    if (std::ranges::all_of(qp, settled)) return;
    for (Index t = 0; t < classes; ++t) {
      poll_interrupt();
      const double form = quadratic_form();
      const double change = (form - qp[t]) / q[t * classes + t];
      p[t] += change;
      for (Index j = 0; j < classes; ++j) p[j] /= 1 + change;
    }
  }
}

Tensor coupled(X chances, Index classes) {
  const Shape shape{chances.extent(0), classes};
  return on_host({chances}, Type::f32, shape, [shape](const Arrays& in) {
    const Reals pairs = in[0].reals();
    Reals p(checked_count(shape));
    for (Index row = 0; row < shape[0]; ++row)
      couple(&pairs[row * in[0].shape()[1]], shape[1], &p[row * shape[1]]);
    return Array(Type::f32, shape, p);
  });
}

Tensors svm_classifier(C call) {
  const Tensor x = floats(feature_rows(call[0]));
  const Tensor labels = class_labels(call);
  const Index classes = labels.size();
  const Tensor rho = cast(call.array("rho"), x.type());
  Integers starts{0};
  for (const Index some : call.integers("vectors_per_class"))
    starts.push_back(starts.back() + checked_count({some}));
  if (starts.back() == 0)
    return classified(
        call, cast(kernel_values(call, x, call.array("coefficients"), classes) + rho, Type::f32));
  const Index vectors = starts.back();
  const Index pairs = classes * (classes - 1) / 2;
  const Reals coefficients = call.reals("coefficients");
  require(classes > 1 && std::ssize(starts) == classes + 1 && rho.size() == pairs &&
              std::ssize(coefficients) == checked_count({vectors, classes - 1}),
          "Its attributes disagree on the number of classes.");
  // Each pair of classes has a decision, which gives a vote to the first or to the second.
  Reals weights(checked_count({pairs, vectors}));
  Reals votes(checked_count({classes, pairs}));
  for (Index i = 0, pair = 0; i < classes; ++i) {
    for (Index j = i + 1; j < classes; ++j, ++pair) {
      for (Index v = starts[i]; v < starts[i + 1]; ++v)
        weights[pair * vectors + v] = coefficients[(j - 1) * vectors + v];
      for (Index v = starts[j]; v < starts[j + 1]; ++v)
        weights[pair * vectors + v] = coefficients[i * vectors + v];
      votes[i * pairs + pair] = 1;
      votes[j * pairs + pair] = -1;
    }
  }
  const Tensor kernels = kernel_values(call, x, call.array("support_vectors"), vectors);
  const Tensor decisions =
      cast(times_rows(kernels, Array(x.type(), {pairs, vectors}, weights), pairs) + rho, Type::f32);
  const Tensor winners = select(decisions, scalar(Type::f32, 1), -1.0);
  const Tensor label =
      best_label(labels, times_rows(winners, Array(Type::f32, {classes, pairs}, votes), classes));
  if (call.reals("prob_a").empty())
    return {label,
            post_transformed(call, classes == 2 ? concat({-decisions, decisions}, 1) : decisions)};
  const Tensor chances = sigmoid(-madd(decisions, reshape(call.array("prob_a"), {pairs}),
                                       reshape(call.array("prob_b"), {pairs})));
  return {label, post_transformed(call, coupled(chances, classes))};
}

// The normal quantile, by Newton's method on the logarithm of the smaller tail.
Tensor probit(X given) {
  const Tensor p = cast(given, Type::f64);
  const Tensor target = log(min(p, 1.0 - p));
  Tensor z = -sqrt(target * -2.0);
  for (int round = 0; round < 6; ++round) {
    const Tensor logged = log_normal_cdf(z);
    z = z - (logged - target) * exp(madd(z * z, 0.5, logged)) * 2.5066282746310002;
  }
  z = select(equal(target, -INFINITY), -INFINITY, z);
  return cast(select(less(0.5, p), -z, z), given.type());
}

// clang-format off
constexpr Operator ml_table[] = {
    {"LinearRegressor", [](C call) { return post_transformed(call, linear_scores(call, call.integer("targets", 1))); }},
    {"LinearClassifier", linear_classifier}, {"SVMRegressor", svm_regressor},
    {"SVMClassifier", svm_classifier}, {"Scaler", scaler}, {"Normalizer", normalizer},
    {"Binarizer", [](C call) { return cast(less(call.real("threshold", 0), floats(call[0])), call[0].type()); }},
    {"Imputer", imputer}, {"LabelEncoder", label_encoder}, {"OneHotEncoder", one_hot_encoder},
    {"CategoryMapper", [](C call) { return mapped_both_ways(call, call.array("cats_strings"), call.array("cats_int64s")); }},
    {"ArrayFeatureExtractor", extract_features}, {"FeatureVectorizer", feature_vectorizer},
    {"DictVectorizer", dict_vectorizer}, {"CastMap", cast_map}, {"ZipMap", zip_map}};
// clang-format on

}  // namespace

Tensor feature_rows(const Tensor& x) { return with_rank(x, 2); }

Tensor class_labels(const Call& call) {
  return first_of(call, {"classlabels_strings", "classlabels_int64s", "classlabels_ints"});
}

Tensor post_transformed(const Call& call, const Tensor& scores) {
  enum { none, soft, logistic, soft_nonzero, quantile };
  const bool numbered =
      call.has("post_transform") && call.array("post_transform").type() != Type::string;
  switch (numbered ? call.integer("post_transform")
                   : call.choice("post_transform",
                                 {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"})) {
    case none:
      return scores;
    case soft:
      return softmax(scores, 1);
    case logistic:
      return sigmoid(scores);
    case soft_nonzero: {
      const Tensor zero = less(abs(scores), 1e-7);
      return select(zero, 0.0, softmax(select(zero, -INFINITY, scores), 1));
    }
    case quantile:
      return probit(scores);
    default:
      fail(ErrorKind::file, "There is no such `post_transform`.");
  }
}

Operators ml_operators() { return ml_table; }

}  // namespace kiln::onnx
