// A stand-in for NVRTC that compiles kernels for the host. A misaligned access stops the process,
// as it would stop a GPU.
#include "compiler.h"

#include <spawn.h>
#include <sys/wait.h>

#include <algorithm>
#include <fstream>
#include <sstream>
#include <vector>

#include "gpu/cuda/api.h"

using namespace kiln::gpu::cuda;

namespace {

struct Program {
  std::string source;
  bool is_users;
  std::string image{};
};

constexpr int architectures[] = {75, 80, 86, 90};
constexpr Status compilation_failed = 6;

bool succeeds(std::vector<const char*> command) {
  command.push_back(nullptr);
  pid_t child = 0;
  int status = 0;
  return posix_spawnp(&child, command[0], nullptr, nullptr,
                      const_cast<char* const*>(command.data()), environ) == 0 &&
         waitpid(child, &status, 0) == child && status == 0;
}

// For each of a user's kernels, a call of it and the sizes of its parameters.
std::string users_entries(const std::string& source) {
  std::string entries;
  const std::string before = "__global__ void ";
  for (auto at = source.find(before); at != std::string::npos; at = source.find(before, at)) {
    at += before.size();
    const std::string name = source.substr(at, source.find('(', at) - at);
    entries.append("EMULATED_ENTRY(").append(name).append(")\n");
  }
  return entries;
}

}  // namespace

extern "C" {

Status nvrtcVersion(int* major, int* minor) {
  *major = 13;
  // No release has this number, so a cache never mixes these binaries with real ones.
  *minor = 98;
  return 0;
}
Status nvrtcGetNumSupportedArchs(int* count) {
  *count = std::size(architectures);
  return 0;
}
Status nvrtcGetSupportedArchs(int* list) {
  std::ranges::copy(architectures, list);
  return 0;
}
Status nvrtcCreateProgram(Handle* program, const char* source, const char* name, int,
                          const char* const*, const char* const*) {
  *program = new Program{source, std::string(name) != "kiln.cu"};
  return 0;
}
Status nvrtcCompileProgram(Handle handle, int, const char* const*) {
  Program& program = *static_cast<Program*>(handle);
  const std::string source = emulated::scratch_path();
  const std::string library = source + ".so";
  std::ofstream(source) << program.source
                        << (program.is_users ? users_entries(program.source)
                                             : "EMULATED_ENTRY(run)\n");
  if (!succeeds({"g++",
                 "-std=c++17",
                 "-Og",
                 "-w",
                 "-shared",
                 "-fPIC",
                 "-pipe",
                 "-nostdlib",
                 "-fno-exceptions",
                 "-fno-strict-aliasing",
                 "-fsanitize=alignment,bounds",
                 "-fsanitize-undefined-trap-on-error",
                 "-DEMULATED_KERNEL",
                 "-include",
                 BUILTINS_HEADER,
                 "-x",
                 "c++",
                 source.c_str(),
                 "-x",
                 "none",
                 DRIVER_LIBRARY,
                 "-lgcc",
                 "-o",
                 library.c_str()})) {
    return compilation_failed;
  }
  std::ostringstream bytes;
  bytes << std::ifstream(library, std::ios::binary).rdbuf();
  const emulated::ImageHeader header{.bytes = static_cast<long>(bytes.view().size())};
  program.image = std::string(reinterpret_cast<const char*>(&header), sizeof header) + bytes.str();
  unlink(source.c_str());
  unlink(library.c_str());
  return 0;
}
Status nvrtcGetProgramLogSize(Handle, Size* size) {
  *size = 0;
  return 0;
}
Status nvrtcGetProgramLog(Handle, char*) { return 0; }
Status nvrtcGetCUBINSize(Handle program, Size* size) {
  *size = static_cast<Program*>(program)->image.size();
  return 0;
}
Status nvrtcGetCUBIN(Handle program, char* to) {
  std::ranges::copy(static_cast<Program*>(program)->image, to);
  return 0;
}
Status nvrtcGetPTXSize(Handle, Size* size) { return nvrtcGetProgramLogSize(nullptr, size); }
Status nvrtcGetPTX(Handle, char*) { return 0; }
Status nvrtcDestroyProgram(Handle* program) {
  delete static_cast<Program*>(*program);
  return 0;
}
}
