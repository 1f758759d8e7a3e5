/* The layers that TensorRT's engine inspector describes: trtexec --exportLayerInfo writes them as
 * JSON, and --dumpLayerInfo prints one on each line. */
#ifndef CVY_FORMATS_IMPORT_TENSORRT_H
#define CVY_FORMATS_IMPORT_TENSORRT_H

#include "formats/import/objects.h"
#include "formats/import/tally.h"

/* Takes a line, or one piece of a long one. Returns whether it shows that the file is TensorRT's.
 */
bool cvy_read_tensorrt_text(cvy_objects *json, const char *text, bool ends_line, cvy_tally *tally);

/* Reports a layer that the file ends within. */
void cvy_end_tensorrt_text(const cvy_objects *json, cvy_tally *tally);

#endif
