/* One problem with its tensors from .npy files, as `run` and `diagnose` take it. */
#ifndef CVY_CLI_LAYER_H
#define CVY_CLI_LAYER_H

#include "cli/cli.h"
#include "core/shape.h"
#include "formats/npy.h"

/* An array that the problem does not have is zeroed. */
typedef struct cli_layer {
    convoy_problem problem;         /* in normal form */
    cvy_array arrays[CVY_OPERANDS]; /* the results are left to the command */
} cli_layer;

/* x= and w= may be left to the files, and a file implies its key, such as scale=1.
 * Prints its own errors. The layer needs cli_layer_free() either way. */
cli_exit cli_layer_load(const cli_options *options, cli_layer *layer);
void cli_layer_free(cli_layer *layer);

/* Reads a .npy file as dtype, and says so on standard error where that converts it. Refuses a
 * finite value that dtype cannot reach. The caller frees the data either way. */
convoy_status cli_read_array(const char *path, convoy_dtype dtype, cvy_array *array,
                             cvy_reason *why);

/* The array, without data, that holds a tensor as it lies in memory. A strided view is one flat
 * axis, from its first element to its last. */
cvy_array cli_array_for(const convoy_problem *normal, cvy_operand_id id);

convoy_tensors cli_layer_tensors(const cli_layer *layer);

/* An operand's flag, without the dashes before it. */
cvy_reason cli_flag_of(cvy_operand_id id);

#endif
