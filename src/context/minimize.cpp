// L-BFGS and its line searches follow Nocedal and Wright (2006), chapters 3 and 7.
#include "context/minimize.h"

#include <cmath>
#include <deque>
#include <numeric>

#include "context/access.h"
#include "context/training.h"
#include "core/interrupt.h"

namespace kiln::context {
namespace {

using Vector = std::vector<double>;

double dot(const Vector& a, const Vector& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

Vector moved(Vector x, double step, const Vector& direction) {
  for (std::size_t i = 0; i < x.size(); ++i) x[i] += step * direction[i];
  return x;
}

struct Point {
  Vector x;
  double value;
  Vector gradient;
};

struct Problem {
  ComputeGraph& graph;
  const Placement& placement;
  TensorPtr total;
  double tolerance;

  Vector joined(bool gradients) const {
    Vector all;
    for (const auto& [parameter, gradient] : graph.gradients) {
      const Vector part = read_all(gradients ? *gradient : *parameter);
      all.insert(all.end(), part.begin(), part.end());
    }
    return all;
  }

  void move_to(std::span<const double> x) const {
    for (const auto& pair : graph.gradients) {
      write_elements(*pair.first, 0, x.first(pair.first->elements()));
      x = x.subspan(pair.first->elements());
    }
  }

  Point evaluate() const {
    poll_interrupt();
    graph.compute(placement);
    return {joined(false), read_all(*total)[0], joined(true)};
  }

  bool is_solved(const Point& at) const {
    return std::sqrt(dot(at.gradient, at.gradient)) <=
           tolerance * std::max(1.0, std::sqrt(dot(at.x, at.x)));
  }
};

// Doubles the step until it is too long, then bisects.
std::optional<Point> line_search(const Problem& problem, const Point& from, const Vector& direction,
                                 double step, const std::string& rule) {
  constexpr double decrease = 1e-4;
  constexpr double curvature = 0.9;
  const double slope = dot(from.gradient, direction);
  double too_short = 0;
  double too_long = INFINITY;
  for (int trial = 0; trial < 60; ++trial) {
    problem.move_to(moved(from.x, step, direction));
    Point to = problem.evaluate();
    if (to.x == from.x) break;
    const double new_slope = dot(to.gradient, direction);
    if (!(to.value <= from.value + decrease * step * slope) || !std::isfinite(new_slope) ||
        (rule == "strong_wolfe" && new_slope > -curvature * slope)) {
      too_long = step;
    } else if (rule != "armijo" && new_slope < curvature * slope) {
      too_short = step;
    } else {
      return to;
    }
    step = std::isinf(too_long) ? 2 * step : (too_short + too_long) / 2;
  }
  return std::nullopt;
}

// A past step, and the change in the gradient over it.
struct Secant {
  Vector step;
  Vector change;
};

Vector descent_direction(const Vector& gradient, const std::deque<Secant>& past) {
  Vector direction = moved(Vector(gradient.size(), 0), -1, gradient);
  Vector weights(past.size());
  for (int i = count(past) - 1; i >= 0; --i) {
    weights[i] = dot(past[i].step, direction) / dot(past[i].step, past[i].change);
    direction = moved(std::move(direction), -weights[i], past[i].change);
  }
  const double scale = past.empty() ? 1 / std::sqrt(dot(gradient, gradient))
                                    : dot(past.back().step, past.back().change) /
                                          dot(past.back().change, past.back().change);
  for (double& x : direction) x *= scale;
  for (int i = 0; i < count(past); ++i) {
    const double back = dot(past[i].change, direction) / dot(past[i].step, past[i].change);
    direction = moved(std::move(direction), weights[i] - back, past[i].step);
  }
  return direction;
}

Minimum by_lbfgs(const Problem& problem, Point at, const Arguments& given) {
  const Index most = given.whole("max_iter");
  const Index history = given.whole("history", 1);
  std::deque<Secant> past;
  for (Index iteration = 0;; ++iteration) {
    if (problem.is_solved(at)) return {at.value, iteration, "converged"};
    if (iteration == most) return {at.value, iteration, "max_iter"};
    std::optional<Point> next = line_search(problem, at, descent_direction(at.gradient, past), 1,
                                            given.settings.word("linesearch"));
    if (!next) {
      problem.move_to(at.x);
      return {problem.evaluate().value, iteration, "line_search"};
    }
    Secant secant{moved(next->x, -1, at.x), moved(next->gradient, -1, at.gradient)};
    // Without the curvature condition a step may show none, and then the memory misleads.
    if (dot(secant.step, secant.change) > 0) {
      past.push_back(std::move(secant));
    } else {
      past.clear();
    }
    if (count(past) > history) past.pop_front();
    at = std::move(*next);
  }
}

void require_finite(const Point& at) {
  if (std::isfinite(at.value + dot(at.gradient, at.gradient))) return;
  fail(ErrorKind::diverged,
       "`f` or its gradient is not finite. Start elsewhere, or take smaller steps.");
}

Minimum by_adam(Context& context, const Problem& problem, Point at, const Arguments& given) {
  const Index most = given.whole("max_iter");
  Updater updater(context, Settings().set_word("name", "adam"));
  for (const auto& [parameter, gradient] : problem.graph.gradients)
    updater.add(parameter, gradient);
  for (Index iteration = 0;; ++iteration) {
    if (problem.is_solved(at)) return {at.value, iteration, "converged"};
    if (iteration == most) return {at.value, iteration, "max_iter"};
    updater.step(given.number("learning_rate"), problem.placement);
    at = problem.evaluate();
    require_finite(at);
  }
}

}  // namespace

Minimum minimize(const TensorPtr& objective, const Arguments& given, const Placement& placement) {
  if (objective->elements() != 1) fail(ErrorKind::shape, "`f` must have one element.");
  Context context(0, false);
  const auto forward = ComputeGraph::make(context);
  forward->expand(objective);
  const auto graph = build_backward(context, *forward);
  const Problem problem{*graph, placement, objective, given.number("tolerance")};
  Point start = problem.evaluate();
  require_finite(start);
  return given.settings.word("method") == "adam"
             ? by_adam(context, problem, std::move(start), given)
             : by_lbfgs(problem, std::move(start), given);
}

}  // namespace kiln::context
