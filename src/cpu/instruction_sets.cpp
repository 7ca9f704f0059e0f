#include <algorithm>
#include <cctype>
#include <cstdlib>

#include "core/error.h"
#include "cpu/routines.h"

namespace kiln::cpu {

namespace baseline {
extern const InstructionSet instruction_set;
}
namespace avx2 {
extern const InstructionSet instruction_set;
}
namespace avx512 {
extern const InstructionSet instruction_set;
extern const InstructionSet with_bf16;
}  // namespace avx512

std::vector<const InstructionSet*> supported_instruction_sets() {
  std::vector<const InstructionSet*> sets{&baseline::instruction_set};
#if defined(__x86_64__)
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return sets;
  sets.push_back(&avx2::instruction_set);
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw")) {
    sets.push_back(__builtin_cpu_supports("avx512bf16") ? &avx512::with_bf16
                                                        : &avx512::instruction_set);
  }
#endif
  return sets;
}

const InstructionSet& chosen_instruction_set() {
  static const InstructionSet* const chosen = [] {
    const std::vector<const InstructionSet*> sets = supported_instruction_sets();
    const char* variable = std::getenv("KILN_ISA");
    std::string cap = variable == nullptr ? "" : variable;
    for (char& letter : cap) letter = static_cast<char>(std::tolower(letter & 0xff));
    for (const InstructionSet* set : sets) {
      if (cap == set->name) return set;
    }
    constexpr std::array known{"", "sse2", "avx2", "avx512", "neon"};
    if (std::ranges::find(known, cap) == known.end()) {
      fail(ErrorKind::argument, "KILN_ISA must be sse2, avx2, avx512 or neon, not \"", cap, "\".");
    }
    return sets.back();
  }();
  return *chosen;
}

}  // namespace kiln::cpu
