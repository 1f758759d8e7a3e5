/* What all importers do to fit a vendor's layer to a problem. */
#ifndef CVY_FORMATS_IMPORT_LAYER_H
#define CVY_FORMATS_IMPORT_LAYER_H

#include "core/error.h"

/* Of a size, stride, padding or dilation: the arithmetic of windows then stays within 64 bits. */
enum { CVY_MAX_IMPORTED = 1 << 30 };

#define CVY_SPACES " \t\f\v"

/* Reads unsigned numbers, with any of the separators between them. Returns how many there are, or 0
 * if more than `most`. */
int cvy_read_integers(const char *text, const char *separators, int64_t *values, int most);

/* A number as C prints it in any locale: with a decimal point or a decimal comma. */
double cvy_read_decimal(const char *text);

/* Vendors give output sizes where a problem has padding at the end, output padding or ceil_mode.
 * This keeps pad_end where it can, and otherwise takes the least that gives those sizes. */
bool cvy_fit_output(convoy_problem *p, const int64_t *output, cvy_reason *why);

/* Either may be CONVOY_LAYOUT_DEFAULT, for one that is not known, and then follows the other. */
void cvy_set_layouts(convoy_problem *p, convoy_layout x, convoy_layout y);

/* Sets w_layout=ohwi, where the sizes make that differ from the default. */
void cvy_set_channels_last_weights(convoy_problem *p);

typedef enum cvy_term { CVY_NO_TERM, CVY_SCALE, CVY_BIAS, CVY_ADD, CVY_ACTIVATION } cvy_term;

typedef struct cvy_fused {
    cvy_term term; /* CVY_NO_TERM for one that no epilogue has */
    convoy_act act;
    float alpha;
} cvy_fused;

/* The activation min(max(x, slope * x + lower), upper), if there is one of that shape. */
cvy_fused cvy_clipped_relu(double slope, double lower, double upper);

/* Adds the next operation to the epilogue. False where the epilogue cannot take it. */
bool cvy_fuse(convoy_problem *p, cvy_fused next);

#endif
