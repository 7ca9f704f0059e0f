// An item of work is a run of the queries that share a head of keys. It decodes each tile of keys
// and values once, and skips those that none of its queries sees.
#include <atomic>
#include <cmath>

#include "core/interrupt.h"
#include "cpu/blocks/blocks.h"
#include "cpu/blocks/routines.h"
#include "quant/ops.h"

namespace kiln::cpu {
namespace {

constexpr Index item_queries = 96;

class FlashAttention {
 public:
  FlashAttention(const KernelSpec& spec, const BlockRoutines& routines)
      : routines_(routines),
        settings_(quant::Attention::of(spec.node)),
        keys_(quant::Rows::of(spec.node, 0)),
        values_(quant::Rows::of(spec.node, 1)),
        mask_(quant::Rows::of(spec.node, settings_.masked ? 2 : 0)),
        shape_(spec.outputs[0].layout.shape),
        queries_at_(settings_.masked ? 3 : 2),
        output_at_(count(spec.inputs)),
        groups_(keys_.layout.shape[1]),
        sharing_(shape_[2] / groups_),
        rows_(shape_[1] * sharing_),
        width_(routines.lanes * (rows_ > routines.lanes ? 2 : 1)),
        key_size_(round_up(keys_.width(), 8)),
        value_size_(round_up(values_.width(), 8)) {}

  void operator()(Pointers pointers) const {
    const Index runs = ceil_div(rows_, item_queries);
    const Index items = shape_[0] * groups_ * runs;
    const Index work =
        keys_.layout.shape[2] * (key_size_ + value_size_) * std::min(rows_, item_queries);
    const Index round = thread_count() * std::max<Index>(1, (Index{1} << 31) / work);
    for (Index first = 0; first < items; first += round) {
      poll_interrupt();
      const Index last = std::min(items, first + round);
      std::atomic<Index> next = first;
      parallel(std::min<Index>(last - first, tasks_for((last - first) * work, 1 << 16)), [&](int) {
        for (Index item = next++; item < last; item = next++) {
          // Later queries usually see more keys, so they start first.
          const Index row = (runs - 1 - item % runs) * item_queries;
          compute({pointers, item / runs / groups_, item / runs % groups_, row,
                   std::min(item_queries, rows_ - row)});
        }
      });
    }
  }

 private:
  struct Item {
    Pointers pointers;
    Index batch;
    Index group;
    Index first;
    Index rows;
  };

  Index query_of(const Item& item, Index row) const { return (item.first + row) / sharing_; }
  Index head_of(const Item& item, Index row) const {
    return item.group * sharing_ + (item.first + row) % sharing_;
  }
  Index place_of(const Item& item, Index row) const {
    return (item.batch * shape_[1] + query_of(item, row)) * shape_[2] + head_of(item, row);
  }
  // The number of keys that a row may see.
  Index reach_of(const Item& item, Index row) const {
    const Index keys = keys_.layout.shape[2];
    if (!settings_.limited) return keys;
    const auto* limits = static_cast<const std::int32_t*>(item.pointers[queries_at_ + 1]);
    return std::clamp<Index>(limits[query_of(item, row)] + Index{1}, 0, keys);
  }

