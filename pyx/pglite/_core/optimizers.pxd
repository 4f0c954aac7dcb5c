cdef extern from "optimizers.h" nogil:
    const float BETA1, BETA2

    ctypedef struct Rule:
        int kind
        Py_ssize_t dim
        float lr, clip
