/* cpu/dot/instructions.h in plain C, after Intel's descriptions of the instructions. A file that
 * includes this and then a kernel's source defines that kernel for any processor, and the linker
 * then leaves out the real one. */
#ifndef CVY_CPU_DOT_INSTRUCTIONS_H
#define CVY_CPU_DOT_INSTRUCTIONS_H

#include <stdbool.h>
#include <stdint.h>

#define CVY_DOT_256
#define CVY_DOT_512
#ifndef CVY_SANITIZED
#define CVY_SANITIZED /* which leaves the loops rolled */
#endif

typedef enum model_product { MODEL_U8_S8, MODEL_S16, MODEL_BF16 } model_product;

void model_dot(model_product product, void *sum, const void *x, const void *w, int lanes);
void model_repeat_piece(void *to, const char *from);
void model_words_of_lines(void *words, const char *a, const char *b, const char *c, int skipped);

/* These fail the test where the processor would raise an exception. */
void model_configure_tiles(const void *config);
void model_release_tiles(void);
void model_load_tile(int tile, const void *from, int64_t stride);
void model_store_tile(int tile, void *to, int64_t stride);
void model_multiply_tiles(model_product product, int sum, int x, int w);
bool model_request_tiles(void);

/* What the operating system answers, and whether a task has left its tiles configured. */
extern bool model_permits_tiles, model_tiles_are_configured;

#define VEX_VPDPBUSD(sum, x, w) model_dot(MODEL_U8_S8, &(sum), &(x), &(w), 8)
#define VPDPBUSD(sum, x, w) model_dot(MODEL_U8_S8, &(sum), &(x), &(w), 16)
#define VPDPWSSD(sum, x, w) model_dot(MODEL_S16, &(sum), &(x), &(w), 16)
#define VDPBF16PS(sum, x, w) model_dot(MODEL_BF16, &(sum), &(x), &(w), 16)
#define WORDS_OF_LINES model_words_of_lines
#define VBROADCASTI32X4(to, from) model_repeat_piece(&(to), from)

#define REQUEST_TILES model_request_tiles
#define LDTILECFG(config) model_configure_tiles(&(config))
#define TILERELEASE() model_release_tiles()
#define TILELOADD model_load_tile
#define TILESTORED model_store_tile
#define TDPBUSD(sum, x, w) model_multiply_tiles(MODEL_U8_S8, sum, x, w)
#define TDPBF16PS(sum, x, w) model_multiply_tiles(MODEL_BF16, sum, x, w)

#endif
