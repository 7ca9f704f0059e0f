// Depthwise convolution and pooling. A window at an edge leaves out its taps in the padding.
#include "cpu/inference.h"

namespace kiln::cpu {
namespace {

// The taps of the window at `position` that are inside the image, and where the first one lies.
struct Reach {
  Range taps;
  Index source;

  Reach(const Window& window, int axis, Index position, Index extent) {
    const Index start = position * window.strides[axis] - window.before[axis];
    const auto taps_before = [&](Index limit) {
      return std::clamp<Index>(ceil_div(limit - start, window.dilation[axis]), 0,
                               window.size[axis]);
    };
    taps = {taps_before(0), taps_before(extent)};
    source = taps.size() > 0 ? start + taps.begin * window.dilation[axis] : 0;
  }
};

// Neighbours along a line whose windows have the same taps.
struct Stretch {
  Range positions;
  Reach reach;
};

std::vector<Stretch> stretches_of(const WindowGeometry& g) {
  std::vector<Stretch> stretches;
  for (Index x = 0; x < g.out_width; ++x) {
    const Reach reach(g.window, 1, x, g.width);
    const Range before = x == 0 ? Range{} : stretches.back().reach.taps;
    if (before.size() == 0 || before.begin != reach.taps.begin || before.end != reach.taps.end)
      stretches.push_back({{x, x}, reach});
    ++stretches.back().positions.end;
  }
  return stretches;
}

}  // namespace

Run prepare_channel_windows(const KernelSpec& spec, const InstructionSet& set) {
  const WindowGeometry g(Window::unpack(spec.node.ints), spec.inputs[0].layout.shape);
  const bool weighted = spec.node.fn == Fn::madd;
  const InferenceRoutines& routines = *set.inference;
  const auto compute =
      weighted ? routines.convolve_channels
               : (spec.node.fn == Fn::add ? routines.sum_windows : routines.max_windows);
  const Index line = g.width * g.channels;
  const Index lines = g.images * g.out_height;
  const auto run_lines = [=, stretches = stretches_of(g), ending = Ending(spec, set.f32, false)](
                             Pointers pointers, Range some) {
    const Finish<float> finish = ending.finish(pointers, 0, 0);
    ChannelRow row{};
    row.line_step = g.window.dilation[0] * line;
    row.tap_step = g.window.dilation[1] * g.channels;
    row.window_step = g.window.strides[1] * g.channels;
    row.channels = g.channels;
    row.weight_step = g.window.size[1] * g.channels;
    row.bias = ending.bias(pointers, 0);
    row.low = finish.low;
    row.high = finish.high;
    float* const direct = ending.direct(pointers);
    for (Index at = some.begin; at < some.end; ++at) {
      const Reach down(g.window, 0, at % g.out_height, g.height);
      const float* const image = static_cast<float*>(pointers[0]) +
                                 at / g.out_height * g.unpadded_size() + down.source * line;
      float* const to = direct != nullptr
                            ? direct + at * g.out_width * g.channels
                            : scratch<float>(Scratch::chunk, g.out_width * g.channels);
      row.lines = down.taps.size();
      for (const Stretch& stretch : stretches) {
        row.image = image + stretch.reach.source * g.channels;
        row.taps = stretch.reach.taps.size();
        row.windows = stretch.positions.size();
        row.to = to + stretch.positions.begin * g.channels;
        if (weighted) {
          row.weights = static_cast<float*>(pointers[1]) + down.taps.begin * row.weight_step +
                        stretch.reach.taps.begin * g.channels;
        }
        compute(row);
      }
      if (direct == nullptr) {
        ending.rest.apply(pointers, to, g.channels, {at * g.out_width, (at + 1) * g.out_width},
                          {0, g.channels});
      }
    }
  };
  return [run_lines, lines, work = lines * g.out_width * g.channels * g.taps()](Pointers pointers) {
    const int tasks = tasks_for(work, element_grain);
    parallel(tasks, [&](int task) { run_lines(pointers, share(lines, task, tasks)); });
  };
}

}  // namespace kiln::cpu
