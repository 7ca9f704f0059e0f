#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

namespace kiln {

// Each kind becomes the R condition class `kiln_error_<kind>`.
enum class ErrorKind { argument, shape, type, value, memory, device, diverged, file, internal };

class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  ErrorKind kind() const { return kind_; }
  const char* kind_name() const {
    static constexpr const char* names[] = {"argument", "shape",    "type", "value",   "memory",
                                            "device",   "diverged", "file", "internal"};
    return names[static_cast<int>(kind_)];
  }

 private:
  ErrorKind kind_;
};

template <class... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream out;
  (out << ... << parts);
  return out.str();
}

template <class... Parts>
[[noreturn]] void fail(ErrorKind kind, const Parts&... parts) {
  throw Error(kind, text(parts...));
}

}  // namespace kiln
