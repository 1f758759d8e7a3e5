cli_sources += cli/cli.c cli/cli.h cli/findings.c cli/findings.h cli/kernels.c cli/kernels.h \
	cli/layer.c cli/layer.h cli/options.c cli/options.h cli/print.c cli/print.h cli/timing.c \
	cli/timing.h cli/main.c cli/bench.c cli/explain.c cli/info.c cli/occupancy.c cli/profile.c \
	cli/run.c cli/tune.c