  void compute(const Item& item) const {
    const Index strips = ceil_div(item.rows, width_);
    const Index state_size = (2 + value_size_) * width_;
    float* queries = scratch<float>(Scratch::strip, strips * key_size_ * width_);
    float* states = scratch<float>(Scratch::states, strips * state_size);
    float* keys =
        scratch<float>(Scratch::panels, tile_keys * (key_size_ + value_size_ + 2 * width_));
    float* values = keys + tile_keys * key_size_;
    float* scores = values + tile_keys * value_size_;
    float* bias = scores + tile_keys * width_;
    std::fill_n(queries, strips * key_size_ * width_, 0.0F);
    std::fill_n(states, strips * state_size, 0.0F);
    std::fill(keys, scores, 0.0F);
    const auto scale =
        static_cast<float>(settings_.scale / (settings_.cap == 0 ? 1 : settings_.cap));
    Index reaches[item_queries];
    for (Index row = 0; row < item.rows; ++row) {
      const float* from = static_cast<const float*>(item.pointers[queries_at_]) +
                          place_of(item, row) * keys_.width();
      float* to = queries + row / width_ * key_size_ * width_ + row % width_;
      for (Index i = 0; i < keys_.width(); ++i) to[i * width_] = from[i] * scale;
      states[row / width_ * state_size + row % width_] = std::numeric_limits<float>::lowest();
      reaches[row] = reach_of(item, row);
    }
    const Index reach = *std::max_element(reaches, reaches + item.rows);
    for (Index key = 0; key < reach; key += tile_keys) {
      const Index length = std::min(tile_keys, reach - key);
      bool decoded = false;
      for (Index strip = 0; strip < strips; ++strip) {
        const Range rows{strip * width_, std::min(item.rows, (strip + 1) * width_)};
        const bool biased =
            settings_.masked ||
            *std::min_element(reaches + rows.begin, reaches + rows.end) < key + length;
        if (biased && !fill_bias(item, rows, reaches, {key, key + length}, bias)) continue;
        if (!std::exchange(decoded, true)) {
          decode_tile(item, 0, {key, key + length}, keys, key_size_);
          decode_tile(item, 1, {key, key + length}, values, value_size_);
        }
        routines_.attend[width_ / routines_.lanes - 1](
            {queries + strip * key_size_ * width_, keys, values, key_size_, value_size_, length,
             biased ? bias : nullptr, static_cast<float>(settings_.cap), scores,
             states + strip * state_size});
      }
    }
    for (Index row = 0; row < item.rows; ++row) {
      const float* state = states + row / width_ * state_size + row % width_;
      const float inverse = state[width_] == 0 ? 0 : 1 / state[width_];
      float* to = static_cast<float*>(item.pointers[output_at_]) + place_of(item, row) * shape_[3];
      for (Index i = 0; i < shape_[3]; ++i) to[i] = state[(2 + i) * width_] * inverse;
    }
  }

  void decode_tile(const Item& item, int input, Range keys, float* to, Index pitch) const {
    const quant::Rows& table = input == 0 ? keys_ : values_;
    const Index stride = table.stride_bytes(2);
    const std::byte* from = static_cast<const std::byte*>(item.pointers[input]) +
                            table.start(item.batch % table.layout.shape[0], item.group, keys.begin);
    for (Index i = 0; i < keys.size(); ++i)
      routines_.decode(*table.format, from + i * stride, to + i * pitch, table.width());
  }

  // False if these rows see none of these keys.
  bool fill_bias(const Item& item, Range rows, const Index* reaches, Range keys,
                 float* bias) const {
    std::fill_n(bias, keys.size() * width_, -INFINITY);
    bool sees = false;
    float mask[tile_keys] = {};
    for (Index row = rows.begin; row < rows.end; ++row) {
      const Index seen = std::min(keys.end, reaches[row]) - keys.begin;
      if (seen <= 0) continue;
      const Index head = head_of(item, row);
      const auto slope = static_cast<float>(settings_.slope(head, shape_[2]));
      if (settings_.masked) {
        const Shape& own = mask_.layout.shape;
        const Index start = mask_.start(item.batch % own[0], head % own[1], query_of(item, row)) +
                            mask_.format->bytes(keys.begin);
        routines_.decode(*mask_.format, static_cast<const std::byte*>(item.pointers[2]) + start,
                         mask, seen);
      }
      for (Index i = 0; i < seen; ++i) {
        bias[i * width_ + row - rows.begin] = mask[i] * slope;
        sees |= mask[i] != -INFINITY;
      }
    }
    return sees;
  }

  const BlockRoutines& routines_;
  quant::Attention settings_;
  quant::Rows keys_;
  quant::Rows values_;
  quant::Rows mask_;
  Shape shape_;
  int queries_at_;
  int output_at_;
  Index groups_;
  // The heads in a group, and their queries together.
  Index sharing_;
  Index rows_;
  // The queries in a strip.
  Index width_;
  Index key_size_;
  Index value_size_;
};

}  // namespace

Run prepare_attention(const KernelSpec& spec, const BlockRoutines& routines) {
  return FlashAttention(spec, routines);
}

}  // namespace kiln::cpu
