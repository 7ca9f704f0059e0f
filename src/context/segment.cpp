#include "context/segment.h"

#include "context/halves.h"
#include "cpu/cpu_device.h"

namespace kiln::context {

// A segment as engine graph with no outputs yet. Equal segments share one.
struct Lowered {
  std::string key;
  Graph graph;
  // For each slot, its last version.
  std::vector<int> finals;
  // One number for each message, above zero if it applies.
  int excess = -1;
  std::vector<std::string> messages;
};

namespace {

using Blocks = std::vector<std::shared_ptr<Block>>;

Index compiled_count = 0;

std::shared_ptr<const Program> program_giving(const Lowered& lowered, const std::vector<int>& slots,
                                              bool with_excess, Device& device) {
  std::string key = lowered.key;
  append_key(key, slots);
  key += with_excess ? '1' : '0';
  return cached_program(device, key, [&] {
    Graph graph = lowered.graph;
    for (const int slot : slots) graph.output({&graph, lowered.finals[slot]});
    if (with_excess) graph.output({&graph, lowered.excess});
    ++compiled_count;
    return compile(graph, device);
  });
}

// Where `device` finds each block, once the first `inputs` have been sent there.
std::vector<Address> addresses_on(Device& device, const Blocks& blocks, int inputs) {
  std::vector<Address> addresses;
  for (const auto& block : blocks) {
    if (count(addresses) >= inputs) block->mirrored = false;
    if (&device == &cpu_device()) {
      addresses.push_back({block->host_view.get()});
      continue;
    }
    if (block->device != &device) {
      block->mirror = device.allocate(block->host.size());
      block->device = &device;
      block->mirrored = false;
      block->renumber();
    }
    if (count(addresses) < inputs && !block->mirrored) {
      device.write({block->mirror.get()}, block->host.data(), block->host.size());
      block->mirrored = true;
    }
    addresses.push_back({block->mirror.get()});
  }
  return addresses;
}

void fetch_outputs(Device& device, const Blocks& blocks, int inputs) {
  if (&device == &cpu_device()) return;
  for (int i = inputs; i < count(blocks); ++i) {
    device.read({blocks[i]->mirror.get()}, blocks[i]->host.data(), blocks[i]->host.size());
    blocks[i]->mirrored = true;
  }
  device.synchronize();
}

// What it takes to repeat a run.
struct PastRun {
  std::shared_ptr<const Lowered> lowered;
  Device* device;
  Blocks inputs;

