/* The HTML page of `convoy profile`. It has no scripts and loads nothing. */
#include "formats/profile.h"

#include <inttypes.h>
#include <math.h>

#include "core/text.h"
#include "core/units.h"
#include "formats/markup.h"
#include "formats/roofline.h"

static const char head[] =
    "<!doctype html>\n<html lang=en>\n<meta charset=utf-8>\n"
    "<meta name=viewport content='width=device-width, initial-scale=1'>\n"
    "<title>Convoy profile</title>\n<style>\n"
    ":root{color-scheme:light dark;--page:#fff;--ink:#1c2024;--faint:#5c646e;--line:#d9dde2;"
    "--ours:#0b63ce;--vendor:#c2570c}\n"
    "@media(prefers-color-scheme:dark){:root{--page:#15181c;--ink:#e6e9ed;--faint:#9ba4af;"
    "--line:#363c44;--ours:#6cb0ff;--vendor:#ffa45c}}\n"
    "body{font:15px/1.45 system-ui,sans-serif;max-width:76rem;margin:1rem auto;padding:0 1rem;"
    "background:var(--page);color:var(--ink)}\n"
    "div{overflow-x:auto}table{border-collapse:collapse;font-variant-numeric:tabular-nums}\n"
    "div table{width:100%;min-width:50rem;font-size:14px}\n"
    "th,td{padding:.25rem .45rem;border-bottom:1px solid var(--line);text-align:right;"
    "white-space:nowrap;vertical-align:top}\n"
    "thead th{white-space:normal;vertical-align:bottom}\n"
    ".text{text-align:left;white-space:normal}td.text{overflow-wrap:anywhere}\n"
    "thead .text{width:24%}small{display:block;color:var(--faint)}\n"
    ".unsteady{color:var(--vendor);font-weight:600}h1{margin:0}\n"
    ".bar{display:block;height:4px;background:var(--ours)}tfoot{font-weight:600}\n"
    "svg{display:block;width:100%;max-width:56rem;max-height:70vh}text{fill:var(--faint);font-size:"
    "13px}\n"
    ".grid{stroke:var(--line)}.roof{stroke:var(--ink);stroke-width:2;fill:none}\n"
    ".ours{color:var(--ours);fill:var(--ours);fill-opacity:.6}\n"
    ".vendor{color:var(--vendor);stroke:var(--vendor);stroke-width:1.5;fill:transparent}\n"
    "</style>\n<h1>Convoy profile</h1>\n";

static void write_seconds(FILE *out, double seconds)
{
    fprintf(out, "<td>%s", isnan(seconds) ? "&ndash;" : cvy_seconds_text(seconds).text);
}

static void write_ratio(FILE *out, double ratio, const char *unit)
{
    if (isfinite(ratio))
        fprintf(out, "<td>%.*f%s", *unit == '%' ? 0 : 2, ratio, unit);
    else
        fputs("<td>&ndash;", out);
}

static void write_times(FILE *out, const cvy_profile *p, const cvy_profile_row *row, double ours)
{
    const char *mark = row->unsteady ? "<span class=unsteady title=unsteady>?</span>" : "";
    write_seconds(out, row->seconds);
    fputs(mark, out);
    write_seconds(out, row->vendor_seconds);
    write_ratio(out, row->vendor_seconds / ours, "x");
    fputs(isnan(row->vendor_seconds) ? "" : mark, out);
    write_ratio(out, 100 * row->vendor_layout_seconds / row->vendor_seconds, "%");
    write_ratio(out, row->seconds / row->limit_seconds, "x");
    if (!isnan(p->total.users_seconds))
        write_seconds(out, row->users_seconds);
}

static void write_note(FILE *out, const char *text, const char *note)
{
    fputs("<td class=text>", out);
    cvy_write_escaped(out, text);
    fputs("<small>", out);
    cvy_write_escaped(out, note);
    fputs("</small>", out);
}

static void write_table(FILE *out, const cvy_profile *p)
{
    const bool has_users = !isnan(p->total.users_seconds);
    fprintf(out,
            "<div><table>\n<thead><tr><th class=text>layer<th>count<th>share<th>Convoy<th>vendor"
            "<th>speed&#8209;up<th>vendor's layout<th>over limit%s<th class=text>solver, "
            "vendor's\n<tbody>\n",
            has_users ? "<th>yours<th>could win" : "");
    for (const cvy_profile_row *row = p->rows; row < p->rows + p->count; row++) {
        const double share = 100 * row->seconds / p->total.seconds;
        fputs("<tr>", out);
        write_note(out, row->problem->name, cvy_format(row->problem, false).text);
        fprintf(out, "<td>%" PRId64 "<td>%.1f%%<span class=bar style='width:%.1f%%'></span>",
                row->problem->count, share, share);
        write_times(out, p, row, row->seconds);
        if (has_users)
            write_seconds(out, cvy_could_win(row));
        write_note(out, row->solver, row->vendor);
        fputc('\n', out);
    }
    fputs("<tfoot><tr><td class=text>total<td><td>", out);
    write_times(out, p, &p->total, p->compared_seconds);
    fprintf(out, "%s<td>\n</table></div>\n", has_users ? "<td>" : "");
}

void cvy_write_profile_page(FILE *out, const cvy_profile *p, const char *const *facts)
{
    fputs(head, out);
    if (p->total.unsteady)
        fputs("<p class=unsteady>The machine was busy: times marked ? stayed unsteady when they "
              "were repeated.</p>\n",
              out);
    cvy_write_roofline(out, p);
    fprintf(out,
            "<p><b class=ours>&#9679; Convoy</b> and <b class=vendor>&#9675; the vendor</b>, with "
            "areas by share of time, under %.0f GFLOP/s (%s) and %.1f GB/s. Winograd and layers "
            "that stay in cache can pass the roof.\n",
            p->flops / 1e9, p->unit, p->bytes_per_second / 1e9);
    fprintf(out,
            "<h2>Layers</h2>\n<p>%d layers take %s in Convoy. Times include each layer's count. ",
            p->count, cvy_seconds_text(p->total.seconds).text);
    if (p->without_vendor > 0)
        fprintf(out, "The vendor ran %d of them. ", p->count - p->without_vendor);
    fputs("A layer's limit is the longer of the direct algorithm's arithmetic at the measured peak "
          "and a copy of its bytes.\n",
          out);
    write_table(out, p);
    fputs("<h2>Environment</h2>\n<table>\n", out);
    for (; *facts; facts += 2) {
        fputs("<tr><th class=text>", out);
        cvy_write_escaped(out, facts[0]);
        fputs("<td class=text>", out);
        cvy_write_escaped(out, facts[1]);
        fputc('\n', out);
    }
    fputs("</table>\n</html>\n", out);
}
