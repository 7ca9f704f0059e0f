#include "context/segment.h"

#include "context/halves.h"
#include "context/packed.h"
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

// Gives each block a place on `device`, and sends the first `inputs` there.
void send_inputs(Device& device, const std::vector<Bound>& arguments, int inputs) {
  const bool on_host = &device == &cpu_device();
  for (int i = 0; i < count(arguments); ++i) {
    Block& block = *arguments[i].block;
    if (i >= inputs) block.mirrored = block.host_behind = false;
    if (block.device != &device) block.catch_up();
    if (on_host) continue;
    if (block.device != &device) {
      block.mirror = device.allocate(block.host.size());
      block.device = &device;
      block.mirrored = false;
      block.renumber();
    }
    if (i < inputs && !block.mirrored) {
      device.write({block.mirror.get()}, block.host.data(), block.host.size());
      block.mirrored = true;
    }
  }
}

std::vector<Address> addresses_on(const Device& device, const std::vector<Bound>& arguments) {
  std::vector<Address> addresses;
  addresses.reserve(arguments.size());
  for (const auto& [block, offset] : arguments)
    addresses.push_back(
        {(&device == &cpu_device() ? block->host_view : block->mirror).get(), offset});
  return addresses;
}

void fetch_outputs(Device& device, const std::vector<Bound>& arguments, int inputs) {
  if (&device == &cpu_device()) return;
  for (int i = inputs; i < count(arguments); ++i) {
    Block& block = *arguments[i].block;
    device.read({block.mirror.get()}, block.host.data(), block.host.size());
    block.mirrored = true;
  }
  device.synchronize();
}

bool owns_storage(const Tensor& node) { return node.base == nullptr; }

}  // namespace

// What it takes to repeat a run.
struct PastRun {
  std::shared_ptr<const Lowered> lowered;
  Device* device;
  std::vector<Bound> inputs;

  std::shared_ptr<Block> recover(int slot) const {
    std::vector<Bound> arguments = inputs;
    arguments.push_back(
        {std::make_shared<Block>(lowered->graph.type(lowered->finals[slot]).bytes())});
    send_inputs(*device, arguments, count(inputs));
    Execution execution(program_giving(*lowered, {slot}, false, *device),
                        addresses_on(*device, arguments));
    execution.run();
    fetch_outputs(*device, arguments, count(inputs));
    return arguments.back().block;
  }
};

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

int Segment::slot_of(const Tensor& tensor, bool read, bool windows) {
  const bool windowed = windows && LeafWindow::suits(tensor);
  for (auto [at, end] = slot_numbers_.equal_range(tensor.storage.get()); at != end; ++at) {
    const Slot& slot = slots_[at->second];
    if (windowed ? LeafWindow::same_place(*slot.tensor, tensor) : !slot.window) return at->second;
  }
  slot_numbers_.emplace(tensor.storage.get(), count(slots_));
  slots_.push_back(
      {&tensor, read, false, windowed ? std::make_shared<LeafWindow>(tensor) : nullptr});
  return count(slots_) - 1;
}

