examplesdir = $(docdir)/examples
dist_examples_DATA = examples/CMakeLists.txt examples/audit.c \
	examples/fine_tune.py examples/inception3d.txt examples/layer.c \
	examples/resnet50-decoder.txt examples/runtime.c \
	examples/block.graph examples/streaming.c examples/unet.c
onnxruntime_examplesdir = $(examplesdir)/onnxruntime
dist_onnxruntime_examples_DATA = examples/onnxruntime/run.c
