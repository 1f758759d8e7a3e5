/* convoy info: the report to paste into a bug. */
#include "bench/environment.h"
#include "cli/cli.h"
#include "cli/print.h"

static cli_exit run(const cli_options *options)
{
    if (options->argument_count > 0)
        return cli_bad_usage("info takes no arguments, but got %s", options->arguments[0]);
    convoy_context *context;
    const cli_exit status = cli_open_context(options, &context);
    if (status != CLI_FINE)
        return status;
    cvy_environment environment;
    cvy_environment_read(context, &environment);
    convoy_context_destroy(context);

    json_t *object = options->json ? json_object() : NULL;
    for (int i = 0; i < environment.count; i++) {
        const struct cvy_fact *fact = &environment.facts[i];
        if (options->json)
            json_object_set_new(object, fact->topic, json_string(fact->value.text));
        else
            printf("%-9s %s\n", fact->topic, fact->value.text);
    }
    if (options->json)
        cli_json_line(NULL, object);
    return CLI_FINE;
}

const cli_command cli_info_command = {
    "info",
    "",
    "report the machine, the modules and their versions",
    "Prints the topology, the instruction set, the GPUs and the vendors' versions, and why a\n"
    "module is absent. Paste it into a bug report.\n",
    "device threads isa json",
    run};
