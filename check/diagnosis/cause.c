/* Each cause's name, and its remedies in the common libraries. */
#include "check/diagnosis/cause.h"

#include <stdio.h>
#include <string.h>

#include "core/keys.h"
#include "core/text.h"

static const struct {
    const char *name, *advice;
} causes[CVY_CAUSE_COUNT] = {
    {"flipped_kernel", "cuDNN: CUDNN_CROSS_CORRELATION (mode 1) is flip=0, and CUDNN_CONVOLUTION "
                       "(mode 0) is flip=1.\n"
                       "oneDNN and PyTorch always cross-correlate; scipy.signal.convolve flips.\n"
                       "Precision settings will not change this.\n"},
    {"tf32", "State math=tf32 if this precision will do. To turn TF32 off:\n"
             "cuDNN: CUDNN_FMA_MATH, or skip engines with CUDNN_NUMERICAL_NOTE_TENSOR_CORE.\n"
             "oneDNN: dnnl_fpmath_mode_strict.\n"
             "PyTorch: torch.backends.cudnn.allow_tf32 = False.\n"},
    {"f16", "cuDNN: avoid CUDNN_TENSOR_OP_MATH_ALLOW_CONVERSION and DOWN_CONVERT_INPUTS engines.\n"
            "oneDNN: dnnl_fpmath_mode_strict.\n"
            "PyTorch: look for torch.autocast or .half().\n"},
    {"bf16", "cuDNN: skip engines with CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS.\n"
             "oneDNN: dnnl_fpmath_mode_strict.\n"
             "PyTorch: look for torch.autocast or .bfloat16().\n"},
    {"accumulator",
     "cuDNN: compute type CUDNN_DATA_FLOAT, and no REDUCED_PRECISION_REDUCTION engines.\n"
     "oneDNN: dnnl_accumulation_mode_strict.\n"
     "PyTorch: turn off the allow_*_reduced_precision_reduction flags of torch.backends.\n"},
    {"transform", "For a direct sum's error:\n"
                  "cuDNN: skip the Winograd and FFT algorithms, or engines with those notes.\n"
                  "oneDNN: dnnl_convolution_direct.\n"
                  "PyTorch: torch.backends.cudnn.benchmark may choose them.\n"
                  "Convoy: math=direct.\n"},
    {"x_layout", "Make x's descriptor (cuDNN's strides, oneDNN's format tag) match its memory.\n"
                 "PyTorch: permute() moves no data; call contiguous() before taking a pointer.\n"},
    {"w_layout",
     "cuDNN and PyTorch hold K x C/groups x kernel, and C x K/groups x kernel when\n"
     "transposed. oneDNN puts K first in both.\n"
     "cuDNN's NHWC filters are w_layout=ohwi, and TensorFlow's weights are w_layout=hwio.\n"},
    {"y_layout",
     "Make y's descriptor (cuDNN's strides, oneDNN's format tag) match how it is read.\n"
     "PyTorch: a channels_last input gives a channels_last output.\n"},
    {"padding", "cuDNN and oneDNN pad with zeros only, and take the two ends separately.\n"
                "pad=same puts any extra at the end, as PyTorch and TensorFlow do.\n"
                "SciPy's mode 'reflect' is pad_mode=symmetric; its 'mirror' is pad_mode=reflect.\n"
                "Normalising x after it is padded turns the padding's zeros into other values.\n"
                "Averages: PyTorch's count_include_pad, true by default, is count_pad=1.\n"},
    {"dilation", "cuDNN and PyTorch count dilation from 1, and oneDNN from 0.\n"},
    {"groups",
     "A group takes consecutive input channels and gives consecutive outputs.\n"
     "cuDNN: cudnnSetConvolutionGroupCount. oneDNN: weights need a leading group axis.\n"},
    {"channel_order",
     "OpenCV and Caffe hold images as BGR; PIL, PyTorch and TensorFlow as RGB.\n"
     "Check also the order of a concatenation, and any channel shuffle or pixel shuffle.\n"},
    {"bias", "The bias is added once, after the scale and before the activation.\n"
             "cuDNN's plain convolution adds none; oneDNN's and PyTorch's do.\n"
             "A folded batch norm's bias is beta + scale * (the layer's own bias - mean).\n"},
    {"scale",
     "The scale multiplies the sum once, before the bias.\n"
     "Check whether a batch norm was already folded into the weights.\n"
     "Its scale is gamma / sqrt(variance + epsilon); PyTorch's epsilon is 1e-5, Keras's 1e-3.\n"},
    {"residual", "The residual is added once, before the activation.\n"
                 "cuDNN: check beta and alpha2. oneDNN: post-ops run in the order appended.\n"},
    {"activation",
     "The activation comes last. act=gelu is the erf form: PyTorch's\n"
     "approximate='none', oneDNN's dnnl_eltwise_gelu_erf.\n"
     "The default leaky slope is 0.01 in PyTorch and ONNX, 0.2 in TensorFlow, 0.3 in Keras.\n"},
    {"statistics",
     "They are N x K pairs: the mean, then the variance over the pixel count, without\n"
     "Bessel's correction. The mean square less the squared mean cancels under a large mean.\n"},
    {"dbias", "dbias is the sum of dy over images and pixels. It replaces what its buffer held.\n"},
    {"saturation",
     "Libraries do this on x86 processors without VNNI. Weights of 7 bits avoid it.\n"
     "ONNX Runtime: quantize with reduce_range=True, or set session.x64quantprecision to 1.\n"
     "PyTorch: reduce_range=True in the activations' observer.\n"},
    {"zero_point",
     "Padding stands for the real number 0, so it holds x's zero point.\n"
     "Check any explicit padding of a quantized tensor, and a shift between s8 and u8.\n"},
    {"rounding",
     "ONNX Runtime rounds to the nearest integer, ties to even, and then adds y's zero point.\n"
     "C's round() takes ties away from zero, and a cast truncates.\n"},
    {"nan", "cuDNN: CUDNN_PROPAGATE_NAN, and engines with CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP.\n"
            "oneDNN's ReLU and max pooling lose NaNs. Winograd and FFT spread them.\n"},
    {"unwritten", "Check the call's status, that its stream had finished before y was read, the\n"
                  "sizes in y's descriptor, and for 32-bit offsets in a large tensor.\n"},
    {"unexplained",
     "Check that x and w are the very tensors that gave y. Then try small integers,\n"
     "whose sums are exact, and shrink the problem.\n"},
};

