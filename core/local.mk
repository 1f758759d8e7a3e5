core_sources += core/arith.h core/device.h core/element.h core/capabilities.c core/capabilities.h \
	core/error.c core/error.h \
	core/format.c core/keys.c core/keys.h core/machine.h core/module.h core/parse.c \
	core/problem.c core/problem.h core/shape.c core/shape.h core/solver.h core/text.h \
	core/units.c core/units.h core/view.c core/writer.h
core_sources += core/footprint.c core/footprint.h core/mix.h core/words.c core/words.h core/formula.h core/tensor_ops.h
core_sources += core/integer.h core/quantization.c core/quantization.h