  std::shared_ptr<Block> recover(int slot) const {
    Blocks blocks = inputs;
    blocks.push_back(std::make_shared<Block>(lowered->graph.type(lowered->finals[slot]).bytes()));
    Execution execution(program_giving(*lowered, {slot}, false, *device),
                        addresses_on(*device, blocks, count(inputs)));
    execution.run();
    fetch_outputs(*device, blocks, count(inputs));
    return blocks.back();
  }
};

bool owns_storage(const Tensor& node) { return node.base == nullptr; }

}  // namespace

Index programs_compiled() { return compiled_count; }

bool supports(const Device& device, const Tensor& node) {
  if (&device == &cpu_device() || node.operation == nullptr || node.operation->view) return true;
  if (node.operation->name == "custom") return false;
  if (device.limits().computes_in(DType::f64)) return true;
  Graph graph;
  std::vector<IndexCheck> checks;
  Call call = placeholder_call({node.sources, node.settings}, graph, checks);
  node.operation->build(call);
  for (int value = 0; value < graph.value_count(); ++value) {
    if (graph.type(value).dtype == DType::f64) return false;
  }
  return true;
}

int Segment::slot_of(const Tensor& tensor, bool read) {
  const auto [place, added] = slot_numbers_.emplace(tensor.storage.get(), count(slots_));
  if (added) slots_.push_back({&tensor, read});
  return place->second;
}

Segment::Segment(std::vector<TensorPtr> nodes, Device& device,
                 const std::unordered_set<const Storage*>& needed)
    : nodes_(std::move(nodes)), device_(device) {
  std::string key = "context";
  const auto describe_use = [&](const Tensor& tensor, bool read) {
    const int slot = slot_of(tensor, read);
    key += static_cast<char>(tensor.dtype());
    append_key(key, Shape{slot, tensor.offset});
    append_key(key, tensor.ne);
    append_key(key, tensor.nb);
    append_key(key, tensor.storage->type.shape);
    return slot;
  };
  for (const TensorPtr& node : nodes_) {
    append_key(key, Shape{reinterpret_cast<Index>(node->operation), count(node->sources)});
    node->settings.append_key(key);
    for (const Source& source : node->sources) {
      append_key(key, source.name);
      const int slot = describe_use(*source.tensor, true);
      if (source.name == side_written) slots_[slot].written = true;
    }
    const int slot = describe_use(*node, !owns_storage(*node));
    slots_[slot].written = true;
  }
  for (int i = 0; i < count(slots_); ++i) {
    if (!slots_[i].written) continue;
    (slots_[i].read || needed.contains(slots_[i].tensor->storage.get()) ? kept_ : deferred_)
        .push_back(i);
  }
  static std::unordered_map<std::string, std::shared_ptr<const Lowered>> known;
  if (const auto found = known.find(key); found != known.end()) {
    lowered_ = found->second;
    return;
  }
  lowered_ = lower(key);
  if (count(known) == cached_program_limit) known.clear();
  known.emplace(std::move(key), lowered_);
}

std::shared_ptr<const Lowered> Segment::lower(std::string key) const {
  const auto lowered = std::make_shared<Lowered>();
  lowered->key = std::move(key);
  Graph& graph = lowered->graph;
  Values versions(slots_.size());
  for (int i = 0; i < count(slots_); ++i) {
    const TensorType& type = slots_[i].tensor->storage->type;
    if (slots_[i].read) versions[i] = converted(graph.argument(type), working_dtype(type.dtype));
  }
  const auto version = [&](const Tensor& x) -> Value& {
    return versions[slot_numbers_.at(x.storage.get())];
  };
  const auto write = [&](const Tensor& x, Value value) {
    value = reshape(as_stored(value, x.dtype()), reversed(x.ne));
    version(x) = owns_storage(x) ? value : write_view(version(x), x.layout(), value);
  };
  std::vector<IndexCheck> checks;
  for (const TensorPtr& node : nodes_) {
    Call call{{node->sources, node->settings}, graph, {}, checks};
    for (const Source& source : node->sources) {
      call.values.push_back(read_view(version(*source.tensor), source.tensor->layout()));
    }
    write(*node, node->operation->build(call));
    for (const auto& [source, value] : call.side_writes)
      write(*node->sources[source].tensor, value);
  }
  for (int i = 0; i < count(slots_); ++i) {
    lowered->finals.push_back(converted(versions[i], slots_[i].tensor->dtype()).id);
  }
  Values excesses;
  for (const IndexCheck& check : checks) {
    excesses.push_back(check.excess);
    lowered->messages.push_back(check.message);
  }
  if (!checks.empty()) lowered->excess = concat(excesses, 0).id;
  return lowered;
}

std::vector<const Storage*> Segment::storages(bool written) const {
  std::vector<const Storage*> found;
  for (const Slot& slot : slots_) {
    if (written ? slot.written : slot.read) found.push_back(slot.tensor->storage.get());
  }
  return found;
}

const Program& Segment::program() {
  if (!program_) program_ = program_giving(*lowered_, kept_, lowered_->excess >= 0, device_);
  return *program_;
}

void Segment::run() {
  program();
  Blocks blocks;
  for (const Slot& slot : slots_) {
    if (slot.read) blocks.push_back(slot.tensor->storage->current());
  }
  const int inputs = count(blocks);
  for (const int slot : kept_)
    blocks.push_back(slots_[slot].tensor->storage->blank(slots_[slot].read));
  const int checks = count(lowered_->messages);
  if (checks > 0)
    blocks.push_back(excess_ ? excess_ : excess_ = std::make_shared<Block>(4 * checks));
  std::vector<Address> addresses = addresses_on(device_, blocks, inputs);
  std::vector<Index> ids;
  for (const auto& block : blocks) ids.push_back(block->id);
  if (!workspace_) workspace_ = std::make_shared<Workspace>(device_, std::vector{program_.get()});
  if (!executions_.contains(ids)) {
    if (executions_.size() == 4) executions_.clear();
    executions_.emplace(ids,
                        std::make_unique<Execution>(program_, std::move(addresses), workspace_));
  }
  executions_[ids]->run();
  fetch_outputs(device_, blocks, inputs);
  for (int i = 0; i < checks; ++i) {
    if (reinterpret_cast<const float*>(excess_->host.data())[i] > 0)
      fail(ErrorKind::value, lowered_->messages[i]);
  }
  for (int i = 0; i < count(kept_); ++i)
    slots_[kept_[i]].tensor->storage->replace(blocks[inputs + i]);
  if (deferred_.empty()) return;
  blocks.resize(inputs);
  const auto past = std::make_shared<const PastRun>(PastRun{lowered_, &device_, std::move(blocks)});
  for (const int slot : deferred_) {
    slots_[slot].tensor->storage->defer([past, slot] { return past->recover(slot); });
  }
}

}  // namespace kiln::context
