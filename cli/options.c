/* One table of flags drives getopt_long and --help. */
#include "cli/options.h"

#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cli/print.h"
#include "core/arith.h"
#include "core/text.h"

typedef bool (*reader)(const char *text, void *field);

static bool read_switch(const char *text, void *field)
{
    (void)text;
    *(int32_t *)field = 1;
    return true;
}

static bool read_text(const char *text, void *field)
{
    *(const char **)field = text;
    return true;
}

static bool read_whole(const char *text, void *field)
{
    char *end;
    errno = 0;
    *(int64_t *)field = strtoll(text, &end, 10);
    return isdigit((unsigned char)*text) && !*end && errno == 0;
}

static bool read_count(const char *text, void *field)
{
    return read_whole(text, field) && *(int64_t *)field > 0;
}

static bool read_threads(const char *text, void *field)
{
    int64_t threads;
    if (!read_count(text, &threads) || threads > INT32_MAX)
        return false;
    *(int32_t *)field = (int32_t)threads;
    return true;
}

static bool read_seconds(const char *text, void *field)
{
    char *end;
    const double seconds = *(double *)field = strtod(text, &end);
    return !*end && seconds > 0 && isfinite(seconds);
}

/* K, KB and KiB all mean 1024, as they do in NVIDIA's documents. */
static bool read_size(const char *text, void *field)
{
    static const char prefixes[] = "KMG";
    char *unit;
    double bytes = strtod(text, &unit);
    unit += strspn(unit, " ");
    const char *prefix = *unit ? strchr(prefixes, toupper((unsigned char)*unit)) : NULL;
    if (prefix) {
        bytes = ldexp(bytes, 10 * (int)(prefix - prefixes + 1));
        unit += toupper((unsigned char)unit[1]) == 'I' ? 2 : 1;
    }
    if (!isdigit((unsigned char)*text) || (*unit && strcasecmp(unit, "B") != 0) || bytes > 0x1p60)
        return false;
    *(size_t *)field = (size_t)bytes;
    return true;
}

/* In the API a cap of 0 means none, and one byte admits no workspace either. */
static bool read_cap(const char *text, void *field)
{
    const bool read = read_size(text, field);
    *(size_t *)field += *(size_t *)field == 0;
    return read;
}

static bool read_device(const char *text, void *field)
{
    convoy_context_options *context = field;
    int64_t index = 0;
    if (strcasecmp(text, "cpu") == 0)
        context->device = CONVOY_DEVICE_CPU;
    else if (strcasecmp(text, "auto") == 0)
        context->device = CONVOY_DEVICE_AUTO;
    else if (strcasecmp(text, "cuda") == 0 ||
             (strncasecmp(text, "cuda:", 5) == 0 && read_whole(text + 5, &index)))
        context->device = CONVOY_DEVICE_CUDA;
    else
        return false;
    context->device_index = (int32_t)cvy_min(index, INT32_MAX);
    return true;
}

static bool read_isa(const char *text, void *field)
{
    for (convoy_isa isa = CONVOY_ISA_GENERIC; isa <= CONVOY_ISA_AVX512; isa++)
        if (strcasecmp(text, cvy_isa_name(isa)) == 0) {
            *(convoy_isa *)field = isa;
            return true;
        }
    return false;
}

#define AT(field) offsetof(cli_options, field)
#define FILE_OF(operand) "FILE", read_text, AT(files[CVY_OPERAND_##operand])

