/* Users' text inside HTML, SVG and XML. */
#ifndef CVY_FORMATS_MARKUP_H
#define CVY_FORMATS_MARKUP_H

#include <stdio.h>
#include <string.h>

/* Safe between tags and inside a quoted attribute. */
static inline void cvy_write_escaped(FILE *out, const char *text)
{
    for (; *text; text++) {
        if (*text == '&' || *text == '<' || *text == '>' || *text == '"' || *text == '\'')
            fprintf(out, "&#%d;", *text);
        else if (strncmp(text, "\xef\xbf", 2) == 0 && (text[2] & 0xfe) == 0xbe)
            text += 2; /* XML cannot hold U+FFFE or U+FFFF */
        else
            fputc((unsigned char)*text < ' ' && *text != '\n' ? ' ' : *text, out);
    }
}

#endif
