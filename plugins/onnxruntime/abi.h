/* The part of ONNX Runtime's C interface that the plug-in uses. Its wheel has no headers, so the
 * entries are declared here. They are lists, which .ci/onnxruntime_abi.c holds against the
 * makers' headers. */
#ifndef CVY_ORT_ABI_H
#define CVY_ORT_ABI_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* That of ONNX Runtime 1.23, the first whose plug-ins can compile a part of a model. */
#define CVY_ORT_API_VERSION 23

typedef struct OrtApi OrtApi;
typedef struct OrtApiBase OrtApiBase;
typedef struct OrtDataTransferImpl OrtDataTransferImpl;
typedef struct OrtEp OrtEp;
typedef struct OrtEpApi OrtEpApi;
typedef struct OrtEpDevice OrtEpDevice;
typedef struct OrtEpFactory OrtEpFactory;
typedef struct OrtEpGraphSupportInfo OrtEpGraphSupportInfo;
typedef struct OrtGraph OrtGraph;
typedef struct OrtHardwareDevice OrtHardwareDevice;
typedef struct OrtKernelContext OrtKernelContext;
typedef struct OrtKeyValuePairs OrtKeyValuePairs;
typedef struct OrtLogger OrtLogger;
typedef struct OrtNode OrtNode;
typedef struct OrtNodeComputeContext OrtNodeComputeContext;
typedef struct OrtNodeComputeInfo OrtNodeComputeInfo;
typedef struct OrtNodeFusionOptions OrtNodeFusionOptions;
typedef struct OrtOpAttr OrtOpAttr;
typedef struct OrtSessionOptions OrtSessionOptions;
typedef struct OrtStatus OrtStatus;
typedef struct OrtTensorTypeAndShapeInfo OrtTensorTypeAndShapeInfo;
typedef struct OrtTypeInfo OrtTypeInfo;
typedef struct OrtValue OrtValue;
typedef struct OrtValueInfo OrtValueInfo;

/* X(our name, the makers' name, value). Their enums have the type unsigned. */
#define CVY_ORT_CONSTANTS(X)                                                                       \
    X(CVY_ORT_FAIL, ORT_FAIL, 1)                                                                   \
    X(CVY_ORT_INVALID_ARGUMENT, ORT_INVALID_ARGUMENT, 2)                                           \
    X(CVY_ORT_CPU, OrtHardwareDeviceType_CPU, 0)                                                   \
    X(CVY_ORT_FLOAT, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, 1)                                       \
    X(CVY_ORT_UINT8, ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8, 2)                                       \
    X(CVY_ORT_INT8, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8, 3)                                         \
    X(CVY_ORT_INT32, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32, 6)                                       \
    X(CVY_ORT_INT64, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64, 7)                                       \
    X(CVY_ORT_DOUBLE, ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE, 11)                                    \
    X(CVY_ORT_ATTRIBUTE_INT, ORT_OP_ATTR_INT, 1)                                                   \
    X(CVY_ORT_ATTRIBUTE_INTS, ORT_OP_ATTR_INTS, 2)                                                 \
    X(CVY_ORT_ATTRIBUTE_FLOAT, ORT_OP_ATTR_FLOAT, 3)                                               \
    X(CVY_ORT_ATTRIBUTE_STRING, ORT_OP_ATTR_STRING, 5)

/* The runtime's tables of functions: X(index in the table, result, name, parameters). */
#define CVY_ORT_BASE_CALLS(X)                                                                      \
    X(0, const OrtApi *, GetApi, (uint32_t))                                                       \
    X(1, const char *, GetVersionString, (void))

