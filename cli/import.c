/* convoy import: prints the problems in a vendor's log or shape file. */
#include <stdlib.h>

#include "cli/cli.h"
#include "cli/print.h"

static cli_exit run(const cli_options *options)
{
    cvy_problem_list list;
    const cli_exit status = cli_read_problems(options, &list);
    for (int i = 0; i < list.count; i++) {
        const convoy_problem *problem = &list.problems[i];
        if (options->json)
            cli_json_line(
                problem,
                json_pack("{sI so}", "count", (json_int_t)problem->count, "seconds",
                          problem->seconds > 0 ? json_real(problem->seconds) : json_null()));
        else
            printf("%s%s\n", cvy_format(problem, true).text, problem->count == 1 ? " count=1" : "");
    }
    free(list.problems);
    return status;
}

const cli_command cli_import_command = {
    "import",
    "FILES",
    "print the problems in a vendor's log or shape file",
    "Reads cuDNN's API log (CUDNN_LOGLEVEL_DBG=3 CUDNN_LOGDEST_DBG=FILE), the output of\n"
    "ONEDNN_VERBOSE=1, benchdnn's commands and batch files, PyTorch's cuDNN error, MIOpenDriver\n"
    "commands, and TensorRT's layer information. Prints each distinct layer once, with its count,\n"
    "and says on standard error what it skipped. Every command that takes PROBLEMS takes these\n"
    "files too.\n",
    CLI_PROBLEM_FLAGS,
    run};
