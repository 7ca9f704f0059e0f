#include <limits>

#include "core/interrupt.h"
#include "core/thread_pool.h"
#include "quant/codec.h"
#include "quant/fitting.h"

namespace kiln::quant {
namespace {

constexpr Index largest_block = 256;

template <class Stored, class From, class Convert>
void encode_each(const From* from, std::byte* to, Index elements, const Convert& convert) {
  for (Index i = 0; i < elements; ++i) {
    const auto value = static_cast<Stored>(convert(from[i]));
    std::memcpy(to + i * sizeof value, &value, sizeof value);
  }
}

template <class Stored, class From>
void encode_integers(const Format& format, const From* from, std::byte* to, Index elements) {
  encode_each<Stored>(from, to, elements, [&](double x) {
    constexpr auto least = static_cast<double>(std::numeric_limits<Stored>::min());
    if (!(x >= least && x < -least) || x != std::trunc(x))
      fail(ErrorKind::value, format.name, " can't hold ", x, ".");
    return x;
  });
}

template <class From>
void encode_plain(const Format& format, const From* from, std::byte* to, Index n) {
  const auto same = [](From x) { return x; };
  if (&format == &types::f32) return encode_each<float>(from, to, n, same);
  if (&format == &types::f64) return encode_each<double>(from, to, n, same);
  if (&format == &types::f16)
    return encode_each<std::uint16_t>(from, to, n, [](float x) { return to_f16(x); });
  if (&format == &types::bf16)
    return encode_each<std::uint16_t>(from, to, n, [](float x) { return to_bf16(x); });
  if (format.block_bytes == 1) return encode_integers<std::int8_t>(format, from, to, n);
  if (format.block_bytes == 2) return encode_integers<std::int16_t>(format, from, to, n);
  if (format.block_bytes == 4) return encode_integers<std::int32_t>(format, from, to, n);
  encode_integers<std::int64_t>(format, from, to, n);
}

void require_finite(const Format& format, const float* numbers, Index elements) {
  Integers finite = Integers{} - 1;
  for (Index i = 0; i < elements; i += 4) finite &= four_at(numbers + i) * 0 == 0;
  if ((finite[0] & finite[1] & finite[2] & finite[3]) == 0)
    fail(ErrorKind::value, format.name, " can't hold NA, NaN or numbers beyond f32's range.");
}

// Only ratios matter. A floor keeps a number that was never used from being left to chance.
void normalise(const float* importance, float* weights, Index size) {
  const float inverse = inverse_of(*std::max_element(importance, importance + size));
  for (Index i = 0; i < size; ++i) weights[i] = std::max(importance[i] * inverse, 1e-7F);
}

}  // namespace

void encode(const Format& format, const float* from, std::byte* to, Index elements,
            const float* importance) {
  if (elements == 0) return;
  if (!format.is_quantized()) return encode_plain(format, from, to, elements);
  require_finite(format, from, elements);
  Encoder encoder = level_encoder(format);
  if (encoder == nullptr) encoder = grid_encoder(format);
  std::memset(to, 0, format.bytes(elements));
  float weights[largest_block];
  std::ranges::fill(weights, 1.0F);
  auto* block = reinterpret_cast<std::uint8_t*>(to);
  for (Index at = 0; at < elements; at += format.block_size, block += format.block_bytes) {
    if (importance != nullptr) normalise(importance + at, weights, format.block_size);
    encoder({format, from + at, weights, importance != nullptr, block});
  }
}

void encode(const Format& format, const double* from, std::byte* to, Index elements,
            std::span<const float> importance) {
  constexpr Index chunk = 2048;
  const Index row = importance.empty() ? elements : std::ssize(importance);
  const auto encode_part = [&](Index begin, Index end) {
    if (!format.is_quantized())
      return encode_plain(format, from + begin, to + format.bytes(begin), end - begin);
    float numbers[chunk];
    for (Index at = begin, length = 0; at < end; at += length) {
      length = std::min({chunk, end - at, row - at % row});
      for (Index i = 0; i < length; i += unit_size) {
        for (Index j = 0; j < unit_size; ++j) numbers[i + j] = static_cast<float>(from[at + i + j]);
      }
      encode(format, numbers, to + format.bytes(at), length,
             importance.empty() ? nullptr : &importance[at % row]);
    }
  };
  const Index round = Index{thread_count()} << 19;
  for (Index first = 0; first < elements; first += round) {
    poll_interrupt();
    const Index length = std::min(round, elements - first);
    const int tasks = tasks_for(length, 4 * chunk);
    parallel(tasks, [&](int task) {
      const Range part = share(length, task, tasks, chunk);
      encode_part(first + part.begin, first + part.end);
    });
  }
}

}  // namespace kiln::quant
