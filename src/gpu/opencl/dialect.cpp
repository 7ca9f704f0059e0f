// OpenCL C for the names in target.h.
#include "gpu/opencl/opencl.h"
#include "gpu/source.h"

namespace kiln::gpu::opencl {
namespace {

constexpr const char* basics = R"(typedef uint u32;
typedef ulong u64;
typedef int i32;
typedef long i64;
#define inline static
#define nearbyint rint
#define BLOCK ((u32)get_group_id(0))
#define THREAD ((u32)get_local_id(0))
#define AS(type, x) ((type)(x))
#define PRAGMA(words) _Pragma(#words)
#define UNROLL PRAGMA(unroll)
#define UNROLL_BY(n) PRAGMA(unroll n)
#define BARRIER barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define SET_BITS(shared, i, bits) atomic_or(&shared[i], (i32)(bits))
#define BITS_OF as_uint
#define FROM_BITS as_float
#define COUNT_BITS(x) popcount(x)

#define RUN(n, memory, at) (*(memory##_run(n)*)(memory + (at)))
#define LOAD(n, array, i, memory, at) PUT_##n(RUN_##n(memory, at), array + (i))
#define STORE(n, array, i, memory, at) RUN_##n(memory, at) = GET_##n(array + (i))
#define RUN_1(memory, at) memory[at]
#define RUN_2(memory, at) RUN(2, memory, at)
#define RUN_4(memory, at) RUN(4, memory, at)
#define PUT_1(x, to) *(to) = x
#define PUT_2(x, to) vstore2(x, 0, to)
#define PUT_4(x, to) vstore4(x, 0, to)
#define GET_1(from) *(from)
#define GET_2(from) vload2(0, from)
#define GET_4(from) vload4(0, from)
)";

// Version 1.2 has no fence that reaches other blocks, so there memory must also avoid the caches.
constexpr const char* tickets = R"(#if defined(cl_nv_pragma_unroll)
#define FENCE asm volatile("membar.gl;" ::: "memory")
#elif __OPENCL_C_VERSION__ == 200 || defined(__opencl_c_atomic_scope_device)
#define FENCE atomic_work_item_fence(CLK_GLOBAL_MEM_FENCE, memory_order_acq_rel, memory_scope_device)
#else
#define FENCE mem_fence(CLK_GLOBAL_MEM_FENCE)
#undef GLOBAL
#define GLOBAL volatile __global
#endif
static bool last_of(u32 blocks, GLOBAL i32* counter, __local i32* last) {
  BARRIER;
  if (THREAD == 0) {
    FENCE;
    *last = atomic_inc(counter) == blocks - 1;
    if (*last != 0) atomic_xchg(counter, 0);
    FENCE;
  }
  BARRIER;
  const bool answer = *last != 0;
  BARRIER;
  return answer;
}
#define LAST_OF(n, counter, i, shared) last_of(n, counter + (i), shared)
)";

constexpr const char* narrow_numbers = R"(static float FROM_HALF(u32 bits) {
  const ushort low = bits;
  return vload_half(0, (const half*)&low);
}
static u32 TO_HALF(float x) {
  ushort bits;
  vstore_half_rte(x, 0, (half*)&bits);
  return bits;
}
static i32 DOT_BYTES(i32 a, i32 b, i32 c) {
  const int4 products = convert_int4(as_char4(a)) * convert_int4(as_char4(b));
  return c + products.x + products.y + products.z + products.w;
}
)";

std::string pointer(const char* space, DType dtype, const std::string& name,
                    const std::string& start) {
  const char* const type =
      is_float(dtype) ? type_name(dtype) : (dtype == DType::i32 ? "int" : "long");
  return fill("#define $macro(n) $space $type##n\n$space $type* $name = ($space $type*)($start);\n",
              {{"macro", name + "_run"},
               {"name", name},
               {"space", space},
               {"type", type},
               {"start", start}});
}

}  // namespace

// Each parameter is a buffer and an offset, because a part of a buffer would be an object of its
// own.
std::string dialect(const KernelParts& kernel, const Target& target) {
  std::string list;
  std::string names = text("__local uint8 shared_memory[", kernel.shared_bytes / 32 + 1, "];\n");
  for (const auto& [name, dtype, written] : kernel.parameters) {
    list +=
        text(list.empty() ? "" : ", ", "__global uint4* ", name, "_buffer, u64 ", name, "_offset");
    names += pointer("GLOBAL", dtype, name, text(name, "_buffer + ", name, "_offset"));
  }
  for (const SharedArray& array : kernel.shared)
    names +=
        pointer("__local", array.dtype, array.name, text("shared_memory + ", array.offset / 32));
  return text(
      target.doubles ? "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n" : "#define double float\n",
      basics, "#define GLOBAL __global\n", kernel.uses("LAST_OF") ? tickets : "",
      kernel.uses("_HALF") || kernel.uses("DOT_BYTES") ? narrow_numbers : "", kernel.functions,
      "__kernel __attribute__((reqd_work_group_size(", block_threads, ", 1, 1))) void run(", list,
      ") {\n", names, kernel.body, "}\n");
}

}  // namespace kiln::gpu::opencl
