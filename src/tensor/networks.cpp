// Operations for neural networks. Features run along R's first axis, and samples along its last.
#include <numbers>

#include "graph/nn_ops.h"
#include "tensor/operation.h"
#include "train/layer_context.h"
#include "train/optimizer.h"

namespace kiln::tensor {
namespace {

// Weights [out, in], x [in, n], bias [out, 1].
Value affine(const Values& x, const Numbers& /*parameters*/) {
  if (x[0].rank() != 2 || x[1].rank() != 2 || x[0].extent(0) != x[1].extent(1) ||
      x[2].shape() != Shape{1, x[0].extent(1)}) {
    fail(ErrorKind::shape, "A layer with weights of ", dim_text(x[0].shape()), " and a bias of ",
         dim_text(x[2].shape()), " can't take ", dim_text(x[1].shape()), ".");
  }
  return matmul(x[1], x[0], reshape(x[2], {x[0].extent(1)}));
}

// The mean over columns. `target` has the shape of `scores`, or one row of classes from 0.
Value cross_entropy(Value log_p, Value target) {
  if (target.shape() != log_p.shape())
    target = equal(iota(*log_p.graph, log_p.dtype(), log_p.extent(-1)), target);
  // A class with no weight counts for nothing, even at a probability of zero.
  const Value terms = select(equal(target, 0), 0, log_p * target);
  return reshape(mean(-sum(terms, {terms.rank() - 1}), axes_between(0, terms.rank())), {});
}

// Parameters come in pairs, in R's order: size, strides, dilation and padding.
Window window_from(const Numbers& p) {
  const auto pair = [&](int index) {
    const Shape sizes = shape_from({parameter(p, 2 * index), parameter(p, 2 * index + 1)});
    return Pair{sizes[0], sizes[1]};
  };
  return {pair(0), pair(1), pair(2), pair(3), pair(3)};
}

Value convolved(const Values& x, const Numbers& p) {
  const Value images = with_rank(x[0], 4);
  const Value kernel = with_rank(x[1], 4);
  if (images.rank() != 4 || kernel.rank() != 4 || kernel.extent(2) != images.extent(3)) {
    fail(ErrorKind::shape, "Can't convolve `x` of ", dim_text(x[0].shape()), " with a `kernel` of ",
         dim_text(x[1].shape()), ".");
  }
  return conv(images, kernel, {}, window_from(p));
}

// A key; the parameters are the result's `dim`. Two draws give 48 bits, and keep clear
// of zero.
Value open_uniform(Value key, const Numbers& dim, Index stream) {
  const Value integer = cast(reshape(key, {}), DType::i64);
  const TensorType type{DType::f64, shape_from(dim)};
  const Value fine = uniform(integer, 2 * stream + 1, type) + 0x1p-25;
  return madd(fine, 0x1p-24, uniform(integer, 2 * stream, type));
}

// Controls, weight, gradient, then the state. Parameters: 1 for Adam or 0 for SGD, the momentum,
// and Adam's two decay rates.
Values updated(const Values& x, const Numbers& p) {
  Settings settings;
  settings.set_word("name", parameter(p, 0) != 0 ? "adam" : "sgd")
      .set("momentum", {parameter(p, 1)});
  settings.set("beta1", {parameter(p, 2)}).set("beta2", {parameter(p, 3)});
  if (count(x) < 3) fail(ErrorKind::argument, "An update needs a weight and its gradient.");
  for (int i = 2; i < count(x); ++i) {
    if (x[i].shape() == x[1].shape()) continue;
    fail(ErrorKind::shape, "A parameter of ", dim_text(x[1].shape()),
         " has a gradient or state of ", dim_text(x[i].shape()), ".");
  }
  return Optimizer(settings).step(x[1], x[2], {x.begin() + 3, x.end()},
                                  reshape(x[0], {Optimizer::control_count}));
}

}  // namespace

void define_networks() {
  using In = const Values&;
  using Given = const Numbers&;
  constexpr Operation::Kind general = Operation::general;
  for (const char* name : activation_names) {
    define(text("affine ", name).c_str(), 3, general,
           [name](In x, Given p) { return activate(name, affine(x, p)).value; });
  }
  define("softmax", 1, general, [](In x, Given) { return softmax(x[0]); });
  define("log_softmax", 1, general, [](In x, Given) { return log_softmax(x[0]); });
  define("softmax_loss", 2, general,
         [](In x, Given) { return cross_entropy(log_softmax(x[0]), x[1]); });
  define("probability_loss", 2, general,
         [](In x, Given) { return cross_entropy(log(max(x[0], 1e-30)), x[1]); });
  define("conv", 2, general, convolved);
  define("max_pool", 1, general,
         [](In x, Given p) { return max_pool(with_rank(x[0], 4), window_from(p)); });
  define("average_pool", 1, general,
         [](In x, Given p) { return average_pool(with_rank(x[0], 4), window_from(p)); });
  define("runif", 1, Operation::indexed,
         [](In x, Given dim) { return open_uniform(x[0], dim, 0); });
  // Box and Muller's transform.
  define("rnorm", 1, Operation::indexed, [](In x, Given dim) {
    const Value radius = sqrt(log(open_uniform(x[0], dim, 0)) * -2);
    return radius * cos(open_uniform(x[0], dim, 1) * (2 * std::numbers::pi));
  });
  define({"update", -1, general, updated});
}

}  // namespace kiln::tensor
