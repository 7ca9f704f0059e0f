#include "train/predictor.h"

#include <atomic>
#include <bit>
#include <chrono>
#include <cmath>

#include "core/error.h"

namespace kiln {
namespace {

Graph prediction_graph(const Network& network, Index rows) {
  Graph graph;
  const Forward pass = forward(network, input_arguments(graph, network, rows));
  for (const int output : network.outputs)
    graph.output(swap_last_axes(flatten(pass.nodes[output].value)));
  return graph;
}

}  // namespace

// What one thread needs to run chunks.
struct Predictor::Lane {
  Index rows;
  HostMemory staging;
  std::vector<std::unique_ptr<Buffer>> buffers;
  std::unique_ptr<Execution> execution;
};

Predictor::Predictor(const Network& network, const std::vector<WeightView>& weights,
                     const std::vector<Source>& inputs, Index batch_size, Device& device,
                     Precision precision)
    : network_(network),
      inputs_(inputs),
      device_(device),
      precision_(precision),
      key_("predict" + network.key()),
      rows_(inputs.at(0).rows),
      chunk_(std::clamp<Index>(rows_, 1, batch_size)),
      program_(program_for(chunk_)) {
  const Graph& graph = program_->graph;
  const auto shape_of = [&](int i) -> const Shape& {
    return graph.type(graph.arguments()[i].initial).shape;
  };
  const int first_output = count(inputs) + count(weights);
  bool fits = inputs.size() == network.inputs.size() &&
              first_output + count(network.outputs) == count(graph.arguments());
  Index input_bytes = 0;
  for (int i = 0; fits && i < count(inputs); ++i) {
    fits = inputs[i].rows == rows_ && inputs[i].width == element_count(network.inputs[i]);
    input_bytes += chunk_ * inputs[i].width * float_bytes;
  }
  Index weight_bytes = 0;
  for (int i = 0; fits && i < count(weights); ++i) {
    fits = weights[i].shape == shape_of(count(inputs) + i);
    const Index bytes = element_count(weights[i].shape) * float_bytes;
    weights_.push_back(device.borrow(weights[i].data, bytes));
    weight_bytes += bytes;
  }
  if (!fits) fail(ErrorKind::shape, "The weights or the data do not match the layers of `model`.");
  for (int i = first_output; i < count(graph.arguments()); ++i) widths_.push_back(shape_of(i)[0]);
  // Rows are independent, so batches are joined. A GPU compiles for each size, so it gets a power
  // of two that fills it, and its last chunk is padded.
  if (device.limits().separate_memory) {
    const Index room = std::min<Index>(256 << 20, device.free_bytes() / 2);
    const Index most =
        chunk_ * std::min(room / (program_->scratch_bytes() + 1), staged_bytes / input_bytes);
    const auto size = std::min(std::bit_floor<std::uint64_t>(std::max(most, chunk_)),
                               std::bit_ceil<std::uint64_t>(rows_));
    program_ = program_for(chunk_ = static_cast<Index>(size));
    return;
  }
  // A CPU joins them while that helps to reuse the weights.
  const Index room = std::clamp<Index>(weight_bytes * 4, Index{1} << 20, Index{16} << 20);
  const Index joined = std::min(room / (program_->scratch_bytes() + input_bytes),
                                std::min<Index>(512, rows_ / thread_count()) / chunk_);
  if (joined > 1) program_ = program_for(chunk_ *= joined);
}

std::shared_ptr<const Program> Predictor::program_for(Index rows) const {
  std::string key = key_;
  append_key(key, Shape{rows, static_cast<Index>(precision_)});
  return cached_program(device_, key, [&] {
    return compile(prediction_graph(network_, rows), device_,
                   {.flush_denormals = true, .precision = precision_});
  });
}

Predictor::Lane Predictor::make_lane(const std::shared_ptr<const Program>& program,
                                     Index rows) const {
  Lane lane{rows, {}, {}, {}};
  std::vector<Address> arguments;
  const auto add_buffer = [&](Index width) {
    lane.buffers.push_back(device_.allocate(rows * width * float_bytes));
    arguments.push_back({lane.buffers.back().get()});
  };
  for (const Source& input : inputs_) add_buffer(input.width);
  for (const auto& weight : weights_) arguments.push_back({weight.get()});
  for (const Index width : widths_) add_buffer(width);
  lane.staging = HostMemory(rows * std::ranges::max(widths_) * float_bytes);
  lane.execution = std::make_unique<Execution>(program, std::move(arguments));
  return lane;
}

void Predictor::run_chunk(Lane& lane, Range rows, const std::vector<double*>& outputs,
                          double missing) const {
  auto* const staged = reinterpret_cast<float*>(lane.staging.data());
  const Index size = rows.size();
  std::vector<Index> incomplete;
  for (int i = 0; i < count(inputs_); ++i) {
    const Index width = inputs_[i].width;
    device_.write_with({lane.buffers[i].get()}, lane.rows * width * float_bytes,
                       [&](std::byte* to) {
                         auto* const floats = reinterpret_cast<float*>(to);
                         const bool finite = inputs_[i].read(rows, floats);
                         std::fill(floats + size * width, floats + lane.rows * width, 0);
                         for (Index row = 0; !finite && row < size; ++row) {
                           if (!all_finite(floats + row * width, width)) incomplete.push_back(row);
                         }
                       });
  }
  lane.execution->run();
  for (int i = 0; i < count(outputs); ++i) {
    device_.read({lane.buffers[inputs_.size() + i].get()}, staged,
                 lane.rows * widths_[i] * float_bytes);
    for (Index column = 0; column < widths_[i]; ++column) {
      double* const to = outputs[i] + column * rows_ + rows.begin;
      std::copy_n(staged + column * lane.rows, size, to);
      for (const Index row : incomplete) to[row] = missing;
    }
  }
}

void Predictor::run(const std::vector<double*>& outputs, double missing,
                    const std::function<void()>& poll) {
  using Clock = std::chrono::steady_clock;
  const Index chunks = rows_ / chunk_;
  // With enough chunks, each thread takes its own and none waits for another.
  const int streams = std::min(device_.limits().streams, thread_count());
  const int tasks = chunks >= Index{4} * streams ? streams : 1;
  std::vector<Lane> lanes;
  while (count(lanes) < tasks && chunks > 0) lanes.push_back(make_lane(program_, chunk_));
  std::atomic<Index> next{0};
  while (next < chunks) {
    const auto deadline = Clock::now() + std::chrono::milliseconds(100);
    parallel(tasks, [&](int task) {
      for (Index chunk = 0; Clock::now() < deadline && (chunk = next++) < chunks;) {
        run_chunk(lanes[task], {chunk * chunk_, (chunk + 1) * chunk_}, outputs, missing);
      }
    });
    if (chunks > 1) poll();
  }
  if (const Index rest = rows_ % chunk_; rest > 0) {
    lanes.clear();
    const Index size = device_.limits().separate_memory ? chunk_ : rest;
    Lane lane = make_lane(program_for(size), size);
    run_chunk(lane, {rows_ - rest, rows_}, outputs, missing);
  }
}

}  // namespace kiln
