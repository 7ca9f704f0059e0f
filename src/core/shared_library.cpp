#include "core/shared_library.h"

#ifdef _WIN32
#include <windows.h>
#else
#include <dlfcn.h>
#endif

namespace kiln {

SharedLibrary::SharedLibrary(const std::vector<std::string>& files) {
  for (auto file = files.begin(); file != files.end() && handle_ == nullptr; ++file) {
#ifdef _WIN32
    handle_ = LoadLibraryA(file->c_str());
#else
    handle_ = dlopen(file->c_str(), RTLD_LAZY | RTLD_LOCAL);
#endif
  }
}

void* SharedLibrary::symbol(const char* name) const {
  if (handle_ == nullptr) return nullptr;
#ifdef _WIN32
  return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(handle_), name));
#else
  return dlsym(handle_, name);
#endif
}

}  // namespace kiln
