/* The commands that take a graph's file in place of problems. */
#ifndef CVY_CLI_GRAPH_H
#define CVY_CLI_GRAPH_H

#include "cli/cli.h"

/* Whether any argument is a file that holds a graph. */
bool cli_names_graph(const cli_options *options);

cli_exit cli_run_on_graphs(const cli_command *command, const cli_options *options);

#endif