Segment::Segment(std::vector<TensorPtr> nodes, Device& device,
                 const std::unordered_set<const Storage*>& needed, bool windows)
    : nodes_(std::move(nodes)), device_(device) {
  std::string key = windows ? "context" : "gradients";
  key.reserve(512 * nodes_.size());
  // The slots of each node's sources, then its own.
  std::vector<int> uses;
  std::vector<float> variables;
  const Operation* const set_rows = find_operation("set_rows");
  const auto describe_use = [&](const Tensor& tensor, bool read, bool written) {
    Slot& slot = slots_[uses.emplace_back(slot_of(tensor, read, windows))];
    slot.written = slot.written || written;
    if (written && tensor.operation != set_rows) slot.updated = false;
    if (slot.window && written) tensor.storage->patched = true;
    key += static_cast<char>(tensor.stored_type().code);
    key += tensor.storage->is_pinned() ? 'p' : ' ';
    append_key(key, uses.back());
    append_key(key, slot.window ? -1 : tensor.offset);
    append_key(key, tensor.ne);
    append_key(key, slot.window ? slot.window->layout().strides : tensor.nb);
    append_key(key, slot.storage().elements.shape);
  };
  for (const TensorPtr& node : nodes_) {
    append_key(key, reinterpret_cast<Index>(node->operation));
    append_key(key, count(node->sources));
    if (node->operation->variable == nullptr) {
      node->settings.append_key(key);
    } else {
      variables.push_back(node->settings.number(node->operation->variable));
    }
    if (node->operation == set_rows) {
      const int known = count(slots_);
      const int slot = slot_of(*node, true, windows);
      slots_[slot].updated = slot == known && windows &&
                             (&device == &cpu_device() || !node->storage->is_pinned()) &&
                             is_packed(*node->storage, node->layout());
    }
    for (const Source& source : node->sources) {
      append_key(key, source.name);
      describe_use(*source.tensor, true, source.name == side_written);
    }
    describe_use(*node, !owns_storage(*node), true);
  }
  if (!variables.empty()) {
    variables_ = std::make_shared<Block>(count(variables) * size_of(DType::f32));
    std::ranges::copy(variables, reinterpret_cast<float*>(variables_->host.data()));
  }
  for (int i = 0; i < count(slots_); ++i) {
    Slot& slot = slots_[i];
    if (slot.window || slot_numbers_.count(slot.tensor->storage.get()) > 1) slot.updated = false;
    if (slot.updated) append_key(key, i);
    if (!slot.written || slot.updated) continue;
    (slots_[i].read || needed.contains(slots_[i].tensor->storage.get()) ? kept_ : deferred_)
        .push_back(i);
  }
  static std::unordered_map<std::string, std::shared_ptr<const Lowered>> known;
  if (const auto found = known.find(key); found != known.end()) {
    lowered_ = found->second;
    return;
  }
  lowered_ = lower(key, uses, !windows);
  if (count(known) == cached_program_limit) known.clear();
  known.emplace(std::move(key), lowered_);
}

