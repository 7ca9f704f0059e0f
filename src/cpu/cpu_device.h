#pragma once

#include "compile/device.h"
#include "cpu/routines.h"

namespace kiln {

std::unique_ptr<Device> make_cpu_device(const cpu::InstructionSet& instruction_set);
// The process's CPU device, on the chosen instruction set.
Device& cpu_device();
// Lets a CPU device read and write memory that the caller owns.
std::unique_ptr<Buffer> host_buffer(void* memory);

// The f32 GFLOP/s of multiply-adds on registers, on all threads at once.
double measure_peak_gflops();

}  // namespace kiln
