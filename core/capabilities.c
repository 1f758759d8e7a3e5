/* Holds a problem against a solver's capabilities. */
#include "core/capabilities.h"

#include <string.h>

#include "core/keys.h"

static bool is_member(const char *key, int value, unsigned set, cvy_reason *why)
{
    if (set >> value & 1)
        return true;
    const cvy_key *entry = cvy_keys;
    while (strcmp(entry->name, key) != 0)
        entry++;
    cvy_explain(why, "%s is %s, needs", key, entry->words[value]);
    const char *separator = " ";
    for (int i = 0; entry->words[i]; i++)
        if (set >> i & 1) {
            cvy_append(why, "%s%s", separator, entry->words[i]);
            separator = " or ";
        }
    return false;
}

bool cvy_is_capable(const cvy_capabilities *capabilities, const cvy_problem *p, cvy_reason *why)
{
    const unsigned lacks = ~capabilities->features;
    if (lacks & CVY_QUANTIZED && (cvy_is_integer(p->dtype) || cvy_is_integer(p->y_dtype)))
        return cvy_decline(why, "computes in floating point, but %s is %s: integers run on a CPU",
                           cvy_is_integer(p->dtype) ? "dtype" : "y_dtype",
                           cvy_dtype_name(cvy_is_integer(p->dtype) ? p->dtype : p->y_dtype));
    if (lacks & CVY_PROLOGUE && cvy_has_prologue(&p->prologue))
        return cvy_decline(why, "has no prologue");
    if (lacks & CVY_STATISTICS && p->statistics)
        return cvy_decline(why, "gives no statistics");
    if (lacks & CVY_MIXED_TYPES &&
        (p->w_dtype != p->dtype || p->y_dtype != p->dtype || p->residual_dtype != p->dtype))
        return cvy_decline(why, "needs operands of one type");
    return is_member("pass", p->pass, capabilities->passes, why) &&
           is_member("op", p->op, capabilities->ops, why) &&
           is_member("dtype", p->dtype, capabilities->dtypes, why) &&
           is_member("pad_mode", p->pad_mode, capabilities->pad_modes, why) &&
           is_member("act", p->epilogue.act, capabilities->acts, why);
}
