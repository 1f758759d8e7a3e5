/* benchdnn's shape files and batch files. */
#ifndef CVY_FORMATS_IMPORT_BENCHDNN_H
#define CVY_FORMATS_IMPORT_BENCHDNN_H

#include "formats/import/import.h"
#include "formats/import/tally.h"

convoy_status cvy_read_benchdnn(cvy_lines *lines, const cvy_import_options *options,
                                cvy_tally *tally, cvy_reason *why);

#endif
