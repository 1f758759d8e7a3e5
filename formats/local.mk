tool_sources += formats/lines.c formats/lines.h
tool_sources += formats/file.c formats/file.h formats/markup.h formats/npy.c formats/npy.h \
	formats/problems.c formats/problems.h formats/profile.c formats/profile.h formats/roofline.c \
	formats/roofline.h