const char *cvy_cause_name(cvy_cause cause)
{
    return causes[cause].name;
}

const char *cvy_cause_advice(cvy_cause cause)
{
    return causes[cause].advice;
}

static bool key_applies(const convoy_problem *normal, const char *word, size_t length)
{
    const size_t name = strcspn(word, "=");
    for (const cvy_key *key = cvy_keys; key < cvy_keys + CVY_KEY_COUNT && name < length; key++) {
        if (strlen(key->name) != name || memcmp(key->name, word, name) != 0)
            continue;
        cvy_reason setting, unused;
        convoy_problem changed;
        cvy_explain(&setting, "%.*s", (int)length, word);
        return cvy_parse(cvy_format(normal, false).text, setting.text, &changed, &unused) ==
               CONVOY_OK;
    }
    return true;
}

bool cvy_keys_apply(const convoy_problem *normal, const char *line)
{
    for (const char *word = line; *word && *word != '\n';) {
        const size_t length = strcspn(word, " ,.;:()\n");
        if (!key_applies(normal, word, length))
            return false;
        word += length ? length : 1;
    }
    return true;
}

cvy_causes_text cvy_name_causes(cvy_causes set)
{
    cvy_causes_text out = {""};
    for (cvy_cause cause = 0; cause < CVY_CAUSE_COUNT; cause++) {
        const size_t used = strlen(out.text);
        if (cvy_has_cause(set, cause))
            (void)snprintf(out.text + used, sizeof out.text - used, "%s%s", used ? ", " : "",
                           causes[cause].name);
    }
    return out;
}
