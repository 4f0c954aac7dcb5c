"""The names of the kernels, which are those of their instruction sets."""


cdef extern from "cpu.h" nogil:
    int best_instruction_set()


cdef inline tuple runnable_kernels():
    # The fastest comes first.
    return ("portable", "avx2", "avx512")[best_instruction_set()::-1]


cdef inline int instruction_set(str kernel) except -1:
    kernels = runnable_kernels()
    if kernel not in kernels:
        raise ValueError(f"this CPU runs the kernels {kernels}, not {kernel!r}")
    return best_instruction_set() - kernels.index(kernel)
