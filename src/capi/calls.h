// What every C function uses: one lock, failures as messages, and handles that are checked.
#pragma once

#include <mutex>
#include <unordered_set>

#include "capi/listing.h"
#include "core/error.h"

namespace kiln::capi {

// Keeps it for kiln_take_error(), unless an earlier one waits.
void note_failure(const char* message);
bool failure_waits();
std::recursive_mutex& engine_lock();

// Gives what `body` does, or `otherwise` if it throws.
template <class Body, class Result = std::invoke_result_t<Body>>
Result caught(
    const Body& body,
    const std::conditional_t<std::is_void_v<Result>, int, Result>& otherwise = {}) noexcept {
  try {
    return body();
  } catch (const std::bad_alloc&) {
    note_failure("The system refused more memory.");
  } catch (const std::exception& error) {
    note_failure(error.what());
  }
  return static_cast<Result>(otherwise);
}

// The same, for a body that touches what threads share.
template <class Body, class... Otherwise>
auto in_turn(const Body& body, const Otherwise&... otherwise) noexcept {
  const std::lock_guard lock(engine_lock());
  return caught(body, otherwise...);
}

template <class Pointer>
Pointer present(Pointer pointer, const char* name) {
  if (pointer == nullptr) fail(ErrorKind::argument, "`", name, "` is null.");
  return pointer;
}

// The base of each object that C holds a pointer to.
template <class Object>
class Handle {
 public:
  Handle() { all().insert(this); }
  ~Handle() { all().erase(this); }
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;

  static Object& live(const Object* pointer, std::string_view name) {
    if (pointer == nullptr) fail(ErrorKind::argument, "`", name, "` is null.");
    if (!all().contains(pointer))
      fail(ErrorKind::argument, "`", name, "` has been freed, or is not of this kind.");
    return *const_cast<Object*>(pointer);
  }
  // Null is let be, as by free().
  static void release(const Object* pointer, std::string_view name) {
    in_turn([&] {
      if (pointer != nullptr) delete &live(pointer, name);
    });
  }

 private:
  // Never destroyed, since a program may free its handles as it exits.
  static std::unordered_set<const Handle*>& all() {
    static auto* const handles = new std::unordered_set<const Handle*>;
    return *handles;
  }
};

}  // namespace kiln::capi
