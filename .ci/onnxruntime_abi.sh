#!/bin/bash
# onnxruntime_abi.sh PREFIX [PLUGIN PYTHON]: holds the plug-in's declarations against the headers of
# the ONNX Runtime in PREFIX. Given a plug-in, and a Python that has onnx, it also runs the C example.
set -euo pipefail
source=$(dirname "$0")/..
flags=(-std=c11 -Wall -Wextra -Werror -isystem "$1/include/onnxruntime/core/session")
cc "${flags[@]}" -I "$source" -fsyntax-only "$source/.ci/onnxruntime_abi.c"
(($# > 1)) || exit 0

[[ $(nm -D --defined-only -j "$2" | xargs) == 'CreateEpFactories ReleaseEpFactory' ]]
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
cc "${flags[@]}" "$source/examples/onnxruntime/run.c" -L "$1/lib" -Wl,-rpath,"$1/lib" -lonnxruntime \
    -o "$scratch/run"
"$3" - "$scratch/model.onnx" <<'END'
import sys, onnx, onnx.parser
onnx.save(onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 17]>
    g (float[1, 1, T] x) => (float[1, 1, U] y) <float[1, 1, 3] w = {1, 2, 3}> { y = Conv(x, w) }"""),
    sys.argv[1])
END
"$scratch/run" "$2" "$scratch/model.onnx" 1 1 12 | grep -x 'y has 10 values, whose sum is 60'
