import_sources = formats/import/benchdnn.c formats/import/benchdnn.h formats/import/cudnn.c \
	formats/import/cudnn.h formats/import/cudnn_call.c formats/import/cudnn_call.h \
	formats/import/descriptor.c formats/import/descriptor.h formats/import/import.c \
	formats/import/import.h formats/import/layer.c formats/import/layer.h \
	formats/import/log.c formats/import/log.h formats/import/miopen.c formats/import/miopen.h \
	formats/import/objects.c formats/import/objects.h formats/import/onednn.c \
	formats/import/onednn.h formats/import/pytorch.c formats/import/pytorch.h \
	formats/import/snippet.c formats/import/snippet.h formats/import/tally.c \
	formats/import/tally.h formats/import/tensorrt.c formats/import/tensorrt.h
tool_sources += $(import_sources)
cli_sources += cli/import.c
cli_tests += tests/import tests/pasted
