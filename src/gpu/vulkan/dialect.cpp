// GLSL for the names in target.h. It has no pointers, so each array becomes a family of macros.
#include <cctype>
#include <set>

#include "gpu/source.h"
#include "gpu/vulkan/vulkan.h"

namespace kiln::gpu::vulkan {
namespace {

constexpr const char* basics = R"(#version 450
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
#extension GL_EXT_spirv_intrinsics : require
$extensions// SignedZeroInfNanPreserve, without which a driver may assume that no number is NaN.
spirv_execution_mode(capabilities = [4466], 4461, 32);

#define u32 uint
#define u64 uint64_t
#define i32 int
#define i64 int64_t
#define double float
#define inline
#define INFINITY uintBitsToFloat(0x7f800000u)
#define NAN uintBitsToFloat(0x7fc00000u)
#define BLOCK (gl_WorkGroupID.y * $grid_width + gl_WorkGroupID.x)
#define THREAD gl_LocalInvocationID.x
#define AS(type, x) type(x)
#define UNROLL [[unroll]]
#define UNROLL_BY(n) UNROLL_BY_##n
#define UNROLL_BY_1 [[dont_unroll]]
#define UNROLL_BY_2
#define UNROLL_BY_4
#define UNROLL_BY_8
#define UNROLL_BY_9
#define UNROLL_BY_16
#define BARRIER { groupMemoryBarrier(); barrier(); }
#define EXCHANGE(x, mask) subgroupShuffleXor(x, mask)
#define SET_BITS(memory, i, bits) atomicOr(memory##_at(i), int(bits))
#define BITS_OF floatBitsToUint
#define FROM_BITS uintBitsToFloat
#define COUNT_BITS(x) bitCount(x)
#define FROM_HALF(bits) unpackHalf2x16(bits).x
#define TO_HALF(x) packHalf2x16(vec2(x, 0))

#define LOAD(n, array, i, memory, at) LOAD_##n(array, i, memory, at)
#define STORE(n, array, i, memory, at) STORE_##n(array, i, memory, at)
#define LOAD_1(a, i, memory, at) a[i] = memory##_at(at)
#define LOAD_2(a, i, memory, at) \
  { memory##_pair run_ = memory##_two(at); a[i] = run_[0]; a[i + 1u] = run_[1]; }
#define LOAD_4(a, i, memory, at) { memory##_quad run_ = memory##_four(at); \
  a[i] = run_[0]; a[i + 1u] = run_[1]; a[i + 2u] = run_[2]; a[i + 3u] = run_[3]; }
#define STORE_1(a, i, memory, at) memory##_at(at) = a[i]
#define STORE_2(a, i, memory, at) memory##_put_two(at, memory##_pair(a[i], a[i + 1u]))
#define STORE_4(a, i, memory, at) \
  memory##_put_four(at, memory##_quad(a[i], a[i + 1u], a[i + 2u], a[i + 3u]))

layout(local_size_x = $threads) in;
layout(push_constant) uniform Pushed { u64 pushed[$pushed]; };
layout(buffer_reference, std430, buffer_reference_align = 8) restrict readonly buffer Table {
  u64 x[];
};
shared vec4 quads[$quads];
)";

constexpr const char* matrices = R"(#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#pragma use_vulkan_memory_model
#define SUBGROUP gl_SubgroupID
#define LEFT_MATRIX coopmat<float16_t, gl_ScopeSubgroup, $rows, $depth, gl_MatrixUseA>
#define RIGHT_MATRIX coopmat<float16_t, gl_ScopeSubgroup, $depth, $columns, gl_MatrixUseB>
#define SUM_MATRIX coopmat<float, gl_ScopeSubgroup, $rows, $columns, gl_MatrixUseAccumulator>
#define PRODUCT_PLUS coopMatMulAdd
#define LAYOUT_true gl_CooperativeMatrixLayoutRowMajor
#define LAYOUT_false gl_CooperativeMatrixLayoutColumnMajor
#define LOAD_MATRIX(matrix, memory, at, pitch, by_rows) \
  coopMatLoad(matrix, quads, memory##_first + (at) / 4u, pitch / 4u, LAYOUT_##by_rows)
#define STORE_MATRIX(matrix, memory, at, pitch) \
  coopMatStore(matrix, quads, memory##_first + (at) / 4u, pitch / 4u, LAYOUT_true)
#define HALVES(x, y) uintBitsToFloat(packFloat2x16(f16vec2(x, y)))
)";

// SPIR-V's OpSDot, on bytes packed in a word.
constexpr const char* packed_dots =
    R"(spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"], capabilities = [6018, 6019],
                  id = 4450) int packed_dot(int a, int b, spirv_literal int format);
#define DOT_BYTES(a, b, c) (packed_dot(a, b, 0) + (c))
)";
constexpr const char* plain_dots = R"(int DOT_BYTES(int a, int b, int c) {
  UNROLL for (int i = 0; i < 32; i += 8) c += bitfieldExtract(a, i, 8) * bitfieldExtract(b, i, 8);
  return c;
}
)";

constexpr const char* tickets = R"(shared bool is_last;
bool last_of(u32 blocks, Coherent_int counters, u32 i) {
  memoryBarrierBuffer();
  barrier();
  if (THREAD == 0u) {
    is_last = u32(atomicAdd(counters.x[i], 1)) == blocks - 1u;
    if (is_last) atomicExchange(counters.x[i], 0);
  }
  memoryBarrier();
  barrier();
  bool answer = is_last;
  barrier();
  return answer;
}
#define LAST_OF(n, counter, i, unused) last_of(n, counter##_all, i)
)";

