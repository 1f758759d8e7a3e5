/* Offers each line to the reader of each vendor. */
#include "formats/import/log.h"

#include <string.h>

#include "formats/import/layer.h"
#include "formats/import/onednn.h"

/* Web pages and chat programs put no-break spaces in place of plain ones. */
static void plain_spaces(char *text)
{
    char *to = strstr(text, "\xc2\xa0");
    if (!to)
        return;
    for (const char *from = to; *from; from++) {
        const bool is_space = strncmp(from, "\xc2\xa0", 2) == 0;
        *to++ = (char)(is_space ? ' ' : *from);
        from += is_space;
    }
    *to = '\0';
}

/* benchdnn reports each result with a command that repeats it, which is then no further run. */
static void finish_command(cvy_log *log)
{
    if (cvy_is_miopen_command(log->command)) {
        cvy_read_miopen_command(&log->miopen, log->command, &log->tally);
    } else if (cvy_is_benchdnn_command(log->command)) {
        const bool is_result = strstr(log->command, CVY_BENCHDNN_RESULT) != NULL;
        log->tally.restating = is_result && log->after_benchdnn_command;
        log->after_benchdnn_command |= !is_result;
        cvy_read_benchdnn_command(log->command, log->options, &log->tally);
        log->tally.restating = false;
    }
    *log->command = '\0';
}

static bool read_command_line(cvy_log *log, const char *line)
{
    const size_t held = strlen(log->command);
    if (held == 0 && !strstr(line, "MIOpenDriver") && !strstr(line, "benchdnn") &&
        !strstr(line, CVY_BENCHDNN_RESULT))
        return false;
    size_t length = strlen(line);
    while (length > 0 && strchr(CVY_SPACES, line[length - 1]))
        length--;
    const bool continues = length > 0 && line[length - 1] == '\\';
    snprintf(log->command + held, sizeof log->command - held, "%.*s", (int)length - continues,
             line);
    const bool recognised =
        cvy_is_miopen_command(log->command) || cvy_is_benchdnn_command(log->command);
    if (!continues || held + length >= sizeof log->command)
        finish_command(log);
    return recognised;
}

void cvy_read_log_text(cvy_log *log, char *text, bool ends_line)
{
    cvy_tally *tally = &log->tally;
    plain_spaces(text);
    log->recognised |=
        cvy_read_cudnn_line(&log->cudnn, text, tally) || cvy_read_onednn_line(text, tally) ||
        cvy_read_tensorrt_text(&log->tensorrt, text, ends_line, tally) ||
        read_command_line(log, text) || cvy_read_pytorch_line(&log->pytorch, text, tally);
}

void cvy_end_log(cvy_log *log)
{
    finish_command(log);
    cvy_end_cudnn_log(&log->cudnn, &log->tally);
    cvy_end_pytorch_error(&log->pytorch, &log->tally);
    cvy_end_tensorrt_text(&log->tensorrt, &log->tally);
}
