#include "gpu/cuda/api.h"

#include <cstdlib>

#include "core/error.h"
#include "core/shared_library.h"

namespace kiln::gpu::cuda {
namespace {

#ifdef _WIN32
constexpr bool windows = true;
#else
constexpr bool windows = false;
#endif

constexpr int oldest_release = 12;

Api loaded;
bool started = false;

std::string release_name(int version) { return text(version / 1000, ".", version % 1000 / 10); }

// The toolkit's folders come first, then the system's path, then the toolkit's usual place.
SharedLibrary toolkit_library(const std::string& name, int major) {
  const std::string file = !windows
                               ? text("lib", name, ".so.", major)
                               : text(name, "64_", major, name == "nvrtc" ? "0_0" : "", ".dll");
  std::vector<std::string> files;
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH"}) {
    const char* const root = std::getenv(variable);
    if (root == nullptr || *root == '\0') continue;
    for (const char* folder : {"/lib64/", "/lib/", "/bin/", "/bin/x64/"})
      files.push_back(text(root, folder, file));
  }
  files.insert(files.end(), {file, "/usr/local/cuda/lib64/" + file});
  return SharedLibrary(files);
}

#define KILN_FIND(name, ...) &&library.find(#name, loaded.name)

}  // namespace

const Api& api() { return loaded; }

std::string load_driver() {
  if (started) return "";
  const SharedLibrary library({windows ? "nvcuda.dll" : "libcuda.so.1"});
  if (!(library KILN_CUDA_VERSION(KILN_FIND)))
    return "No NVIDIA driver was found. Install one from NVIDIA or your system's packages.";
  loaded.cuDriverGetVersion(&loaded.driver_version);
  if (loaded.driver_version < oldest_release * 1000 ||
      !(library KILN_CUDA_DRIVER(KILN_FIND) KILN_CUDA_CONTEXTS(KILN_FIND))) {
    return text("The NVIDIA driver is too old: it has CUDA ", release_name(loaded.driver_version),
                ", and kiln needs ", oldest_release, ".0. Update it to release 525 or later.");
  }
  if (const Status status = loaded.cuInit(0); status != 0) {
    const char* reason = nullptr;
    loaded.cuGetErrorString(status, &reason);
    return text("The NVIDIA driver could not start: ", reason == nullptr ? "unknown error" : reason,
                ". Check `nvidia-smi` and CUDA_VISIBLE_DEVICES.");
  }
  watch_for_forks();
  started = true;
  return "";
}

std::string load_compiler() {
  // A driver runs code from its own major release or an earlier one.
  const int newest = loaded.driver_version / 1000;
  for (int release = newest; loaded.compiler_version == 0 && release >= oldest_release; --release) {
    const SharedLibrary library = toolkit_library("nvrtc", release);
    int major = 0;
    int minor = 0;
    if ((library KILN_CUDA_NVRTC(KILN_FIND)) && loaded.nvrtcVersion(&major, &minor) == 0)
      loaded.compiler_version = 1000 * major + 10 * minor;
  }
  if (loaded.compiler_version != 0) return "";
  return text("NVRTC, CUDA's run-time compiler, was not found. Install it for CUDA ", newest,
              " (the CUDA toolkit, or conda-forge's cuda-nvrtc), and set CUDA_HOME to its folder.");
}

bool load_blas_lt() {
  static const bool found = [] {
    const SharedLibrary library = toolkit_library("cublasLt", loaded.compiler_version / 1000);
    return library KILN_CUDA_BLAS_LT(KILN_FIND);
  }();
  return found;
}

bool load_solver() {
  static const bool found = [] {
    // cuSOLVER's numbers run one behind the toolkit's.
    const int release = loaded.compiler_version / 1000;
    SharedLibrary library = toolkit_library("cublas", release);
    if (!(library KILN_CUDA_BLAS(KILN_FIND))) return false;
    library = toolkit_library("cusolver", release - 1);
    return library KILN_CUDA_SOLVER(KILN_FIND);
  }();
  return found;
}

void check(Status status, const char* doing) {
  if (status == 0) return;
  const char* reason = nullptr;
  loaded.cuGetErrorString(status, &reason);
  fail(status == out_of_memory ? ErrorKind::memory : ErrorKind::device, "CUDA failed while ", doing,
       ": ", reason == nullptr ? "unknown error" : reason, ".");
}

}  // namespace kiln::gpu::cuda