static const struct flag {
    const char *name, *value; /* value is NULL for a switch */
    reader read;
    size_t offset;
    const char *help;
} flags[] = {
    {"x", FILE_OF(X), "the input, as .npy"},
    {"w", FILE_OF(W), "the weights"},
    {"dy", FILE_OF(DY), "y's gradient, for pass=dx and pass=dw"},
    {"scale", FILE_OF(SCALE), "a factor for each output channel"},
    {"bias", FILE_OF(BIAS), "a term for each output channel"},
    {"residual", FILE_OF(RESIDUAL), "a tensor like y, added before the activation"},
    {"slope", FILE_OF(SLOPE), "a slope for each output channel, for act=prelu"},
    {"pre-scale", FILE_OF(PRE_SCALE), "a factor for each input channel"},
    {"sum-bias", FILE_OF(SUM_BIAS), "an s32 term for each output channel's sums"},
    {"pre-bias", FILE_OF(PRE_BIAS), "a term for each input channel"},
    {"y", FILE_OF(Y), "the result to diagnose"},
    {"dx", FILE_OF(DX), "the same for pass=dx"},
    {"dw", FILE_OF(DW), "the same for pass=dw"},
    {"statistics", FILE_OF(STATISTICS), "a further result: y's means and variances"},
    {"dbias", FILE_OF(DBIAS), "a further result of pass=dw"},
    {"output", "FILE", read_text, AT(output), "where to write (also -o)"},
    {"device", "cpu|cuda[:N]|auto", read_device, AT(context), "where to compute (default: cpu)"},
    {"gpu", "NAME", read_text, AT(gpu), "a described GPU, such as A100; none need be present"},
    {"threads", "N", read_threads, AT(context.threads), "default: one for each usable core"},
    {"isa", "generic|avx2|avx512", read_isa, AT(context.isa), "cap ours and oneDNN's"},
    {"solver", "PREFIX", read_text, AT(plan.solver), "only solvers whose name starts so"},
    {"allow-vendors", NULL, read_switch, AT(plan.allow_vendors), "let oneDNN and cuDNN compete"},
    {"workspace-cap", "SIZE", read_cap, AT(plan.workspace_cap), "such as 512KiB"},
    {"batch-invariant", NULL, read_switch, AT(plan.batch_invariant), "the same bits in any batch"},
    {"tuning", "FILE", read_text, AT(tuning), "follow a file from convoy tune"},
    {"set", "'KEY=VALUE ...'", read_text, AT(set), "override keys in every problem"},
    {"only", "GLOB", read_text, AT(only), "only problems whose name matches"},
    {"op", "OP", read_text, AT(op), "the op of a shape file that does not say"},
    {"all", NULL, read_switch, AT(all), "every candidate, not just the favourite"},
    {"measure", NULL, read_switch, AT(measure), "also time it, and try changes that may help"},
    {"no-vendor", NULL, read_switch, AT(no_vendor), "leave oneDNN and cuDNN out"},
    {"no-verify", NULL, read_switch, AT(no_verify), "time without checking the results"},
    {"budget", "SECONDS", read_seconds, AT(budget), "time to spend on the rounds of one problem"},
    {"timeout", "SECONDS", read_seconds, AT(timeout), "after which a vendor counts as hung"},
    {"random", "N", read_count, AT(random), "draw N random problems"},
    {"seed", "N", read_whole, AT(seed), "for random problems and data"},
    {"block", "N", read_count, AT(block), "threads in a block"},
    {"registers", "N", read_count, AT(registers), "registers of a thread"},
    {"shared", "SIZE", read_size, AT(shared), "shared memory of a block, such as 34KiB"},
    {"html", "FILE", read_text, AT(html), "also write a self-contained page"},
    {"junit", "FILE", read_text, AT(junit), "also write JUnit XML"},
    {"json", NULL, read_switch, AT(json), "print one JSON object a line"},
};

enum { FLAG_COUNT = CVY_COUNT(flags), FIRST_FLAG = 256 };

static bool takes(const cli_command *command, const char *name)
{
    return cvy_is_one_of(name, strlen(name), command->flags);
}

static cli_exit read_flag(const cli_command *command, const struct flag *flag, cli_options *options)
{
    void *field = (char *)options + flag->offset;
    if (!takes(command, flag->name))
        return cli_bad_usage("%s takes no --%s; see convoy %s --help", command->name, flag->name,
                             command->name);
    if (flag->read == read_text && *(const char **)field)
        return cli_bad_usage("--%s is given twice; it takes one %s", flag->name, flag->value);
    if (!flag->read(optarg, field))
        return cli_bad_usage("--%s %s: expected %s (%s)", flag->name, optarg, flag->value,
                             flag->help);
    return CLI_FINE;
}

cli_exit cli_parse_options(const cli_command *command, int argc, char **argv, cli_options *options,
                           bool *wants_help)
{
    struct option known[FLAG_COUNT + 2] = {[FLAG_COUNT] = {"help", no_argument, NULL, 'h'}};
    int output_flag = 0;
    for (int i = 0; i < FLAG_COUNT; i++) {
        known[i] = (struct option){flags[i].name, flags[i].value ? required_argument : no_argument,
                                   NULL, FIRST_FLAG + i};
        output_flag = flags[i].offset == AT(output) ? i : output_flag;
    }
    *options =
        (cli_options){.context.size = sizeof options->context, .plan.size = sizeof options->plan};
    for (int got; (got = getopt_long(argc, argv, ":ho:", known, NULL)) != -1;) {
        if (got == ':')
            return cli_bad_usage("%s needs a value", argv[optind - 1]);
        if (got == '?')
            return cli_bad_usage("unknown flag %s; see convoy %s --help",
                                 isgraph(optopt & 0xff) && optopt < FIRST_FLAG
                                     ? cli_format("-%c", optopt).text
                                     : argv[optind - 1],
                                 command->name);
        if ((*wants_help = got == 'h'))
            return CLI_FINE;
        const cli_exit status =
            read_flag(command, &flags[got == 'o' ? output_flag : got - FIRST_FLAG], options);
        if (status != CLI_FINE)
            return status;
    }
    options->arguments = argv + optind;
    options->argument_count = argc - optind;
    return CLI_FINE;
}

void cli_print_help(const cli_command *command)
{
    printf("usage: convoy %s %s%s[FLAGS]\n\n%s\n", command->name, command->arguments,
           *command->arguments ? " " : "", command->details);
    for (const struct flag *flag = flags; flag < flags + FLAG_COUNT; flag++)
        if (takes(command, flag->name))
            printf("  %-28s %s\n",
                   cli_format("--%s %s", flag->name, flag->value ? flag->value : "").text,
                   flag->help);
}
