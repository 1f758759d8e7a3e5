/* Checks a problem's operand types, scales and zero points. */
#include "core/quantization.h"

#include <inttypes.h>
#include <math.h>

#include "core/arith.h"
#include "core/integer.h"
#include "core/keys.h"

static bool is_byte(convoy_dtype dtype)
{
    return dtype == CONVOY_U8 || dtype == CONVOY_S8;
}

static void clear_if_default(convoy_problem *p, convoy_operand_dtype *field, cvy_role role)
{
    const convoy_operand_dtype given = *field;
    *field = CONVOY_AS_DEFAULT;
    if (given && (convoy_dtype)(given - 1) != cvy_dtype_of(p, role))
        *field = given;
}

static bool check_types(const convoy_problem *p, cvy_reason *why)
{
    const convoy_dtype w = cvy_dtype_of(p, CVY_W_TENSOR), y = cvy_dtype_of(p, CVY_Y);
    const convoy_dtype residual = cvy_dtype_of(p, CVY_RESIDUAL);
    if (p->dtype == CONVOY_S32)
        return cvy_decline(why, "s32 can be y_dtype, but not dtype");
    if (!is_byte(p->dtype) && !(p->dtype == CONVOY_F32 && is_byte(y) && cvy_is_pooling(p->op)))
        return cvy_decline(why, "y_dtype=%s needs dtype=u8 or s8%s", cvy_dtype_name(y),
                           is_byte(y) ? ", or a pooling of f32" : "");
    if (!cvy_is_pooling(p->op) && !is_byte(w))
        return cvy_decline(why, "w_dtype=%s must be s8 or u8", cvy_dtype_name(w));
    if (y == CONVOY_F16 || y == CONVOY_BF16)
        return cvy_decline(why, "y_dtype=%s must be u8, s8, s32 or f32", cvy_dtype_name(y));
    if (y == CONVOY_S32 && cvy_is_pooling(p->op))
        return cvy_decline(why, "y_dtype=s32 does not apply to op=%s", cvy_op_name(p->op));
    if (y == CONVOY_S32 && (p->scale || p->bias || p->residual || p->act || p->x_scale != 1))
        return cvy_decline(why, "y_dtype=s32 gives the sums themselves: of the epilogue, only "
                                "sum_bias applies");
    if (p->residual && !is_byte(residual) && residual != CONVOY_F32)
        return cvy_decline(why, "residual_dtype=%s must be u8, s8 or f32",
                           cvy_dtype_name(residual));
    return true;
}

static bool check_terms(const convoy_problem *p, cvy_reason *why)
{
    if (p->pass != CONVOY_PASS_Y)
        return cvy_decline(why, "pass=%s does not apply to integers", cvy_pass_name(p->pass));
    for (int a = 0; a < p->rank && p->dtype == CONVOY_F32; a++)
        if (p->kernel[a] != 1 || p->pad[a] != 0 || p->pad_end[a] != 0)
            return cvy_decline(why, "a pooling from f32 to integers needs kernel=1 and no padding");
    if (p->pre_scale || p->pre_bias || p->pre_act || p->statistics)
        return cvy_decline(why, "%s not apply to integers",
                           p->statistics ? "statistics do" : "a prologue does");
    return true;
}

/* `name` is the operand's, and `scale` is 1 for w. */
static bool check_operand(const char *name, convoy_dtype dtype, float scale, int64_t zero,
                          cvy_reason *why)
{
    if (!isnormal(scale) || scale < 0)
        return cvy_decline(why, "%s_scale=%g must be finite and at least 1.2e-38", name, scale);
    if (!is_byte(dtype))
        return (scale == 1 && zero == 0) ||
               cvy_decline(why, "%s_%s needs %s to be u8 or s8, not %s", name,
                           zero ? "zero" : "scale", name, cvy_dtype_name(dtype));
    return (zero >= cvy_integer_min(dtype) && zero <= cvy_integer_max(dtype)) ||
           cvy_decline(why, "%s_zero=%" PRId64 " is outside %s, which runs from %d to %d", name,
                       zero, cvy_dtype_name(dtype), (int)cvy_integer_min(dtype),
                       (int)cvy_integer_max(dtype));
}

/* No data may carry a sum beyond s32, whatever zero point a run gives x. */
static bool check_sums(const convoy_problem *p, cvy_reason *why)
{
    if (!cvy_is_integer(p->dtype) || p->op == CONVOY_OP_MAXPOOL)
        return true;
    int64_t terms = 1, weight = 1;
    for (int a = 0; a < p->rank; a++)
        terms *= p->kernel[a];
    if (!cvy_is_pooling(p->op)) {
        const convoy_dtype w = cvy_dtype_of(p, CVY_W_TENSOR);
        terms *= p->x[1] / p->groups;
        weight = cvy_max(cvy_integer_max(w) - p->w_zero, p->w_zero - cvy_integer_min(w));
    }
    const int64_t most = INT32_MAX / (UINT8_MAX * weight);
    return terms <= most ||
           cvy_decline(why, "a sum of %" PRId64 " terms could overflow s32: the limit is %" PRId64,
                       terms, most);
}

bool cvy_check_quantization(convoy_problem *p, cvy_reason *why)
{
    p->x_scale = p->x_scale == 0 ? 1 : p->x_scale;
    p->y_scale = p->y_scale == 0 ? 1 : p->y_scale;
    p->residual_scale = p->residual_scale == 0 ? 1 : p->residual_scale;
    clear_if_default(p, &p->w_dtype, CVY_W_TENSOR);
    clear_if_default(p, &p->y_dtype, CVY_Y);
    clear_if_default(p, &p->residual_dtype, CVY_RESIDUAL);
    if (!p->residual && (p->residual_dtype || p->residual_zero || p->residual_scale != 1))
        return cvy_decline(why, "residual_dtype, residual_scale and residual_zero need residual=1");
    const char *key = p->w_dtype          ? "w_dtype"
                      : p->y_dtype        ? "y_dtype"
                      : p->residual_dtype ? "residual_dtype"
                      : p->sum_bias       ? "sum_bias"
                                          : NULL;
    if (key && !cvy_is_quantized(p))
        return cvy_decline(why, "%s needs dtype=u8 or s8, not %s", key, cvy_dtype_name(p->dtype));
    return (!cvy_is_quantized(p) || (check_types(p, why) && check_terms(p, why))) &&
           check_operand("x", p->dtype, p->x_scale, p->x_zero, why) &&
           check_operand("w", cvy_dtype_of(p, CVY_W_TENSOR), 1, p->w_zero, why) &&
           check_operand("y", cvy_dtype_of(p, CVY_Y), p->y_scale, p->y_zero, why) &&
           check_operand("residual", cvy_dtype_of(p, CVY_RESIDUAL), p->residual_scale,
                         p->residual_zero, why) &&
           check_sums(p, why);
}
