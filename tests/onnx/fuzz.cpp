// A libFuzzer target that reads, compiles and runs a model. Anything but an Error is a finding.
#include <algorithm>
#include <cstring>
#include <random>

#include "core/interrupt.h"
#include "core/memory.h"
#include "core/system.h"
#include "core/thread_pool.h"
#include "cpu/cpu_device.h"
#include "onnx/session.h"

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t most);

namespace {

using namespace kiln;
using namespace kiln::onnx;

// A model may rightly run for ever, as long as it can be interrupted.
struct Interrupted {};

Array sample_for(const Input& port, Index free_extent) {
  Shape shape = port.shape;
  std::replace(shape.begin(), shape.end(), Index{-1}, free_extent);
  const Index size = checked_count(shape);
  Integers values(size);
  for (Index i = 0; i < size; ++i) values[i] = (i + 1) % 3;
  const Array x = port.type == Type::string ? Array(shape, Strings(size, "1")) : Array(port.type, shape, values);
  return port.kind == Array::Kind::sequence ? Array(port.kind, {x, x}) : x;
}

void load_and_run(Bytes bytes) {
  const Services services{
      [](const Strings& words, bool) { return words; },
      [](const Strings& words, const std::string&) { return Integers(words.size()); },
      [] { return 1; }};
  Session session(read_model(bytes, [&](const std::string&) { return bytes; }),
                  {[](const Residence::Work&) -> Device& { return cpu_device(); }}, services);
  session.prepare(session.model().inputs);
  for (const Index free_extent : {2, 0}) {
    Arrays inputs;
    for (const Input& port : session.model().inputs) inputs.push_back(sample_for(port, free_extent));
    session.run(inputs);
  }
}

std::string scrambled(std::string bytes) {
  const std::size_t size = bytes.size();
  bytes.resize(size + 16);
  bytes.resize(LLVMFuzzerMutate(reinterpret_cast<std::uint8_t*>(bytes.data()), size, size + 16));
  return bytes;
}

// Changes one field at some depth, and keeps the lengths around it right.
std::string mutated(Bytes bytes, std::minstd_rand& random) {
  std::vector<Message::Field> fields;
  try {
    Message(bytes).each([&](const Message::Field& field) { fields.push_back(field); });
  } catch (const Error&) {
    fields.clear();
  }
  if (fields.empty() || random() % 32 == 0) return scrambled(std::string(bytes));
  const auto one = [&] { return fields[random() % fields.size()]; };
  const Message::Field field = std::max({one(), one()}, [](const auto& a, const auto& b) {
    return a.whole.size() < b.whole.size();
  });
  const auto number = static_cast<int>(field.number % 1024);
  constexpr Index edges[] = {0, 1, 2, 3, 4, 7, 11, -1, -2, 1000, INT32_MAX, INT64_MAX, INT64_MIN};
  std::string changed;
  if (random() % 12 == 0) {
    for (auto copies = random() % 2 * 2; copies > 0; --copies) changed += field.whole;
  } else if (field.wire == Message::Wire::sized) {
    changed = encoded::field(number, mutated(field.contents, random));
  } else {
    changed = encoded::field(number, edges[random() % std::size(edges)]);
  }
  return std::string(bytes).replace(field.whole.data() - bytes.data(), field.whole.size(), changed);
}

}  // namespace

extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size,
                                               std::size_t most, unsigned seed) {
  std::minstd_rand random(seed);
  const std::string bytes = mutated({reinterpret_cast<const char*>(data), size}, random);
  std::memcpy(data, bytes.data(), std::min(bytes.size(), most));
  return std::min(bytes.size(), most);
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  // Never touched, it makes the engine believe that the machine is small.
  static const HostMemory reserved(usable_memory() - (32 << 20));
  set_thread_count(1);
  try {
    const ScopedInterrupts interrupts([] { throw Interrupted{}; });
    load_and_run({reinterpret_cast<const char*>(data), size});
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::internal) throw;
  } catch (const Interrupted&) {
  }
  return 0;
}
