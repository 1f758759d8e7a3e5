/* Writes the canonical problem text. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/shape.h"
#include "core/text.h"
#include "core/words.h"

static cvy_numbers_text numbers_unless_default(const cvy_key *key, const convoy_problem *p)
{
    const int64_t *numbers = cvy_key_field(key, p);
    const int count = cvy_key_numbers(key, p->rank);
    bool usual = true, uniform = key->kind == CVY_KEY_AXES;
    for (int i = 0; i < count; i++) {
        usual &= numbers[i] == (numbers == p->pad_end ? p->pad[i] : key->usual);
        uniform &= numbers[i] == numbers[0];
    }
    return cvy_join(numbers, usual ? 0 : uniform ? 1 : count);
}

static float usual_real(const cvy_key *key, const convoy_problem *p)
{
    const float *field = cvy_key_field(key, p);
    if (key->usual)
        return (float)key->usual;
    if (field == &p->alpha || field == &p->pre_alpha)
        return cvy_default_alpha(field == &p->alpha ? p->act : p->pre_act);
    return p->act != CONVOY_ACT_CLIP ? 0 : field == &p->clip_min ? -INFINITY : INFINITY;
}

/* The empty string for a default. */
static const char *value_text(const cvy_key *key, const convoy_problem *p, cvy_numbers_text *room)
{
    const void *field = cvy_key_field(key, p);
    int32_t choice;
    switch (key->kind) {
    case CVY_KEY_NAME:
        return p->name;
    case CVY_KEY_CHOICE:
        memcpy(&choice, field, sizeof choice);
        const int32_t usual = field == &p->y_layout ? (int32_t)p->layout
                              : field == &p->layout ? CONVOY_LAYOUT_NCHW
                                                    : 0;
        return choice == usual ? "" : key->words[choice];
    case CVY_KEY_FLOAT:
        if (*(const float *)field == usual_real(key, p))
            return "";
        *room = cvy_real_text(*(const float *)field, true);
        return room->text;
    case CVY_KEY_DOUBLE:
        if (p->seconds == 0)
            return "";
        *room = cvy_real_text(p->seconds, false);
        return room->text;
    default:
        *room = numbers_unless_default(key, p);
        return room->text;
    }
}

cvy_problem_text cvy_format(const convoy_problem *normal, bool labels)
{
    cvy_problem_text line;
    size_t used = 0;
    for (const cvy_key *key = cvy_keys; key < cvy_keys + CVY_KEY_COUNT; key++) {
        if (!(key->ops >> normal->op & 1) || (key->label && !labels))
            continue;
        cvy_numbers_text room;
        const char *value = value_text(key, normal, &room);
        if (*value)
            used += (size_t)snprintf(line.text + used, sizeof line.text - used, "%s%s=%s",
                                     used ? " " : "", key->name, value);
    }
    line.text[used] = '\0';
    return line;
}
