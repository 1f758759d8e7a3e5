/* ONEDNN_VERBOSE output, of any version. */
#ifndef CVY_FORMATS_IMPORT_ONEDNN_H
#define CVY_FORMATS_IMPORT_ONEDNN_H

#include "formats/import/tally.h"

/* Returns whether the line is oneDNN's, and then overwrites it. */
bool cvy_read_onednn_line(char *line, cvy_tally *tally);

#endif
