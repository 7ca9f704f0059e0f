#include "capi/calls.h"

namespace kiln::capi {
namespace {

thread_local std::string waiting_message;

}  // namespace

void note_failure(const char* message) {
  if (!failure_waits()) waiting_message = message;
}

bool failure_waits() { return !waiting_message.empty(); }

std::recursive_mutex& engine_lock() {
  static std::recursive_mutex lock;
  return lock;
}

}  // namespace kiln::capi

const char* kiln_take_error() {
  thread_local std::string taken;
  taken = std::move(kiln::capi::waiting_message);
  kiln::capi::waiting_message.clear();
  return taken.empty() ? nullptr : taken.c_str();
}