#define CVY_ORT_API_CALLS(X)                                                                       \
    X(0, OrtStatus *, CreateStatus, (unsigned, const char *))                                      \
    X(51, OrtStatus *, GetTensorMutableData, (OrtValue *, void **))                                \
    X(55, OrtStatus *, CastTypeInfoToTensorInfo,                                                   \
      (const OrtTypeInfo *, const OrtTensorTypeAndShapeInfo **))                                   \
    X(60, OrtStatus *, GetTensorElementType, (const OrtTensorTypeAndShapeInfo *, unsigned *))      \
    X(61, OrtStatus *, GetDimensionsCount, (const OrtTensorTypeAndShapeInfo *, size_t *))          \
    X(62, OrtStatus *, GetDimensions, (const OrtTensorTypeAndShapeInfo *, int64_t *, size_t))      \
    X(63, OrtStatus *, GetSymbolicDimensions,                                                      \
      (const OrtTensorTypeAndShapeInfo *, const char **, size_t))                                  \
    X(65, OrtStatus *, GetTensorTypeAndShape, (const OrtValue *, OrtTensorTypeAndShapeInfo **))    \
    X(90, OrtStatus *, KernelContext_GetInput,                                                     \
      (const OrtKernelContext *, size_t, const OrtValue **))                                       \
    X(91, OrtStatus *, KernelContext_GetOutput,                                                    \
      (OrtKernelContext *, size_t, const int64_t *, size_t, OrtValue **))                          \
    X(93, void, ReleaseStatus, (OrtStatus *))                                                      \
    X(99, void, ReleaseTensorTypeAndShapeInfo, (OrtTensorTypeAndShapeInfo *))                      \
    X(272, OrtStatus *, ReadOpAttr, (const OrtOpAttr *, unsigned, void *, size_t, size_t *))       \
    X(274, OrtStatus *, KernelContext_ParallelFor,                                                 \
      (const OrtKernelContext *, void (*)(void *, size_t), size_t, size_t, void *))                \
    X(289, OrtStatus *, GetValueInfoName, (const OrtValueInfo *, const char **))                   \
    X(290, OrtStatus *, GetValueInfoTypeInfo, (const OrtValueInfo *, const OrtTypeInfo **))        \
    X(298, void, GetKeyValuePairs,                                                                 \
      (const OrtKeyValuePairs *, const char *const **, const char *const **, size_t *))            \
    X(300, void, ReleaseKeyValuePairs, (OrtKeyValuePairs *))                                       \
    X(307, unsigned, HardwareDevice_Type, (const OrtHardwareDevice *))                             \
    X(317, const OrtEpApi *, GetEpApi, (void))                                                     \
    X(326, OrtStatus *, ValueInfo_GetInitializerValue, (const OrtValueInfo *, const OrtValue **))  \
    X(330, OrtStatus *, ValueInfo_IsGraphOutput, (const OrtValueInfo *, bool *))                   \
    X(331, OrtStatus *, ValueInfo_IsConstantInitializer, (const OrtValueInfo *, bool *))           \
    X(344, OrtStatus *, Graph_GetNumNodes, (const OrtGraph *, size_t *))                           \
    X(345, OrtStatus *, Graph_GetNodes, (const OrtGraph *, const OrtNode **, size_t))              \
    X(346, OrtStatus *, Graph_GetParentNode, (const OrtGraph *, const OrtNode **))                 \
    X(348, OrtStatus *, Node_GetId, (const OrtNode *, size_t *))                                   \
    X(349, OrtStatus *, Node_GetName, (const OrtNode *, const char **))                            \
    X(350, OrtStatus *, Node_GetOperatorType, (const OrtNode *, const char **))                    \
    X(351, OrtStatus *, Node_GetDomain, (const OrtNode *, const char **))                          \
    X(352, OrtStatus *, Node_GetSinceVersion, (const OrtNode *, int *))                            \
    X(353, OrtStatus *, Node_GetNumInputs, (const OrtNode *, size_t *))                            \
    X(354, OrtStatus *, Node_GetInputs, (const OrtNode *, const OrtValueInfo **, size_t))          \
    X(355, OrtStatus *, Node_GetNumOutputs, (const OrtNode *, size_t *))                           \
    X(356, OrtStatus *, Node_GetOutputs, (const OrtNode *, const OrtValueInfo **, size_t))         \
    X(357, OrtStatus *, Node_GetNumImplicitInputs, (const OrtNode *, size_t *))                    \
    X(358, OrtStatus *, Node_GetImplicitInputs, (const OrtNode *, const OrtValueInfo **, size_t))  \
    X(361, OrtStatus *, Node_GetAttributeByName,                                                   \
      (const OrtNode *, const char *, const OrtOpAttr **))                                         \
    X(368, OrtStatus *, Node_GetEpName, (const OrtNode *, const char **))                          \
    X(378, OrtStatus *, GetTensorData, (const OrtValue *, const void **))                          \
    X(379, OrtStatus *, GetSessionOptionsConfigEntries,                                            \
      (const OrtSessionOptions *, OrtKeyValuePairs **))

#define CVY_ORT_EP_API_CALLS(X)                                                                    \
    X(0, OrtStatus *, CreateEpDevice,                                                              \
      (OrtEpFactory *, const OrtHardwareDevice *, const OrtKeyValuePairs *,                        \
       const OrtKeyValuePairs *, OrtEpDevice **))                                                  \
    X(2, OrtStatus *, EpGraphSupportInfo_AddNodesToFuse,                                           \
      (OrtEpGraphSupportInfo *, const OrtNode *const *, size_t, const OrtNodeFusionOptions *))

/* The structs that a plug-in fills in, after their version: X(result, name, parameters), and
 * UNUSED(name) for a function that stays NULL. */
