/* The best tiling; for timing, also the best with each value of each part of a choice. That keeps
 * the list short, and still reaches every path through the kernel. */
#include "gpu/halo/shortlist.h"

#include <math.h>
#include <string.h>

#include "core/arith.h"
#include "gpu/halo/search.h"

/* A contender's estimate is within this factor of the best. */
#define CONTENDER_MARGIN 1.3

enum trait { ANY, SHAPE, SIDE_BY_SIDE, SLOT, INNER, BANDED, LOADER, SPLITS, PRODUCERS, TRAITS };

typedef struct {
    int key;
    double seconds;
    cvy_halo_choice choice;
} champion;

typedef struct {
    cvy_halo_search search;
    champion champions[CVY_HALO_SHORTLIST];
    int count;
} contest;

static void challenge(contest *c, int key, const cvy_halo_choice *choice, double seconds)
{
    int i = 0;
    while (i < c->count && c->champions[i].key != key)
        i++;
    if (i == CVY_HALO_SHORTLIST || (i < c->count && c->champions[i].seconds <= seconds))
        return;
    c->count += i == c->count;
    c->champions[i] = (champion){key, seconds, *choice};
}

static void found(cvy_halo_search *search, const cvy_halo_tiling *t, double seconds)
{
    const cvy_halo_choice *c = &t->choice;
    const int values[TRAITS] = {
        [ANY] = search->thorough,
        [SHAPE] = CVY_HALO_SHAPE_ID(c->rows, c->positions),
        [SIDE_BY_SIDE] = c->side_by_side,
        [SLOT] = c->slot_bytes,
        [INNER] = c->inner,
        [BANDED] = c->bands > 1,
        [LOADER] = (int)t->loader,
        [SPLITS] = c->splits,
        [PRODUCERS] = c->producers,
    };
    for (int trait = 0; trait < (search->thorough ? TRAITS : 1); trait++)
        challenge((contest *)search, values[trait] * TRAITS + trait, c, seconds);
}

bool cvy_halo_would_try(const cvy_halo_layer *layer, const cvy_gpu *gpu,
                        const cvy_halo_choice *choice)
{
    contest c;
    c.search = (cvy_halo_search){layer, gpu, choice->invariant, true, found, choice};
    c.count = 0;
    cvy_halo_explore(&c.search);
    return c.count > 0;
}

int cvy_halo_shortlist(const cvy_halo_layer *layer, const cvy_gpu *gpu, cvy_breadth breadth,
                       bool invariant, cvy_halo_choice choices[CVY_HALO_SHORTLIST])
{
    contest c;
    c.search = (cvy_halo_search){layer, gpu, invariant, false, found, NULL};
    c.count = 0;
    cvy_halo_explore(&c.search);
    if (breadth != CVY_LIKELY || c.count == 0) {
        c.search.thorough = true;
        cvy_halo_explore(&c.search);
    }

    int count = 0;
    for (int i = 0; i < (breadth == CVY_LIKELY ? cvy_min(c.count, 1) : c.count); i++) {
        const champion *next = &c.champions[i];
        bool wanted =
            breadth == CVY_EVERY || next->seconds <= CONTENDER_MARGIN * c.champions[0].seconds;
        for (int j = 0; j < count && wanted; j++)
            wanted = memcmp(&choices[j], &next->choice, sizeof next->choice) != 0;
        if (wanted)
            choices[count++] = next->choice;
    }
    return count;
}
