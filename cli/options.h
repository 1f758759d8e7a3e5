/* The flags of all commands. */
#ifndef CVY_CLI_OPTIONS_H
#define CVY_CLI_OPTIONS_H

#include "cli/cli.h"

/* argv[0] is the command's name. Prints its own errors. */
cli_exit cli_parse_options(const cli_command *command, int argc, char **argv, cli_options *options,
                           bool *wants_help);

void cli_print_help(const cli_command *command);

#endif
