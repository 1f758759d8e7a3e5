/* Guard pages and poisoned margins. */
#include "tests/fence.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "check/scan.h"
#include "core/arith.h"

enum { GPU_MARGIN_BYTES = 1024 };

typedef struct fenced_block {
    struct fenced_block *next;
    char *start;
    size_t before, bytes, after;
} block;

static size_t page_bytes(void)
{
    return (size_t)sysconf(_SC_PAGESIZE);
}

static size_t block_bytes(const block *b)
{
    return b->before + b->bytes + b->after;
}

static bool map_pages(fence_place place, size_t alignment, block *b)
{
    const size_t page = page_bytes();
    const size_t inner = (size_t)cvy_round_up((int64_t)(b->bytes + alignment), (int64_t)page);
    b->before = place == FENCE_AT_END     ? (inner - b->bytes) / alignment * alignment
                : place == FENCE_AT_START ? 0
                                          : alignment;
    b->after = inner - b->before - b->bytes;
    char *pages = mmap(NULL, inner + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED)
        return false;
    b->start = pages + page;
    return mprotect(b->start, inner, PROT_READ | PROT_WRITE) == 0;
}

static bool allocate_on_gpu(const fence *f, size_t alignment, block *b)
{
    cvy_reason why;
    b->before = f->place == FENCE_AT_END     ? GPU_MARGIN_BYTES
                : f->place == FENCE_AT_START ? 0
                                             : alignment;
    b->after = f->place == FENCE_AT_END ? 0 : GPU_MARGIN_BYTES;
    return f->device->ops->allocate(f->device, block_bytes(b), (void **)&b->start, &why) ==
           CONVOY_OK;
}

static void *allocate(void *self, size_t bytes, size_t alignment)
{
    fence *f = self;
    cvy_reason why;
    block *b = malloc(sizeof *b);
    if (!b)
        return NULL;
    *b = (block){.next = f->blocks, .bytes = bytes};
    if (!(f->device->kind == CONVOY_DEVICE_CPU ? map_pages(f->place, alignment, b)
                                               : allocate_on_gpu(f, alignment, b)) ||
        f->device->ops->fill(f->device, b->start, CVY_POISON, block_bytes(b), NULL, &why)) {
        free(b);
        return NULL;
    }
    f->blocks = b;
    return b->start + b->before;
}

static bool is_poison(const cvy_device *device, const char *margin, size_t bytes)
{
    cvy_reason why;
    if (bytes == 0)
        return true;
    unsigned char *copy = malloc(bytes);
    bool intact = copy &&
                  !device->ops->copy(device, copy, margin, bytes, CVY_TO_HOST, NULL, &why) &&
                  !device->ops->synchronize(device, NULL, &why);
    for (size_t i = 0; intact && i < bytes; i++)
        intact = copy[i] == CVY_POISON;
    free(copy);
    return intact;
}

static void release(void *self, void *memory)
{
    fence *f = self;
    block **link = &f->blocks;
    while ((*link)->start + (*link)->before != memory)
        link = &(*link)->next;
    block *b = *link;
    *link = b->next;
    f->breaches += !is_poison(f->device, b->start, b->before) ||
                   !is_poison(f->device, (char *)memory + b->bytes, b->after);
    if (f->device->kind == CONVOY_DEVICE_CPU)
        munmap(b->start - page_bytes(), block_bytes(b) + 2 * page_bytes());
    else
        f->device->ops->release(f->device, b->start);
    free(b);
}

void fence_open(fence *f, const cvy_device *device, fence_place place)
{
    *f = (fence){.heap = {allocate, release, f}, .device = device, .place = place};
}
