#include "gpu/generator.h"

#include <algorithm>
#include <numeric>

#include "gpu/body.h"
#include "gpu/chain.h"

namespace kiln::gpu {
namespace {

// For the values that a chain's stages hand to each other.
constexpr Index handover_bytes = 32 << 10;

// Members that share a value are in one chain.
std::vector<Chain> chains_of(const std::vector<Member>& members) {
  std::vector<int> group(members.size());
  std::map<int, int> makers;
  for (int i = 0; i < count(members); ++i) {
    group[i] = i;
    for (const Operand& input : members[i].spec->inputs) {
      if (const auto found = makers.find(input.storage); found != makers.end())
        std::ranges::replace(std::span(group).first(i), int{group[found->second]}, i);
    }
    for (const Operand& output : members[i].spec->outputs) makers[output.storage] = i;
  }
  std::vector<Chain> chains(members.size());
  for (int i = 0; i < count(members); ++i) chains[group[i]].members.push_back(&members[i]);
  std::erase_if(chains, [](const Chain& chain) { return chain.members.empty(); });
  return chains;
}

class Generator {
 public:
  Generator(std::span<const KernelSpec> specs, const Target& target) : target_(target) {
    int input_binding = 0;
    int output_binding = 0;
    for (const KernelSpec& spec : specs) output_binding += count(spec.inputs);
    for (const KernelSpec& spec : specs) {
      members_.push_back({&spec, plan_stage(spec, target)});
      Context& context = contexts_.emplace_back(Context{made_.resources, {}, {}});
      for (const Operand& input : spec.inputs)
        context.inputs.push_back(bind(input, input_binding++, false));
      for (const Operand& output : spec.outputs)
        context.outputs.push_back({bind(output, output_binding++, true)});
      largest_ = std::max(largest_, members_.back().stage.work);
      resident_blocks_ = std::min(resident_blocks_, members_.back().stage.resident_blocks);
    }
  }

  Generated run() {
    std::string body;
    for (const Chain& chain : chains_of(members_)) {
      made_.resources.shared_bytes = 0;
      const Index first = made_.blocks;
      const std::string code = print(chain);
      body += fill("if (BLOCK < $end) {\nIx block = BLOCK - $first;\n$code} else ",
                   {{"first", first}, {"end", made_.blocks}, {"code", code}});
    }
    const Resources& resources = made_.resources;
    body = text("#define Ix ", largest_ < (Index{1} << 31) ? "u32\n" : "u64\n", body, "{}\n");
    const Index fitting = target_.processor_shared_bytes / (resources.shared_peak + 1024);
    const Index needed = ceil_div(made_.blocks, target_.processors);
    made_.source =
        target_.dialect({function_definitions(resources), resources.parameters,
                         resources.shared_arrays, resources.shared_peak, body,
                         std::max<Index>(1, std::min({resident_blocks_, fitting, needed}))},
                        target_);
    return std::move(made_);
  }

 private:
  Context& context_of(const Member* member) { return contexts_[member - members_.data()]; }

  // Most of a view's offset goes in the parameter, so that kernels differing only in it are one.
  Memory bind(const Operand& operand, int binding, bool written) {
    const Index rest = operand.layout.offset % 4;
    std::vector<Parameter>& parameters = made_.resources.parameters;
    // Without doubles, their bits are read as integers.
    DType stored = operand.dtype == DType::f64 && !target_.doubles ? DType::i64 : operand.dtype;
    // The 16-bit floats are read in pairs.
    if (size_of(stored) == 2) stored = DType::i32;
    parameters.push_back({text("p", parameters.size()), stored, written});
    made_.bound.push_back({binding, (operand.layout.offset - rest) * size_of(operand.dtype)});
    largest_ = std::max(largest_, operand.storage_size);
    return {parameters.back().name, stored, rest == 0 ? "" : " + " + Text(rest),
            common_width({rest})};
  }

  // Sends each output that later members read through shared memory, while there is room.
  void connect(const std::vector<const Member*>& members, Index units, Index taken) {
    for (const Member* maker : members) {
      for (int i = 0; i < count(maker->spec->outputs); ++i) {
        const Operand& output = maker->spec->outputs[i];
        std::vector<std::pair<Memory*, Index>> readers;
        for (const Member* reader : members) {
          for (int j = 0; j < count(reader->spec->inputs); ++j) {
            const Operand& input = reader->spec->inputs[j];
            if (input.storage == output.storage)
              readers.emplace_back(&context_of(reader).inputs[j], input.layout.offset);
          }
        }
        const Index slice = output.storage_size / units * taken;
        if (!readers.empty() && made_.resources.shared_bytes + slice * size_of(output.dtype) >
                                    std::min(handover_bytes, target_.shared_bytes / 2))
          continue;
        std::vector<Memory>& destinations = context_of(maker).outputs[i];
        const DType dtype = destinations[0].dtype;
        if (!output.lasts) destinations.clear();
        if (readers.empty()) continue;
        Memory near = made_.resources.shared(dtype, slice);
        if (taken < units)
          near = {near.name, near.dtype, " - block * " + Text(slice), common_width({slice})};
        destinations.push_back(near);
        for (const auto& [memory, offset] : readers) {
          *memory = {near.name, near.dtype, (offset == 0 ? "" : " + " + Text(offset)) + near.shift,
                     common_width({near.alignment, offset})};
        }
      }
    }
  }

  std::string print_stage(const Member* member) {
    const Index in_use = made_.resources.shared_bytes;
    std::string code = text("{  // ", name_of(member->spec->node.op), "\n",
                            member->stage.print(context_of(member)), "}\n");
    made_.resources.shared_bytes = in_use;
    return code;
  }

  std::string print_in_turn(const std::vector<const Member*>& members, Index units, Index taken) {
    connect(members, units, taken);
    std::string code;
    for (const Member* member : members) {
      context_of(member).share = member->stage.items / units * taken;
      code += (code.empty() ? "" : "BARRIER;\n") + print_stage(member);
    }
    return code;
  }

  std::string print(const Chain& chain) {
    if (chain.tiled_stages() == 0) {
      const Index taken = chain.units_a_block(target_);
      made_.blocks += ceil_div(chain.units(), taken);
      return print_in_turn(chain.members, chain.units(), taken);
    }
    std::string code = "bool finished = false;\n";
    std::vector<const Member*> tail;
    Index blocks = 0;
    for (const Member* member : chain.members) {
      if (member->stage.kind == Stage::Kind::divisible) {
        tail.push_back(member);
        continue;
      }
      if (count(chain.members) == 1) connect(chain.members, 1, 1);
      code += fill("if (block < $end) {\nblock -= $first;\n$stage} else ",
                   {{"first", blocks},
                    {"end", blocks + member->stage.blocks},
                    {"stage", print_stage(member)}});
      blocks += member->stage.blocks;
    }
    made_.blocks += blocks;
    code += "{}\n";
    if (tail.empty()) return code;
    if (chain.tiled_stages() > 1)
      code += "if (finished) finished = " + made_.resources.last_of(chain.tiled_stages()) + ";\n";
    return code + "if (finished) {\nblock = 0u;\nBARRIER;\n" + print_in_turn(tail, 1, 1) + "}\n";
  }

  const Target& target_;
  Generated made_{};
  std::vector<Member> members_;
  std::vector<Context> contexts_;
  Index largest_ = 0;
  Index resident_blocks_ = 4;
};

}  // namespace

Generated generate(std::span<const KernelSpec> specs, const Target& target) {
  return Generator(specs, target).run();
}

}  // namespace kiln::gpu
