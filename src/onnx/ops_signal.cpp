// Fourier transforms and their windows, and random numbers.
#include <algorithm>
#include <bit>
#include <cmath>
#include <complex>
#include <numbers>

#include "core/interrupt.h"
#include "core/random.h"
#include "onnx/host.h"
#include "onnx/operator.h"

namespace kiln::onnx {
namespace {

using C = const Call&;
using X = const Tensor&;
using Complex = std::complex<double>;
using Signal = std::vector<Complex>;
using std::numbers::pi;

// The forward transform of any length. Bluestein's identity makes it a convolution, whose length
// can be a power of two.
class Fourier {
 public:
  explicit Fourier(Index length) : size_(std::bit_ceil(static_cast<std::size_t>(length))) {
    if (size_ != static_cast<std::size_t>(length)) size_ *= 2;
    for (std::size_t i = 0; i < size_ / 2; ++i)
      roots_.push_back(
          std::polar(1.0, -2 * pi * static_cast<double>(i) / static_cast<double>(size_)));
    if (size_ == static_cast<std::size_t>(length)) return;
    filter_.resize(size_);
    for (Index i = 0, square = 0; i < length; square = (square + 2 * i++ + 1) % (2 * length)) {
      chirp_.push_back(
          std::polar(1.0, -pi * static_cast<double>(square) / static_cast<double>(length)));
      filter_[i] = filter_[(size_ - i) % size_] = std::conj(chirp_[i]) / static_cast<double>(size_);
    }
    butterflies(filter_);
  }

  void transform(Signal& x) const {
    if (chirp_.empty()) return butterflies(x);
    for (std::size_t i = 0; i < chirp_.size(); ++i) x[i] *= chirp_[i];
    x.resize(size_);
    butterflies(x);
    for (std::size_t i = 0; i < size_; ++i) x[i] = std::conj(x[i] * filter_[i]);
    butterflies(x);
    x.resize(chirp_.size());
    for (std::size_t i = 0; i < chirp_.size(); ++i) x[i] = std::conj(x[i]) * chirp_[i];
  }

 private:
  // Stockham's ordering, which needs no reversal of bits.
  void butterflies(Signal& x) const {
    Signal next(size_);
    for (std::size_t stride = 1; stride < size_; stride *= 2) {
      for (std::size_t i = 0; i < size_ / 2; ++i) {
        const std::size_t group = i & ~(stride - 1);
        next[i + group] = x[i] + x[i + size_ / 2];
        next[i + group + stride] = (x[i] - x[i + size_ / 2]) * roots_[group];
      }
      x.swap(next);
    }
  }

