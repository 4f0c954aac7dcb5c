/* The instruction sets that kernels are compiled for, and which of them this CPU runs. */
#ifndef PGLITE_CPU_H
#define PGLITE_CPU_H

enum { PORTABLE, AVX2, AVX512 }; /* A CPU that runs one runs those before it too. */

#if defined(__x86_64__)
#define TARGET_AVX2 __attribute__((target("avx2,fma")))
#define TARGET_AVX512 __attribute__((target("avx2,fma,avx512f,avx512vl,avx512dq,avx512bw,prfchw")))
/* The variant of `name` for an instruction set. */
#define FOR_INSTRUCTION_SET(set, name) ((set) == AVX512 ? name##_avx512 : (set) == AVX2 ? name##_avx2 : name##_portable)

static inline int best_instruction_set(void) {
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return PORTABLE;
    const int has_avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw");
    return has_avx512 ? AVX512 : AVX2;
}
#else
#define FOR_INSTRUCTION_SET(set, name) name##_portable

static inline int best_instruction_set(void) { return PORTABLE; }
#endif

#endif
