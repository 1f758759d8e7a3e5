library_sources += cpu/device.c cpu/device.h cpu/isa.h cpu/lines.c cpu/lines.h cpu/parallel.c \
	cpu/parallel.h cpu/peak.h cpu/weights.c cpu/weights.h
isa_sources += cpu/peak.c
library_sources += cpu/features.c cpu/features.h
library_sources += cpu/microarchitecture.c cpu/microarchitecture.h cpu/prices.h \
	cpu/prices/emerald_rapids.c cpu/prices/generic.c cpu/prices/ice_lake.c
library_sources += cpu/crowding.c cpu/crowding.h
