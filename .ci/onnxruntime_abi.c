/* Compiles only if all that plugins/onnxruntime/abi.h declares agrees with ONNX Runtime's headers:
 * each constant, each function's place in its table, and each signature. */
#include <onnxruntime_c_api.h>

#include "plugins/onnxruntime/abi.h"

#define SAME_TYPE(a, b) __builtin_types_compatible_p(__typeof__(a), __typeof__(b))

#define CONSTANT(name, theirs, value) _Static_assert((int)(name) == (int)(theirs), #theirs);
CVY_ORT_CONSTANTS(CONSTANT)

_Static_assert(CVY_ORT_API_VERSION <= ORT_API_VERSION, "the headers are too old");

/* NOLINTBEGIN(bugprone-macro-parentheses): a type and a list of parameters take none */
#define ENTRY(index, result, name, parameters)                                                     \
    _Static_assert(offsetof(THEIRS, name) == (index) * sizeof(void (*)(void)), "place of " #name); \
    _Static_assert(SAME_TYPE(((THEIRS *)0)->name, result(*) parameters), "type of " #name);
/* NOLINTEND(bugprone-macro-parentheses) */

#define THEIRS OrtApiBase
CVY_ORT_BASE_CALLS(ENTRY)
#undef THEIRS
#define THEIRS OrtApi
CVY_ORT_API_CALLS(ENTRY)
#undef THEIRS
#define THEIRS OrtEpApi
CVY_ORT_EP_API_CALLS(ENTRY)
#undef THEIRS

#define PLACE(name)                                                                                \
    _Static_assert(offsetof(THEIRS, name) == offsetof(OURS, name), "place of " #name);
#define MEMBER(name)                                                                               \
    PLACE(name)                                                                                    \
    _Static_assert(SAME_TYPE(((THEIRS *)0)->name, ((OURS *)0)->name), "type of " #name);
#define CALL(result, name, parameters) MEMBER(name)

/* Each of our structs must hold all of its version: it ends where the next version's begins. */
#define ENDS_AT(name)                                                                              \
    _Static_assert(offsetof(THEIRS, name) == sizeof(OURS), "members before " #name);

#define THEIRS OrtEpFactory
#define OURS cvy_ort_factory_calls
MEMBER(ort_version_supported)
CVY_ORT_FACTORY_CALLS(CALL, PLACE)
ENDS_AT(GetHardwareDeviceIncompatibilityDetails)
#undef THEIRS
#undef OURS

#define THEIRS OrtEp
#define OURS cvy_ort_ep_calls
MEMBER(ort_version_supported)
CVY_ORT_EP_CALLS(CALL, PLACE)
ENDS_AT(GetKernelRegistry)
#undef THEIRS
#undef OURS

#define THEIRS OrtNodeComputeInfo
#define OURS cvy_ort_compute_calls
MEMBER(ort_version_supported)
CVY_ORT_COMPUTE_CALLS(CALL, PLACE)
_Static_assert(sizeof(THEIRS) == sizeof(OURS), "size of OrtNodeComputeInfo");
#undef THEIRS
#undef OURS

#define THEIRS OrtNodeFusionOptions
#define OURS cvy_ort_fusion_options
MEMBER(ort_version_supported)
MEMBER(drop_constant_initializers)
_Static_assert(sizeof(THEIRS) == sizeof(OURS), "size of OrtNodeFusionOptions");

_Static_assert(SAME_TYPE(&CreateEpFactories, CreateEpApiFactoriesFn), "CreateEpFactories");
_Static_assert(SAME_TYPE(&ReleaseEpFactory, ReleaseEpApiFactoryFn), "ReleaseEpFactory");