std::shared_ptr<const Lowered> Segment::lower(std::string key, const std::vector<int>& uses,
                                              bool differentiated) const {
  const auto lowered = std::make_shared<Lowered>();
  lowered->key = std::move(key);
  Graph& graph = lowered->graph;
  Values versions(slots_.size());
  // Each slot's bytes, where a value holds them.
  Values stored(slots_.size());
  const auto set_stored = [&](int slot, Value bytes) {
    stored[slot] = bytes;
    versions[slot] = unpacked(slots_[slot].storage(), bytes);
  };
  for (int i = 0; i < count(slots_); ++i) {
    if (slots_[i].read) set_stored(i, graph.argument(slots_[i].storage().type));
  }
  const Values arguments = stored;
  Value variables;
  if (variables_)
    variables = graph.argument({DType::f32, {variables_->host.size() / size_of(DType::f32)}});
  const auto layout_of = [&](const Tensor& x, int slot) {
    return slots_[slot].window ? slots_[slot].window->layout() : x.layout();
  };
  const auto write = [&](const Tensor& x, int slot, Value value) {
    value = reshape(as_stored(value, x.dtype()), reversed(x.ne));
    if (const Storage& storage = slots_[slot].storage(); storage.blocks)
      return set_stored(slot, with_view_encoded(storage, stored[slot], layout_of(x, slot), value));
    versions[slot] =
        owns_storage(x) ? value : write_view(versions[slot], layout_of(x, slot), value);
    stored[slot] = x.dtype() == DType::f32 ? versions[slot] : Value{};
  };
  std::vector<IndexCheck> checks;
  Index variables_used = 0;
  const int* slots = uses.data();
  for (const TensorPtr& node : nodes_) {
    const std::vector<Source>& sources = node->sources;
    Call call{{sources, node->settings}, graph, {}, checks};
    call.differentiated = differentiated;
    for (int i = 0; i < count(sources); ++i) {
      const Layout layout = layout_of(*sources[i].tensor, slots[i]);
      call.values.push_back(read_view(versions[slots[i]], layout));
      call.packed.push_back(packed_view(slots_[slots[i]].storage(), stored[slots[i]], layout));
    }
    if (node->operation->variable != nullptr)
      call.variable = reshape(slice(variables, 0, variables_used++, 1), {});
    const Value result = node->operation->build(call);
    if (call.new_bytes) {
      set_stored(slots[count(sources)], call.new_bytes);
    } else {
      write(*node, slots[count(sources)], result);
    }
    for (const auto& [i, value] : call.side_writes) write(*sources[i].tensor, slots[i], value);
    slots += count(sources) + 1;
  }
  for (int i = 0; i < count(slots_); ++i) {
    const Value last = stored[i] ? stored[i] : converted(versions[i], slots_[i].tensor->dtype());
    lowered->finals.push_back(last.id);
    if (slots_[i].updated) graph.write(arguments[i], last);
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

Bound Segment::input_for(const Slot& slot) const {
  const Tensor& tensor = *slot.tensor;
  if (slot.updated) {
    // Only this segment's last run, which the next replaces, may share the block.
    const std::shared_ptr<Block>& block = tensor.storage->resident();
    const auto past = past_.lock();
    if (block.use_count() > 1 + (past ? std::ranges::count(past->inputs, block, &Bound::block) : 0))
      tensor.storage->writable(false);
  }
  if (!slot.window) return {tensor.storage->resident()};
  const Index offset = tensor.storage->stored_bytes(tensor.offset);
  // A run holds its inputs, so reading a patched leaf in place would make the next patch copy it.
  if (!slot.window->has_gaps() && !tensor.storage->patched &&
      offset % device_.limits().alignment == 0) {
    return {tensor.storage->resident(), offset};
  }
  slot.window->load();
  return {slot.window->part().current()};
}

Execution& Segment::execution_for(const std::vector<Bound>& arguments, int inputs) {
  send_inputs(device_, arguments, inputs);
  Shape places;
  places.reserve(2 * arguments.size());
  for (const auto& [block, offset] : arguments) places.insert(places.end(), {block->id, offset});
  for (const auto& [known, execution] : executions_) {
    if (known == places) return *execution;
  }
  if (!workspace_) {
    workspace_ = std::make_shared<Workspace>(device_, std::vector{program_.get()});
    workspace_holding_ = std::make_unique<Holding>(program_->scratch_bytes());
  }
  if (executions_.size() == 4) executions_.clear();
  auto execution =
      std::make_unique<Execution>(program_, addresses_on(device_, arguments), workspace_);
  return *executions_.emplace_back(std::move(places), std::move(execution)).second;
}

void Segment::run() {
  program();
  std::vector<Bound> arguments;
  arguments.reserve(slots_.size() + kept_.size() + 2);
  for (const Slot& slot : slots_) {
    if (slot.read) arguments.push_back(input_for(slot));
  }
  if (variables_) arguments.push_back({variables_});
  const int inputs = count(arguments);
  for (const int slot : kept_)
    arguments.push_back({slots_[slot].storage().blank(slots_[slot].read)});
  const int checks = count(lowered_->messages);
  if (checks > 0 && !excess_) excess_ = std::make_shared<Block>(checks * size_of(DType::f32));
  if (checks > 0) arguments.push_back({excess_});
  Execution& execution = execution_for(arguments, inputs);
  for (const Slot& slot : slots_) {
    if (!slot.updated) continue;
    Block& block = *slot.storage().resident();
    block.host_behind = block.mirrored = &device_ != &cpu_device();
  }
  execution.run();
  fetch_outputs(device_, arguments, inputs);
  for (int i = 0; i < checks; ++i) {
    if (reinterpret_cast<const float*>(excess_->host.data())[i] > 0)
      fail(ErrorKind::value, lowered_->messages[i]);
  }
  for (int i = 0; i < count(kept_); ++i) {
    const Slot& slot = slots_[kept_[i]];
    slot.storage().replace(std::move(arguments[inputs + i].block));
    if (slot.window) slot.window->store();
  }
  if (deferred_.empty()) return;
  arguments.resize(inputs);
  const auto past =
      std::make_shared<const PastRun>(PastRun{lowered_, &device_, std::move(arguments)});
  past_ = past;
  for (const int slot : deferred_)
    slots_[slot].storage().defer([past, slot] { return past->recover(slot); });
}

}  // namespace kiln::context
