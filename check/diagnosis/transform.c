/* A transform's errors repeat from tile to tile, or spread from large inputs to those near. */
#include "check/diagnosis/transform.h"

#include "core/arith.h"

#define BEYOND_DIRECT 1.3 /* rms error over a sequential sum's */
#define SIGNIFICANT 45.0  /* chi-squared, beyond twice its degrees of freedom */
#define LEAST_SHARE 0.03  /* of the errors' variance that their place in a tile must explain */
#define MOST_BIAS 0.3     /* of it that may be in proportion to the sums, as truncation's is */
#define NEARLY_ALL 0.98   /* of outputs */
#define NOISE_OVER_RMS 16.0

/* Limits on the rms error over S2. */
#define FP32_LIMIT 0x1p-14 /* still of fp32's order */
#define TF32_LIMIT 0x1p-6  /* the same for operands of 11 bits */
#define ANY_LIMIT 0x1p-3   /* beyond it, an error is no rounding at all */

/* Limits in terms of a direct sum's error. */
#define RMS_GAIN 8.0
#define WORST_GAIN 64.0

enum { LONGEST_TILE = 16 };

/* How strongly the size of the errors depends on the place within tiles of one axis. */
static double periodicity(const cvy_evidence *e, const cvy_summary *s, int axis, int64_t spacing,
                          int64_t tile)
{
    double totals[LONGEST_TILE] = {0}, counts[LONGEST_TILE] = {0}, total = 0, squares = 0;
    for (int64_t i = 0; i < e->drawn; i++) {
        const cvy_reading *r = &e->readings[i];
        if (!cvy_is_kept(s, r))
            continue;
        const int64_t place = e->points[i].at[2 + axis] / spacing % tile;
        const double size = sqrt(fabs(r->got - r->value) / r->usual_error);
        totals[place] += size;
        counts[place] += 1;
        total += size;
        squares += size * size;
    }
    const double mean = total / (double)s->kept, variance = squares / (double)s->kept - mean * mean;
    double between = 0;
    for (int64_t place = 0; place < tile; place++)
        if (counts[place] > 0)
            between += counts[place] * pow(totals[place] / counts[place] - mean, 2);
    return between > LEAST_SHARE * variance * (double)s->kept
               ? between / variance - 2 * (double)tile
               : 0;
}

static int64_t find_tile(const cvy_evidence *e, const cvy_summary *s)
{
    const convoy_problem *p = &e->stated.problem;
    int64_t found = 0;
    double strongest = SIGNIFICANT;
    for (int a = 0; a < p->rank; a++) {
        const int64_t spacing = p->op == CONVOY_OP_TRANSPOSED ? p->stride[a] : p->dilation[a];
        const int64_t longest = cvy_clamp(e->stated.y.size[2 + a] / spacing / 2, 4, LONGEST_TILE);
        for (int64_t tile = 2; tile <= longest && p->kernel[a] > 1; tile++) {
            const double strength = periodicity(e, s, a, spacing, tile);
            if (strength > strongest && (!found || tile % found || strength > 2 * strongest)) {
                strongest = strength;
                found = tile;
            }
        }
    }
    return found;
}

/* Whether the errors are mostly one factor on the sums, which no transform gives. */
static bool is_proportional(const cvy_evidence *e, const cvy_summary *s)
{
    double along = 0, length = 0;
    for (const cvy_reading *r = e->readings; r < e->readings + e->drawn; r++)
        if (cvy_is_kept(s, r)) {
            along += (r->got - r->value) * r->effect;
            length += r->effect * r->effect;
        }
    return along * along > MOST_BIAS * length * s->rms * s->rms * (double)s->kept;
}

/* An account that spreads a direct sum's error: that of the largest outputs, or of the largest
 * product, but at each output only in proportion to the inputs near it. */
static cvy_account direct_error_nearby(const cvy_evidence *e)
{
    cvy_account a = {.spread = CVY_UNIT,
                     .most_spread = CVY_UNIT * e->facts.x_peak * e->facts.w_peak};
    for (const cvy_reading *r = e->readings; r < e->readings + e->count; r++) {
        a.most_spread = fmax(a.most_spread, r->fp32_error);
        if (r->nearby > 0)
            a.spread = fmax(a.spread, r->sum_error / r->nearby);
    }
    return a;
}

/* The errors before any 16-bit store, over the direct error near each. */
typedef struct {
    double rms, worst; /* of the kept ones, and of the wrong ones */
} gains;

static gains gains_over(const cvy_evidence *e, const cvy_summary *s, const cvy_account *direct)
{
    gains g = {0};
    for (int64_t i = 0; i < e->count; i++) {
        const cvy_reading *r = &e->readings[i];
        const double error = isfinite(r->got) ? fabs(r->got - r->value) : INFINITY;
        const double unit = fmax(cvy_spread_to(direct, r), r->fp32_error);
        if (i < e->drawn && cvy_is_kept(s, r))
            g.rms += pow(error / unit, 2) / (double)s->kept;
        if (r->state == CVY_WRONG)
            g.worst = fmax(g.worst, (error - r->store_error) / unit);
    }
    g.rms = sqrt(g.rms);
    return g;
}

static cvy_spreading spreading_of(const cvy_evidence *e, const cvy_summary *s)
{
    const cvy_reading *r = &e->readings[s->worst];
    return (cvy_spreading){s->wrong, e->points[s->worst], fabs(r->got - r->value), r->bound};
}

void cvy_find_transform(const cvy_evidence *e, cvy_inquiry *q)
{
    const cvy_summary s = q->summary;
    const convoy_problem *p = &e->stated.problem;
    if (cvy_is_pooling(p->op) || q->narrow_sums || (cvy_fits(&s) && s.over_usual < BEYOND_DIRECT))
        return;
    const bool unbiased = !is_proportional(e, &s);
    const bool everywhere = (double)s.kept >= NEARLY_ALL * (double)s.usable &&
                            s.over_usual >= BEYOND_DIRECT && s.rms < ANY_LIMIT * s.rms_norm;
    q->tile = everywhere && unbiased && e->stated.form == CVY_LAYER_SUMS ? find_tile(e, &s) : 0;
    const cvy_account direct = direct_error_nearby(e);
    const gains gain = gains_over(e, &s, &direct);
    const bool slight = q->account.stored != CVY_AS_F32 || s.over_most <= 1 ||
                        (gain.rms <= RMS_GAIN && (unbiased || s.wrong));
    const bool spreads = !cvy_fits(&s) && slight && gain.worst <= WORST_GAIN;
    if (!q->tile && !spreads)
        return;
    const double limit = p->math == CONVOY_MATH_TF32 ? TF32_LIMIT : FP32_LIMIT;
    cvy_inquiry with = *q;
    with.coarse_transform =
        q->tile && !cvy_fits(&s) && s.rms > limit * s.rms_norm + 2 * RMS_GAIN * s.rms_fp32;
    with.account.transform = true;
    with.account.noise = q->tile ? NOISE_OVER_RMS * s.rms / s.rms_norm : 0;
    with.account.spread = WORST_GAIN * direct.spread;
    with.account.most_spread = WORST_GAIN * direct.most_spread;
    with.spreading = spreads ? spreading_of(e, &s) : (cvy_spreading){0};
    cvy_adopt_if_better(e, q, &with);
}