  std::size_t size_;
  Signal roots_;
  Signal chirp_;
  Signal filter_;
};

// Along the axis before the last, which holds a real part and maybe an imaginary one.
Tensor transformed(X x, Index length, bool inverse, bool one_sided) {
  const Reals values = x.read().reals();
  const Index parts = x.extent(-1);
  const Index given = x.extent(-2);
  require(length > 0 && (parts == 1 || parts == 2),
          "It needs a real or complex signal, and a length.");
  const bool to_real = inverse && one_sided;
  Shape shape = x.shape();
  const Index kept = shape.end()[-2] = one_sided && !inverse ? length / 2 + 1 : length;
  shape.back() = to_real ? 1 : 2;
  checked_count({length, 64});
  Reals result;
  result.reserve(checked_count(shape));
  const Fourier fourier(length);
  for (Index row = 0; row < x.extents(0, x.rank() - 2); ++row) {
    poll_interrupt();
    Signal signal(length);
    for (Index i = 0; i < std::min(given, to_real ? length / 2 + 1 : length); ++i) {
      const double* const from = &values[(row * given + i) * parts];
      const Complex value(from[0], parts == 2 ? from[1] : 0);
      if (to_real) signal[(length - i) % length] = value;
      signal[i] = inverse ? std::conj(value) : value;
    }
    fourier.transform(signal);
    for (Index i = 0; i < kept; ++i) {
      const Complex value =
          inverse ? std::conj(signal[i]) / static_cast<double>(length) : signal[i];
      result.push_back(value.real());
      if (!to_real) result.push_back(value.imag());
    }
  }
  return Array(x.type(), shape, result);
}

Tensor dft(C call) {
  const Index axis =
      call.opset() < 20 ? call.integer("axis", 1) : (call.optional(2) ? call[2].integer() : -2);
  const bool inverse = call.flag("inverse");
  const bool one_sided = call.flag("onesided");
  const Index usual = inverse && one_sided ? 2 * (call[0].extent(axis) - 1) : call[0].extent(axis);
  const Index length = call.optional(1) ? call[1].integer() : usual;
  return move_axis(transformed(move_axis(call[0], axis, -2), length, inverse, one_sided), -2, axis);
}

Tensor stft(C call) {
  const Tensor x = call[0].rank() == 2 ? move_axis(with_rank(call[0], 3), 0, 2) : call[0];
  const Index step = call[1].integer();
  const Index length = call.optional(3) ? call[3].integer() : call[2].size();
  require(step > 0 && length > 0 && length <= x.extent(1), "The frames do not fit the signal.");
  const Layout starts{
      {(x.extent(1) - length) / step + 1, length}, {std::min(step, x.extent(1)), 1}, 0};
  Tensor frames = take(x, 1, Array(Type::i64, starts.shape, host::offsets_of(starts)));
  if (call.optional(2)) frames = frames * along(call[2], 0, 2);
  return transformed(frames, length, false, call.flag("onesided", true));
}

Tensor cosine_window(C call, double level, double first, double second) {
  const Index size = call[0].integer();
  const double period = static_cast<double>(size) - (call.flag("periodic", true) ? 0 : 1);
  const Tensor angles = counting(size, Type::f64) * (2 * pi / period);
  return cast(level - cos(angles) * first + cos(angles * 2.0) * second,
              call.type("output_datatype", Type::f32));
}

Tensor mel_weights(C call) {
  const Shape shape{call[1].integer() / 2 + 1, call[0].integer()};
  Reals weights(checked_count(shape));
  const auto mel = [](double hertz) { return 2595 * std::log10(1 + hertz / 700); };
  const double low = mel(call[3].real());
  const double step = (mel(call[4].real()) - low) / static_cast<double>(shape[1] + 2);
  const auto bin = [&](Index band) {
    const double hertz = 700 * (std::pow(10, (low + step * static_cast<double>(band)) / 2595) - 1);
    return std::floor((call[1].real() + 1) * hertz / call[2].real());
  };
  for (Index band = 0; band < shape[1]; ++band) {
    const double edges[] = {bin(band), bin(band + 1), bin(band + 2)};
    for (Index row = 0; row < shape[0]; ++row) {
      const auto at = static_cast<double>(row);
      const double foot = at < edges[1] ? edges[0] : edges[2];
      weights[row * shape[1] + band] =
          at == edges[1] ? 1
                         : (foot == edges[1] ? 0 : std::max(0.0, (at - foot) / (edges[1] - foot)));
    }
  }
  return Array(call.type("output_datatype", Type::f32), shape, weights);
}

// Doubles in (0, 1). A node with a `seed` draws the same ones every time.
Tensor uniforms(C call, const Shape& shape) {
  const Services& services = call.services();
  const std::uint64_t key =
      call.has("seed") ? std::bit_cast<std::uint64_t>(call.real("seed", 0)) : services.draw_seed();
  Reals draws(checked_count(shape));
  for (std::size_t i = 0; i < draws.size(); ++i)
    draws[i] = (static_cast<double>(derive_key(key, i) >> 12) + 0.5) * 0x1p-52;
  return Array(Type::f64, shape, draws);
}

Shape random_shape(C call) { return call.optional(0) ? call[0].shape() : call.integers("shape"); }
Type random_type(C call) {
  return call.type("dtype", call.optional(0) ? call[0].type() : Type::f32);
}

Tensor random_uniform(C call) {
  return cast(lerp(call.real("low", 0), call.real("high", 1), uniforms(call, random_shape(call))),
              random_type(call));
}

// By Box and Muller's transformation.
Tensor random_normal(C call) {
  const Shape shape = random_shape(call);
  const Tensor draws = uniforms(call, {2, checked_count(shape)});
  const Tensor z = sqrt(log(pick(draws, 0, 0)) * -2.0) * cos(pick(draws, 0, 1) * (2 * pi));
  return cast(reshape(madd(z, call.real("scale", 1), call.real("mean", 0)), shape),
              random_type(call));
}

Tensor bernoulli(C call) {
  return cast(less(uniforms(call, call[0].shape()), cast(call[0], Type::f64)), random_type(call));
}

Tensor multinomial(C call) {
  const Shape shape{call[0].extent(0), call.integer("sample_size", 1)};
  const Reals draws = uniforms(call, shape).read().reals();
  const Index classes = call[0].extent(1);
  require(call[0].rank() == 2 && classes > 0, "It needs a row of scores for each sample.");
  Reals totals = softmax(cast(call[0], Type::f64), 1).read().reals();
  for (Index i = 0; i < std::ssize(totals); ++i) totals[i] += i % classes == 0 ? 0 : totals[i - 1];
  Integers chosen;
  for (Index i = 0; i < std::ssize(draws); ++i) {
    const auto row = totals.begin() + i / shape[1] * classes;
    chosen.push_back(std::upper_bound(row, row + classes - 1, draws[i]) - row);
  }
  return Array(call.type("dtype", Type::i32), shape, chosen);
}

Tensors dropout(C call) {
  const Tensor& x = call[0];
  const Type mask_type = call.opset() < 10 ? x.type() : Type::boolean;
  if (!call.optional(2) || call[2].integer() == 0)
    return {x, call.wants(1) ? full(mask_type, x.shape(), 1) : Tensor()};
  const double ratio = call.optional(1) ? call[1].real() : 0.5;
  const Tensor kept = less(ratio, uniforms(call, x.shape()));
  return {select(kept, x / (1 - ratio), 0.0), kept};
}

// clang-format off
constexpr Operator signal_table[] = {
    {"DFT", dft}, {"STFT", stft}, {"MelWeightMatrix", mel_weights},
    {"HannWindow", [](C call) { return cosine_window(call, 0.5, 0.5, 0); }},
    {"HammingWindow", [](C call) { return cosine_window(call, 25.0 / 46, 21.0 / 46, 0); }},
    {"BlackmanWindow", [](C call) { return cosine_window(call, 0.42, 0.5, 0.08); }},
    {"RandomUniform", random_uniform}, {"RandomUniformLike", random_uniform},
    {"RandomNormal", random_normal}, {"RandomNormalLike", random_normal},
    {"Bernoulli", bernoulli}, {"Multinomial", multinomial}, {"Dropout", dropout}};
// clang-format on

}  // namespace

Operators signal_operators() { return signal_table; }

}  // namespace kiln::onnx
