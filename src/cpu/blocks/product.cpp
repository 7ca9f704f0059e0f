// Weights stay as they are stored. Many rows of activations share a panel, into which a few rows of
// weights are unpacked; one row reads the blocks directly. Both give the same sums.
#include <atomic>
#include <cstring>

#include "cpu/blocks/blocks.h"
#include "cpu/blocks/routines.h"
#include "quant/ops.h"

namespace kiln::cpu {
namespace {

// Activations are taken this many rows at a time, which bounds the working memory.
constexpr Index token_run = 256;

class BlockProduct {
 public:
  BlockProduct(const KernelSpec& spec, const BlockRoutines& routines)
      : routines_(routines),
        weights_(quant::Rows::of(spec.node)),
        format_(*weights_.format),
        own_(routines.blocks[format_.code]),
        book_(quant::book_of(format_).data()),
        tokens_(spec.inputs[1].layout.shape[0]),
        rows_(weights_.layout.shape[2]),
        depth_(weights_.width()),
        units_(depth_ / quant::unit_size),
        stride_(weights_.stride_bytes(2)),
        inputs_(count(spec.inputs)) {}

  void operator()(Pointers pointers) const {
    const Index matrices = weights_.layout.shape[1];
    auto* out = static_cast<float*>(pointers[inputs_]);
    std::vector<std::vector<Index>> chosen(matrices);
    for (Index token = 0; token < tokens_; ++token) {
      const Index matrix = inputs_ == 3 ? static_cast<const std::int32_t*>(pointers[2])[token] : 0;
      if (matrix >= 0 && matrix < matrices) {
        chosen[matrix].push_back(token);
      } else {
        std::fill_n(out + token * rows_, rows_, 0.0F);
      }
    }
    for (Index matrix = 0; matrix < matrices; ++matrix) {
      const std::span<const Index> all = chosen[matrix];
      for (Index first = 0; first < std::ssize(all); first += token_run) {
        multiply({static_cast<const std::byte*>(pointers[0]) + weights_.start(0, matrix, 0),
                  static_cast<const float*>(pointers[1]), out,
                  all.subspan(first, std::min(token_run, std::ssize(all) - first))});
      }
    }
  }

 private:
  struct Job {
    const std::byte* weights;
    const float* x;
    float* out;
    std::span<const Index> tokens;
    // Whole tiles are [tile, unit, token], and the tokens after them [token, unit].
    RoundedUnit* rounded = nullptr;

    Index tiled() const { return std::ssize(tokens) / tile_tokens * tile_tokens; }
  };

  void multiply(Job job) const {
    if (format_.is_quantized()) round(job);
    const Index height = 2 * routines_.lanes;
    const int tasks = tasks_for(rows_ * depth_ * std::ssize(job.tokens), 1 << 17);
    // Threads take shrinking shares as they come free, so a slow one holds up no other.
    std::atomic<Index> taken = 0;
    parallel(tasks, [&](int) {
      for (Index first = taken; first < rows_; first = taken) {
        const Index last =
            std::min(rows_, first + round_up(ceil_div(rows_ - first, 3 * tasks), height));
        if (!taken.compare_exchange_strong(first, last)) continue;
        if (!format_.is_quantized()) {
          multiply_floats(job, first, last);
          continue;
        }
        for (Index row = first; row < last; row += height) multiply_panel(job, row);
      }
    });
  }

  void round(Job& job) const {
    const Index tokens = std::ssize(job.tokens);
    job.rounded = scratch<RoundedUnit>(Scratch::staged, tokens * units_);
    const int tasks = tasks_for(tokens * depth_, element_grain);
    parallel(tasks, [&](int task) {
      const Range part = share(tokens, task, tasks, tile_tokens);
      for (Index token = part.begin; token < part.end; ++token) {
        const Index together = token < job.tiled() ? tile_tokens : 1;
        routines_.round(job.x + job.tokens[token] * depth_,
                        job.rounded + token / together * together * units_ + token % together,
                        together, units_);
      }
    });
  }

  void multiply_floats(const Job& job, Index first, Index last) const {
    const Index whole = depth_ & -routines_.lanes;
    float rest[16];
    for (Index row = first; row < last; ++row) {
      const std::byte* weights = job.weights + row * stride_;
      routines_.decode(format_, weights + whole * format_.block_bytes, rest, depth_ - whole);
      for (const Index token : job.tokens) {
        const float* x = job.x + token * depth_;
        float sum = routines_.floats[format_.code].dot(weights, x, whole);
        for (Index i = whole; i < depth_; ++i) sum += rest[i - whole] * x[i];
        job.out[token * rows_ + row] = sum;
      }
    }
  }

  void multiply_panel(const Job& job, Index row) const {
    const Index height = 2 * routines_.lanes;
    const Index present = std::min(height, rows_ - row);
    const Index tokens = std::ssize(job.tokens);
    WeightRows rows{job.weights + row * stride_, stride_, depth_ / format_.block_size, book_};
    if (present < height) rows = padded(rows, present);
    float* sums = scratch<float>(Scratch::partials, tokens * height);
    if (own_.direct != nullptr && tokens <= 2) {
      for (Index i = 0; i < 2 * tokens; ++i) {
        own_.direct(side_of(rows, i / tokens), job.rounded + i % tokens * units_,
                    sums + i % tokens * height + i / tokens * routines_.lanes);
      }
    } else {
      std::fill_n(sums, tokens * height, 0.0F);
      for (Index unit = 0; unit < units_; unit += panel_units) add_units(job, rows, unit, sums);
    }
    for (Index i = 0; i < tokens; ++i)
      std::copy_n(sums + i * height, present, job.out + job.tokens[i] * rows_ + row);
  }

  void add_units(const Job& job, WeightRows rows, Index first, float* sums) const {
    const Index height = 2 * routines_.lanes;
    const Index units = std::min(panel_units, units_ - first);
    float* panel = scratch<float>(Scratch::panels, panel_units * panel_vectors * routines_.lanes);
    rows.first += format_.bytes(first * quant::unit_size);
    rows.blocks = units * quant::unit_size / format_.block_size;
    for (int side = 0; side < 2; ++side) own_.unpack(side_of(rows, side), panel, side);
    for (Index token = 0; token < std::ssize(job.tokens);) {
      const Index together = token < job.tiled() ? tile_tokens : 1;
      (together > 1 ? own_.tile : own_.single_tile)(panel,
                                                    job.rounded + token * units_ + first * together,
                                                    units, sums + token * height, height);
      token += together;
    }
  }

  WeightRows side_of(WeightRows rows, Index side) const {
    rows.first += side * routines_.lanes * rows.stride;
    return rows;
  }

  // The last rows, filled out with copies.
  WeightRows padded(const WeightRows& rows, Index present) const {
    const Index bytes = format_.bytes(depth_);
    auto* copy = scratch<std::byte>(Scratch::padded, 2 * routines_.lanes * bytes);
    for (Index row = 0; row < 2 * routines_.lanes; ++row)
      std::memcpy(copy + row * bytes, rows.first + row % present * rows.stride, bytes);
    return {copy, bytes, rows.blocks, book_};
  }

  const BlockRoutines& routines_;
  quant::Rows weights_;
  const quant::Format& format_;
  BlockRoutines::ForBlocks own_;
  const std::uint32_t* book_;
  Index tokens_;
  Index rows_;
  Index depth_;
  Index units_;
  Index stride_;
  int inputs_;
};

}  // namespace

Run prepare_block_product(const KernelSpec& spec, const BlockRoutines& routines) {
  return BlockProduct(spec, routines);
}

}  // namespace kiln::cpu
