// What the stand-ins for NVRTC and for the driver agree on.
#pragma once

#include <unistd.h>

#include <atomic>
#include <filesystem>
#include <string>

namespace emulated {

// A shared library follows this.
struct ImageHeader {
  int mark = 0x6b696c6f;
  long bytes = 0;
};

inline std::string scratch_path() {
  static std::atomic<int> made{0};
  return std::filesystem::temp_directory_path() /
         ("emulated-" + std::to_string(getpid()) + "-" + std::to_string(made++));
}

}  // namespace emulated
