/* Keeps the account of waiting and saving. */
#include "cpu/crowding.h"

#include <math.h>

/* Waking a sleeping thread takes up to this long on an idle machine. */
#define WAKING_SECONDS 200e-6

/* A few time slices: one interruption is forgiven. */
#define MOST_DEBT_SECONDS 8e-3

/* Trying again costs the debt, so this keeps that to a few percent. */
#define PAUSE_PER_DEBT 40

int cvy_uncrowded_workers(const cvy_crowding *crowding, int workers, double now)
{
    const int limit = crowding->limit;
    return now < crowding->until && limit < workers ? limit : workers;
}

void cvy_note_region(cvy_crowding *crowding, const cvy_region_times *r)
{
    if (r->own_tasks == 0)
        return;
    const double task = (r->own_end - r->start) / (double)r->own_tasks;
    const double helped = task * (double)(r->tasks - r->own_tasks) / (r->workers - 1);
    const double saved = helped / (r->workers - 1);
    /* Without any crowding, the last task may start just as the caller finishes. */
    const double waited = r->end - r->own_end;
    const double lost = waited > 2 * task + WAKING_SECONDS ? waited : 0;
    const double debt = fmax(0, crowding->debt + lost - saved);
    crowding->debt = debt > MOST_DEBT_SECONDS ? 0 : debt;
    if (debt > MOST_DEBT_SECONDS) {
        crowding->limit = r->workers - 1 - (r->workers - 1) / 8;
        crowding->until = r->end + PAUSE_PER_DEBT * fmin(debt, 2 * MOST_DEBT_SECONDS);
    }
}
