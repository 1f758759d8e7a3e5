/* The convoy program: finds the command and runs it. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "cli/graph.h"
#include "cli/options.h"
#include "core/arith.h"
#include "formats/file.h"

extern const cli_command cli_info_command, cli_run_command, cli_bench_command, cli_verify_command,
    cli_diagnose_command, cli_explain_command, cli_occupancy_command, cli_profile_command,
    cli_tune_command, cli_import_command;

static const cli_command *const commands[] = {
    &cli_info_command,     &cli_run_command,     &cli_bench_command,     &cli_verify_command,
    &cli_diagnose_command, &cli_explain_command, &cli_occupancy_command, &cli_profile_command,
    &cli_tune_command,     &cli_import_command};

static void print_overview(FILE *out)
{
    fputs("usage: convoy COMMAND [ARGUMENTS] [FLAGS]\n\n", out);
    for (int i = 0; i < CVY_COUNT(commands); i++)
        fprintf(out, "  %-10s %s\n", commands[i]->name, commands[i]->summary);
    fputs("\nPROBLEMS are files, or quoted problems such as 'x=1x64x56x56 w=64x64x3x3 pad=1'.\n"
          "bench, verify, explain, profile and import also take a file that holds a graph.\n"
          "convoy COMMAND --help lists a command's flags.\n"
          "Exit status: 0 fine, 1 a result is wrong, 2 bad usage or input, 3 the device is\n"
          "unavailable or every solver declined.\n",
          out);
}

static const cli_command *find_command(const char *name)
{
    for (int i = 0; i < CVY_COUNT(commands); i++)
        if (strcmp(commands[i]->name, name) == 0)
            return commands[i];
    return NULL;
}

static cli_exit dispatch(int argc, char **argv)
{
    if (argc < 2) {
        print_overview(stderr);
        return CLI_BAD_INPUT;
    }
    if (strcmp(argv[1], "--version") == 0) {
        printf("convoy %s\n", convoy_version());
        return CLI_FINE;
    }
    bool wants_help = strcmp(argv[1], "help") == 0 || strcmp(argv[1], "--help") == 0 ||
                      strcmp(argv[1], "-h") == 0;
    if (wants_help && argc == 2) {
        print_overview(stdout);
        return CLI_FINE;
    }
    const char *name = argv[wants_help ? 2 : 1];
    const cli_command *command = find_command(name);
    if (!command)
        return cli_bad_usage("unknown command \"%s\"; see convoy --help", name);
    cli_options options;
    const cli_exit status =
        wants_help ? CLI_FINE
                   : cli_parse_options(command, argc - 1, argv + 1, &options, &wants_help);
    if (status != CLI_FINE)
        return status;
    if (!wants_help)
        return cli_names_graph(&options) ? cli_run_on_graphs(command, &options)
                                         : command->run(&options);
    cli_print_help(command);
    return CLI_FINE;
}

int main(int argc, char **argv)
{
    /* A file-size limit then fails the write, which is reported and cleaned up like a full disk. */
    signal(SIGXFSZ, SIG_IGN);
    /* hwloc's plugins add nothing that is needed here. They take most of its start-up time, and
     * they pin the system's C++ runtime, which may be too old for a vendor library with its own. */
    setenv("HWLOC_PLUGINS_PATH", "", 0);
    const cli_exit status = dispatch(argc, argv);
    cvy_reason why;
    if (fflush(stdout) != 0 || ferror(stdout))
        return cli_fail(cvy_file_error("standard output", &why), &why);
    return status;
}
