#include "gpu/tiling.h"

#include <cmath>

namespace kiln::gpu {
namespace {

struct Worker {
  Index rows;
  Index columns;
  Unit unit;
  // Multiplications that a processor does in a cycle with such workers.
  double rate;
};

constexpr Worker workers[] = {{4, 4, Unit::thread, 64},         {8, 4, Unit::thread, 76},
                              {8, 8, Unit::thread, 88},         {16, 16, Unit::rounded, 160},
                              {32, 16, Unit::rounded, 240},     {32, 32, Unit::rounded, 360},
                              {64, 32, Unit::rounded, 460},     {16, 16, Unit::doubles, 90},
                              {32, 16, Unit::doubles, 110},     {32, 32, Unit::doubles, 125},
                              {64, 32, Unit::doubles, 128},     {16, 16, Unit::cooperative, 200},
                              {32, 16, Unit::cooperative, 300}, {32, 32, Unit::cooperative, 500},
                              {64, 32, Unit::cooperative, 700}, {64, 64, Unit::cooperative, 900}};

// Before the depth is shared out. It has no rows if the target lacks the worker.
Tiling tiling_with(const Worker& worker, DType dtype, Precision precision, const Target& target) {
  Tiling t{worker.rows, worker.columns, 0, worker.rows, worker.columns, worker.unit, 32, 8, 1, 1, 1,
           1,           target.fetches};
  const bool narrow = precision != Precision::f32 && dtype == DType::f32;
  bool usable = target.double_units;
  if (worker.unit == Unit::thread) {
    t.worker_threads = 1;
    t.step = 4;
    usable = size_of(dtype) * t.thread_sums() <= 256;
  } else if (worker.unit == Unit::rounded) {
    t.step = precision == Precision::tf32 ? 8 : 16;
    usable = narrow && target.matrix_units;
  } else if (worker.unit == Unit::cooperative) {
    t.worker_threads = target.cooperation.threads;
    t.step = target.cooperation.depth;
    usable = narrow && precision == Precision::f16 && t.step > 0 && t.thread_sums() <= 128;
  }
  return usable ? t : Tiling{};
}

// In cycles.
double estimated_time(const Product& p, const Tiling& t, const Worker& worker, Index element_bytes,
                      const Target& target) {
  constexpr double bytes_a_cycle = 40;
  constexpr double memory_latency = 500;
  const Index tiles = p.batches * ceil_div(p.rows, t.rows) * ceil_div(p.columns, t.columns);
  const Index turns = ceil_div(tiles * t.splits, target.processors);
  const auto area = static_cast<double>(t.rows * t.columns);
  const auto depth = static_cast<double>(t.rounds * t.depth);
  // Narrow runs take more instructions.
  const auto cost_of = [&](const Factor& factor, Index extent) {
    return static_cast<double>(extent * element_bytes) * (factor.width == 1 ? 2 : 1) /
           bytes_a_cycle;
  };
  const double multiplying =
      area * depth / worker.rate * (t.unit == Unit::thread && element_bytes > 4 ? 2 : 1);
  const double fetching = depth * (cost_of(p.left, t.rows) + cost_of(p.right, t.columns));
  const double busy = std::max(multiplying, fetching) + 0.3 * std::min(multiplying, fetching) +
                      area * (0.1 + 0.07 * static_cast<double>(t.teams)) +
                      40 * static_cast<double>(t.rounds);
  // Blocks that share a processor hide each other's waits.
  const double waiting = memory_latency * (2 + static_cast<double>(t.rounds) / 8) *
                         static_cast<double>(ceil_div(turns, t.resident_blocks()));
  const double joining =
      t.splits == 1 ? 0
                    : 4 * memory_latency + area *
                                               static_cast<double>(element_bytes * (t.splits + 1) *
                                                                   ceil_div(turns, t.splits)) /
                                               bytes_a_cycle;
  return static_cast<double>(turns) * busy + waiting + joining;
}

}  // namespace

Tiling choose_tiling(const Product& product, DType dtype, Precision precision,
                     const Target& target) {
  const Index element_bytes = size_of(dtype);

  const Index room = std::min(target.shared_bytes, target.processor_shared_bytes / 2) - 2048;
  Tiling best{};
  double least = INFINITY;
  const auto consider = [&](const Worker& worker, Tiling t) {
    const Index rows = t.rows;
    const Index columns = t.columns;
    const Index threads = rows * columns / t.thread_sums();
    if (threads > block_threads || threads < 8 || rows < product.pooled) return;
    t.teams = block_threads / threads;
    // A thread's rows come in two runs, and a cooperative matrix leaves whole.
    const Index most_bands = t.unit == Unit::cooperative ? rows / 16 : (worker.rows == 8 ? 2 : 1);
    while (t.result_size() * element_bytes > room && t.teams == 1 && t.bands < most_bands &&
           rows / t.bands > product.pooled)
      t.bands *= 2;
    const Index least_depth = std::max<Index>(t.step * t.teams, 8);
    const Index tiles =
        product.batches * ceil_div(product.rows, rows) * ceil_div(product.columns, columns);
    for (t.depth = least_depth;
         t.depth <=
             std::max<Index>(least_depth, (t.fetches ? 8192 : 4096) / std::max(rows, columns)) &&
         t.depth <= std::min<Index>(128, 8 * least_depth);
         t.depth *= 2) {
      const Index buffer =
          element_bytes * (t.size(product.left, rows) + t.size(product.right, columns));
      const Index fetches = ceil_div(product.depth, t.depth);
      for (Index splits = 1; splits == 1 || (splits <= fetches && t.bands == 1 &&
                                             splits * tiles <= 4 * target.processors);
           splits += 1 + splits / 16) {
        t.rounds = ceil_div(fetches, splits);
        t.splits = t.rounds == 0 ? 1 : ceil_div(fetches, t.rounds);
        t.buffers = std::clamp<Index>(std::min(t.rounds + 1, (Index{72} << 10) / buffer), 2, 4);
        if (t.rounds <= 1 || !t.fetches) t.buffers = 2;
        if (std::max(t.buffers * buffer, t.result_size() * element_bytes) > room) return;
        const double time = estimated_time(product, t, worker, element_bytes, target);
        if (time < least) {
          least = time;
          best = t;
        }
      }
    }
  };
  for (const Worker& worker : workers) {
    Tiling t = tiling_with(worker, dtype, precision, target);
    for (; t.rows > 0 && t.rows <= 256; t.rows *= 2) {
      for (t.columns = worker.columns; t.columns <= 256; t.columns *= 2) consider(worker, t);
    }
  }
  if (best.rows == 0) fail(ErrorKind::device, "The device has too little shared memory.");
  return best;
}

}  // namespace kiln::gpu
