// Each node goes to the earliest level that its inputs allow: that of their chains if it can join
// them, or else the next. The chains of a level then share launches.
#include <algorithm>
#include <deque>

#include "compile/passes.h"
#include "gpu/chain.h"
#include "gpu/passes.h"

namespace kiln::gpu {
namespace {

// Kernels compile side by side, so one that is very long would hold up the rest.
constexpr int most_tiled_stages = 6;

// A block does about this much work in the time of a launch.
constexpr Index launch_work = 2000;

class Scheduler {
 public:
  Scheduler(const Graph& graph, const Target& target, Precision precision)
      : graph_(graph),
        target_(target),
        readers_(graph.value_count()),
        replaces_(graph.value_count(), -1),
        members_(graph.nodes().size()),
        chains_(graph.nodes().size()),
        chain_of_(graph.nodes().size(), -1),
        levels_(graph.nodes().size(), -1) {
    for (const Graph::Argument& argument : graph.arguments()) {
      if (argument.written()) replaces_[view_of(graph, argument.latest).storage] = argument.initial;
    }
    for (int index = 0; index < count(members_); ++index) {
      const Node& node = graph.nodes()[index];
      if (node.op == Op::argument || node.op == Op::view) continue;
      const KernelSpec& spec = specs_.emplace_back(spec_of(graph, node, precision));
      members_[index] = {
          &spec, computes(graph, node) ? plan_stage(spec, target) : Stage{Stage::Kind::outside}};
      place(index);
    }
  }

  Graph build() {
    renamed_.resize(graph_.value_count());
    for (const Graph::Argument& argument : graph_.arguments())
      renamed_[argument.initial] = out_.argument(graph_.type(argument.initial));
    std::map<int, std::vector<const Chain*>> levels;
    for (int index = 0; index < count(chains_); ++index) {
      if (!chains_[index].members.empty()) levels[levels_[index]].push_back(&chains_[index]);
    }
    for (auto& [level, chains] : levels) emit_level(chains);
    for (const Graph::Argument& argument : graph_.arguments())
      out_.write(renamed_[argument.initial], value_for(argument.latest));
    return std::move(out_);
  }

 private:
  int index_of(const Member* member) const { return static_cast<int>(member - members_.data()); }

  // A new version of an argument waits for the readers of the old one, so that it can go in place.
  int level_after_readers(const Node& node) const {
    int level = 0;
    for (const int output : node.outputs) {
      if (replaces_[output] < 0) continue;
      for (const int reader : readers_[replaces_[output]])
        level = std::max(level, levels_[reader] + 1);
    }
    return level;
  }

  void place(int index) {
    const Member& member = members_[index];
    const int least = level_after_readers(member.spec->node);
    int latest = -1;
    std::set<int> sources;
    for (const Operand& input : member.spec->inputs) {
      readers_[input.storage].push_back(index);
      const int source = graph_.producer_index(input.storage);
      if (levels_[source] > latest) sources.clear();
      latest = std::max(latest, levels_[source]);
      if (levels_[source] == latest) sources.insert(chain_of_[source]);
    }
    Chain joined{{&member}};
    Index apart = 0;
    if (latest >= least && member.stage.kind == Stage::Kind::divisible) {
      for (const int source : sources) {
        joined.members.insert(joined.members.end(), chains_[source].members.begin(),
                              chains_[source].members.end());
        apart = std::max(apart, chains_[source].block_work(target_));
      }
      apart += launch_work + Chain{{&member}}.block_work(target_);
      std::ranges::sort(joined.members);
    }
    const bool joins =
        count(joined.members) > 1 && joined.can_run(target_) && joined.block_work(target_) <= apart;
    levels_[index] = joins ? latest : std::max(latest + 1, least);
    if (joins) {
      for (const int source : sources) chains_[source].members.clear();
    }
    chains_[index] = joins ? joined : Chain{{&member}};
    for (const Member* each : chains_[index].members) chain_of_[index_of(each)] = index;
  }

  static bool is_solitary(const Chain* chain) {
    return chain->members[0]->stage.kind >= Stage::Kind::alone;
  }

  void emit_level(std::vector<const Chain*>& chains) {
    // Blocks start in order, so the slowest go first.
    std::ranges::stable_sort(chains, std::greater(), [](const Chain* chain) {
      const Stage& first = chain->members[0]->stage;
      return std::pair(is_solitary(chain),
                       first.blocks > 0 ? first.work / first.blocks : 256 * count(chain->members));
    });
    int parameters = target_.parameters;
    int tiled = 0;
    for (const Chain* chain : chains) {
      parameters += chain->parameters();
      tiled += chain->tiled_stages();
      if (parameters > target_.parameters || tiled > most_tiled_stages) {
        ++launch_;
        parameters = chain->parameters();
        tiled = chain->tiled_stages();
      }
      for (const Member* member : chain->members) emit(member->spec->node);
      if (is_solitary(chain)) parameters = target_.parameters;
    }
  }

  // A view is made when it is first needed.
  Value value_for(int value) {
    if (!renamed_[value]) emit(graph_.producer(value));
    return renamed_[value];
  }

  void emit(const Node& original) {
    Values inputs;
    for (const int input : original.inputs) inputs.push_back(value_for(input));
    Node node = original;
    node.launch = launch_;
    const Values outputs = out_.add(std::move(node), inputs, graph_.output_types(original));
    for (int i = 0; i < count(outputs); ++i) renamed_[original.outputs[i]] = outputs[i];
  }

  const Graph& graph_;
  const Target& target_;
  std::vector<std::vector<int>> readers_;
  // By storage: the argument of which it is the new version, or -1.
  std::vector<int> replaces_;
  std::deque<KernelSpec> specs_;
  // The rest are by node. A chain is kept at its last node.
  std::vector<Member> members_;
  std::vector<Chain> chains_;
  std::vector<int> chain_of_;
  std::vector<int> levels_;
  Graph out_;
  Values renamed_;
  int launch_ = 0;
};

}  // namespace

Graph schedule(const Graph& graph, const Target& target, Precision precision) {
  return Scheduler(graph, target, precision).build();
}

}  // namespace kiln::gpu