#define CVY_ORT_FACTORY_CALLS(X, UNUSED)                                                           \
    X(const char *, GetName, (const OrtEpFactory *))                                               \
    X(const char *, GetVendor, (const OrtEpFactory *))                                             \
    X(OrtStatus *, GetSupportedDevices,                                                            \
      (OrtEpFactory *, const OrtHardwareDevice *const *, size_t, OrtEpDevice **, size_t,           \
       size_t *))                                                                                  \
    X(OrtStatus *, CreateEp,                                                                       \
      (OrtEpFactory *, const OrtHardwareDevice *const *, const OrtKeyValuePairs *const *, size_t,  \
       const OrtSessionOptions *, const OrtLogger *, OrtEp **))                                    \
    X(void, ReleaseEp, (OrtEpFactory *, OrtEp *))                                                  \
    X(uint32_t, GetVendorId, (const OrtEpFactory *))                                               \
    X(const char *, GetVersion, (const OrtEpFactory *))                                            \
    UNUSED(ValidateCompiledModelCompatibilityInfo)                                                 \
    UNUSED(CreateAllocator)                                                                        \
    UNUSED(ReleaseAllocator)                                                                       \
    X(OrtStatus *, CreateDataTransfer, (OrtEpFactory *, OrtDataTransferImpl **))                   \
    X(bool, IsStreamAware, (const OrtEpFactory *))                                                 \
    UNUSED(CreateSyncStreamForDevice)

#define CVY_ORT_EP_CALLS(X, UNUSED)                                                                \
    X(const char *, GetName, (const OrtEp *))                                                      \
    X(OrtStatus *, GetCapability, (OrtEp *, const OrtGraph *, OrtEpGraphSupportInfo *))            \
    X(OrtStatus *, Compile,                                                                        \
      (OrtEp *, const OrtGraph **, const OrtNode **, size_t, OrtNodeComputeInfo **, OrtNode **))   \
    X(void, ReleaseNodeComputeInfos, (OrtEp *, OrtNodeComputeInfo **, size_t))                     \
    UNUSED(GetPreferredDataLayout)                                                                 \
    UNUSED(ShouldConvertDataLayoutForOp)                                                           \
    UNUSED(SetDynamicOptions)                                                                      \
    UNUSED(OnRunStart)                                                                             \
    UNUSED(OnRunEnd)                                                                               \
    UNUSED(CreateAllocator)                                                                        \
    UNUSED(CreateSyncStreamForDevice)                                                              \
    UNUSED(GetCompiledModelCompatibilityInfo)

#define CVY_ORT_COMPUTE_CALLS(X, UNUSED)                                                           \
    X(OrtStatus *, CreateState, (OrtNodeComputeInfo *, OrtNodeComputeContext *, void **))          \
    X(OrtStatus *, Compute, (OrtNodeComputeInfo *, void *, OrtKernelContext *))                    \
    X(void, ReleaseState, (OrtNodeComputeInfo *, void *))

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and declarators */
#define CVY_ORT_CONSTANT(name, theirs, value) name = (value),
#define CVY_ORT_MEMBER(result, name, parameters) result(*name) parameters;
#define CVY_ORT_UNUSED_MEMBER(name) void (*name)(void);
#define CVY_ORT_ENTRY(index, result, name, parameters) CVY_ORT_MEMBER(result, name, parameters)
/* NOLINTEND(bugprone-macro-parentheses) */

enum { CVY_ORT_CONSTANTS(CVY_ORT_CONSTANT) };

typedef struct cvy_ort_factory_calls {
    uint32_t ort_version_supported;
    CVY_ORT_FACTORY_CALLS(CVY_ORT_MEMBER, CVY_ORT_UNUSED_MEMBER)
} cvy_ort_factory_calls;

typedef struct cvy_ort_ep_calls {
    uint32_t ort_version_supported;
    CVY_ORT_EP_CALLS(CVY_ORT_MEMBER, CVY_ORT_UNUSED_MEMBER)
} cvy_ort_ep_calls;

typedef struct cvy_ort_compute_calls {
    uint32_t ort_version_supported;
    CVY_ORT_COMPUTE_CALLS(CVY_ORT_MEMBER, CVY_ORT_UNUSED_MEMBER)
} cvy_ort_compute_calls;

typedef struct cvy_ort_fusion_options {
    uint32_t ort_version_supported;
    bool drop_constant_initializers;
} cvy_ort_fusion_options;

/* What the runtime looks up in the library. */
OrtStatus *CreateEpFactories(const char *name, const OrtApiBase *base, const OrtLogger *logger,
                             OrtEpFactory **factories, size_t capacity, size_t *count);
OrtStatus *ReleaseEpFactory(OrtEpFactory *factory);

#endif
