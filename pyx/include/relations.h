/* The row loops of the trainer of relations. relations_body.h holds the code, compiled here for each instruction set.
 *
 * An operator turns a node's row into a query. It treats column i and column i + dim / 2 as a pair, and multiplies each
 * pair by a 2 x 2 matrix. Its first `dim` numbers are the diagonals, and the next `dim` what each column takes from its
 * partner. With an odd `dim`, the last column has no partner. */
#ifndef PGLITE_RELATIONS_H
#define PGLITE_RELATIONS_H

#include <math.h>
#include <stddef.h>
#include <stdint.h>

#include "cpu.h"

typedef struct {
    void (*operate)(float *query, const float *row, const float *op, ptrdiff_t dim);
    void (*operate_back)(
        float *row_grad, float *op_grad, const float *query_grad, const float *row, const float *op, ptrdiff_t dim);
    float (*cross_entropy)(float *logits, const float *biases, const float *weights, float *sums, ptrdiff_t n,
                           ptrdiff_t own, float mass);
    void (*adagrad)(float *row, float *squares, const float *grad, ptrdiff_t n, float rate);
} RelationLoops;

#define NAME(name) name##_portable
#define TARGET
#include "relations_body.h"

#if defined(__x86_64__)
#define NAME(name) name##_avx2
#define TARGET TARGET_AVX2
#include "relations_body.h"

#define NAME(name) name##_avx512
#define TARGET TARGET_AVX512
#include "relations_body.h"
#endif

static const RelationLoops *relation_loops(int instruction_set) {
    return FOR_INSTRUCTION_SET(instruction_set, &relation_loops);
}

#endif
