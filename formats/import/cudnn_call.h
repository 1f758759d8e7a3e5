/* One call in cuDNN's log, and the problem that it computes. */
#ifndef CVY_FORMATS_IMPORT_CUDNN_CALL_H
#define CVY_FORMATS_IMPORT_CUDNN_CALL_H

#include "formats/import/tally.h"

/* A name or an enumerator. */
typedef struct cvy_log_word {
    char text[80];
} cvy_log_word;

/* A count of 0 where the field is missing or unreadable. */
typedef struct cvy_log_numbers {
    int count;
    int64_t at[CONVOY_MAX_DIMS];
} cvy_log_numbers;

typedef struct cvy_logged_tensor {
    cvy_log_word type, format, is_virtual;
    cvy_log_numbers size, strides;
} cvy_logged_tensor;

/* A legacy call, or one operation of a graph. For a convolution's data gradient, x is dy and y is
 * dx. Other gradients have the places that they have in their layer. */
typedef struct cvy_logged_operation {
    cvy_log_word kind; /* the function, or the operation's descriptor type */
    cvy_logged_tensor x, w, y, operand;
    cvy_log_word mode, math, activation;
    cvy_log_numbers window, pad, pad_end, stride, dilation;
    double alpha, beta, alpha2, slope, lower, upper;
} cvy_logged_operation;

/* pass=y for a convolution's data gradient, which is also how cuDNN runs a transposed layer. */
convoy_pass cvy_logged_pass(const cvy_logged_operation *op);

enum { CVY_LOGGED_OPERATIONS = 16 };

typedef struct cvy_logged_call {
    bool is_graph, tensor_cores;
    int count; /* once the array is full, further operations overwrite the last */
    cvy_logged_operation operations[CVY_LOGGED_OPERATIONS];
} cvy_logged_call;

void cvy_add_cudnn_call(cvy_tally *tally, const cvy_logged_call *call);

#endif
