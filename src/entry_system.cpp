// Entry points for threads and the processor.
#include "core/system.h"
#include "core/thread_pool.h"
#include "cpu/cpu_device.h"
#include "r/device_array.h"
#include "r/float_array.h"
#include "r/linear_algebra.h"

using namespace kiln;

[[cpp11::init]] void register_classes(DllInfo* dll) {
  r::register_float_arrays(dll);
  r::register_device_arrays(dll);
  r::register_linear_algebra();
}

[[cpp11::register]] int cpp_thread_count() { return thread_count(); }

[[cpp11::register]] void cpp_set_thread_count(int threads) {
  r::guarded([&] { set_thread_count(threads); });
}

[[cpp11::register]] void cpp_stop_threads() { stop_threads(); }

[[cpp11::register]] double cpp_host_memory() { return static_cast<double>(usable_memory()); }

// The one in use, then all that the processor has.
[[cpp11::register]] std::vector<std::string> cpp_instruction_sets() {
  return r::guarded([] {
    std::vector<std::string> names{cpu::chosen_instruction_set().name};
    for (const auto* set : cpu::supported_instruction_sets()) names.emplace_back(set->name);
    return names;
  });
}

[[cpp11::register]] double cpp_peak_gflops() { return r::guarded(measure_peak_gflops); }
