/* A module of another build, which the library must refuse. */
#include "core/module.h"

CONVOY_API const cvy_module convoy_module = {.abi = CVY_MODULE_ABI, .package_version = "0.0.0"};