Blanks names_for(const std::string& name, DType dtype) {
  const std::string vector =
      dtype == DType::f32 ? "vec" : (dtype == DType::i32 ? "ivec" : "i64vec");
  return {{"x", name},
          {"T", dtype == DType::f32 ? "float" : (dtype == DType::i32 ? "int" : "int64_t")},
          {"pair", vector + "2"},
          {"quad", vector + "4"}};
}

// Blanks end at an underscore here, which `fill` would read as part of their names.
std::string macros(std::string_view pattern, const Blanks& blanks) {
  std::string code = fill(pattern, blanks);
  std::erase(code, '`');
  return code;
}

std::string buffer_types(DType dtype, const std::string& qualifier, const char* family) {
  const Blanks names = names_for("", dtype);
  std::string code;
  for (const auto& [type, width] : {std::pair{"T", 1}, {"pair", 2}, {"quad", 4}}) {
    code += text("layout(buffer_reference, std430, buffer_reference_align = ",
                 std::min<Index>(16, width * size_of(dtype)), ") ", qualifier, " buffer ", family,
                 "_", names.at(type), " { ", names.at(type), " x[]; };\n");
  }
  return code;
}

std::string parameter_macros(const Parameter& parameter, const std::string& address,
                             const char* family) {
  Blanks names = names_for(parameter.name, parameter.dtype);
  names.insert({{"address", address}, {"family", family}});
  return macros(R"(#define $x`_pair $pair
#define $x`_quad $quad
#define $x`_all $family`_$T($address)
#define $x`_at(i) $x`_all.x[u32(i)]
#define $x`_two(i) $family`_$pair($address).x[u32(i) / 2u]
#define $x`_four(i) $family`_$quad($address).x[u32(i) / 4u]
#define $x`_put_two(i, run) $x`_two(i) = run
#define $x`_put_four(i, run) $x`_four(i) = run
)",
                names);
}

// Arrays of different types can't overlap, so the few and small ones of integers stand apart.
std::string shared_macros(const SharedArray& array) {
  Blanks names = names_for(array.name, array.dtype);
  names.insert({{"first", array.offset / 16}, {"count", array.count}});
  const char* const floats = R"(#define $x`_first $first
#define $x`_at(i) quads[$first + u32(i) / 4u][u32(i) % 4u]
#define $x`_four(i) quads[$first + u32(i) / 4u]
#define $x`_put_four(i, run) $x`_four(i) = run
)";
  const char* const integers = R"(shared $T $x[$count];
#define $x`_at(i) $x[i]
#define $x`_four(i) $quad($x`_two(i), $x`_two(i + 2u))
#define $x`_put_four(i, run) { $x`_put_two(i, run.xy); $x`_put_two(i + 2u, run.zw); }
)";
  return macros(text(array.dtype == DType::f32 ? floats : integers, R"(#define $x`_pair $pair
#define $x`_quad $quad
#define $x`_two(i) $pair($x`_at(i), $x`_at(i + 1u))
#define $x`_put_two(i, run) { $x`_at(i) = run[0]; $x`_at(i + 1u) = run[1]; }
)"),
                names);
}

// Turns p1[i] and s1[i] into p1_at(i) and s1_at(i).
std::string with_indexing_macros(const std::string& body) {
  std::string code;
  std::string closers;
  for (const char next : body) {
    if (next == '[') {
      const std::size_t letter = code.find_last_not_of("0123456789");
      const bool ours = letter + 1 < code.size() && (code[letter] == 'p' || code[letter] == 's') &&
                        std::isalnum(code[letter - 1]) == 0;
      code += ours ? "_at(" : "[";
      closers += ours ? ')' : ']';
    } else {
      code += next == ']' ? closers.back() : next;
      if (next == ']') closers.pop_back();
    }
  }
  return code;
}

}  // namespace

std::string dialect(const KernelParts& kernel, const Target& target) {
  std::string extensions;
  if (kernel.uses("EXCHANGE")) extensions = "#extension GL_KHR_shader_subgroup_shuffle : require\n";
  if (const Cooperation& unit = target.cooperation; kernel.uses("SUM_MATRIX"))
    extensions +=
        fill(matrices, {{"rows", unit.rows}, {"columns", unit.columns}, {"depth", unit.depth}});
  std::string source = fill(basics, {{"extensions", extensions},
                                     {"grid_width", grid_width},
                                     {"threads", block_threads},
                                     {"pushed", Index{pushed_parameters}},
                                     {"quads", kernel.shared_bytes / 16 + 1}});
  // Blocks that read each other's results must bypass their own caches.
  std::set<DType> dtypes{DType::i32};
  for (const Parameter& parameter : kernel.parameters) dtypes.insert(parameter.dtype);
  const bool shares = kernel.uses("LAST_OF");
  for (const DType dtype : dtypes) {
    source += buffer_types(dtype, "", "Plain");
    if (shares) source += buffer_types(dtype, "coherent", "Coherent");
  }
  const char* const addresses =
      count(kernel.parameters) <= pushed_parameters ? "pushed[" : "Table(pushed[0]).x[";
  for (int i = 0; i < count(kernel.parameters); ++i) {
    const Parameter& parameter = kernel.parameters[i];
    source += parameter_macros(parameter, text(addresses, i, "]"),
                               shares && parameter.written ? "Coherent" : "Plain");
  }
  for (const SharedArray& array : kernel.shared) source += shared_macros(array);
  if (kernel.uses("DOT_BYTES")) source += target.byte_dots ? packed_dots : plain_dots;
  return text(source, shares ? tickets : "", mathematics, kernel.functions, "void main() {\n",
              with_indexing_macros(kernel.body), "}\n");
}

}  // namespace kiln::gpu::vulkan
