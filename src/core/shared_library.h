// A library that is found when the program runs, and stays loaded.
#pragma once

#include <string>
#include <vector>

namespace kiln {

class SharedLibrary {
 public:
  // The first of these files that loads; a bare name is looked for on the system's path.
  explicit SharedLibrary(const std::vector<std::string>& files);
  explicit operator bool() const { return handle_ != nullptr; }

  // False if the library has no such function.
  template <class Function>
  bool find(const char* name, Function*& function) const {
    function = reinterpret_cast<Function*>(symbol(name));
    return function != nullptr;
  }

 private:
  void* symbol(const char* name) const;
  void* handle_ = nullptr;
};

}  // namespace kiln
