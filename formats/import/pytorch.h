/* What PyTorch prints when cuDNN fails: a snippet that repeats the call, then its descriptors. */
#ifndef CVY_FORMATS_IMPORT_PYTORCH_H
#define CVY_FORMATS_IMPORT_PYTORCH_H

#include "formats/import/cudnn_call.h"
#include "formats/import/snippet.h"

/* Starts zeroed. */
typedef struct cvy_pytorch_error {
    cvy_snippet snippet;
    bool in_dump, of_data_gradient, of_weight_gradient;
    cvy_logged_operation dump; /* x is `input` and y is `output`, whichever way the call went */
    cvy_logged_tensor *tensor; /* whose fields come next */
} cvy_pytorch_error;

/* Returns whether the line shows that the file is such an error. */
bool cvy_read_pytorch_line(cvy_pytorch_error *error, const char *line, cvy_tally *tally);

/* Adds the layer of an error that the file ends within. */
void cvy_end_pytorch_error(cvy_pytorch_error *error, cvy_tally *tally);

#endif
