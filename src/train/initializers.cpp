#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/error.h"
#include "core/random.h"
#include "core/thread_pool.h"
#include "train/network.h"

namespace kiln {
namespace {

// Glorot and Bengio (2010); He and others (2015); LeCun and others (1998).
double variance_of(const std::string& family, const Initializer& initializer) {
  const auto fan_in = static_cast<double>(initializer.fan_in);
  if (family == "glorot") return 2 / (fan_in + static_cast<double>(initializer.fan_out));
  if (family == "he") return 2 / fan_in;
  if (family == "lecun") return 1 / fan_in;
  if (family == "recurrent") return 1 / (3 * fan_in);
  if (family == "random") return 0.05 * 0.05 / 3;
  fail(ErrorKind::argument, "There is no `initializer` called \"", initializer.scheme, "\".");
}

}  // namespace

void initialize(const Weight& weight, int number, std::uint64_t seed, Range elements, float* to) {
  const Index size = element_count(weight.shape);
  const std::string& scheme = weight.initializer.scheme;
  if (scheme == "zeros" || scheme == "ones") {
    std::fill_n(to, elements.size(), scheme == "ones" ? 1.0F : 0.0F);
    return;
  }
  if (scheme.empty()) {
    const std::vector<double>& values = weight.initializer.values;
    for (Index i = elements.begin; i < elements.end; ++i)
      *to++ = static_cast<float>(values[i * count(values) / size]);
    return;
  }
  const double deviation =
      std::sqrt(variance_of(scheme.substr(0, scheme.find('_')), weight.initializer));
  const bool normal = scheme.ends_with("_normal");
  const std::uint64_t key = derive_key(seed << 1, number);
  const int tasks = tasks_for(elements.size(), 1 << 15);
  parallel(tasks, [&](int task) {
    const Range part = share(elements.size(), task, tasks);
    for (Index i = part.begin; i < part.end; ++i) {
      const std::uint64_t bits = derive_key(key, elements.begin + i);
      const double u = (static_cast<std::uint32_t>(bits) + 0.5) * 0x1p-32;
      const double angle = static_cast<std::uint32_t>(bits >> 32) * 0x1p-31 * std::numbers::pi;
      // Box and Muller's transform, or a uniform draw of variance 1.
      const double draw = normal ? std::sqrt(-2 * std::log(u)) * std::cos(angle)
                                 : (2 * u - 1) * std::numbers::sqrt3;
      to[i] = static_cast<float>(draw * deviation);
    }
  });
}

}  // namespace kiln
