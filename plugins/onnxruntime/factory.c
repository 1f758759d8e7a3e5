/* The library's entry points, and the factory through which the runtime makes providers. */
#include "plugins/onnxruntime/provider.h"
#include "plugins/onnxruntime/session.h"

static const char *get_name(const OrtEpFactory *factory)
{
    (void)factory;
    return CVY_ORT_NAME;
}

static const char *get_vendor(const OrtEpFactory *factory)
{
    (void)factory;
    return "Convoy";
}

/* A PCI vendor's number, of which Convoy has none. */
static uint32_t get_vendor_id(const OrtEpFactory *factory)
{
    (void)factory;
    return 0;
}

static const char *get_version(const OrtEpFactory *factory)
{
    (void)factory;
    return convoy_version();
}

static OrtStatus *get_devices(OrtEpFactory *factory, const OrtHardwareDevice *const *hardware,
                              size_t hardware_count, OrtEpDevice **devices, size_t capacity,
                              size_t *count)
{
    *count = 0;
    for (size_t i = 0; capacity && i < hardware_count; i++)
        if (cvy_ort.HardwareDevice_Type(hardware[i]) == CVY_ORT_CPU) {
            OrtStatus *status = cvy_ort.CreateEpDevice(factory, hardware[i], NULL, NULL, devices);
            *count = !status;
            return status;
        }
    return NULL;
}

static OrtStatus *create_provider(OrtEpFactory *factory, const OrtHardwareDevice *const *hardware,
                                  const OrtKeyValuePairs *const *metadata, size_t count,
                                  const OrtSessionOptions *options, const OrtLogger *logger,
                                  OrtEp **ep)
{
    (void)factory, (void)hardware, (void)metadata, (void)count, (void)logger;
    return cvy_ort_provider_create(options, ep);
}

static void release_provider(OrtEpFactory *factory, OrtEp *ep)
{
    (void)factory;
    cvy_ort_provider_destroy(ep);
}

/* Tensors stay in the runtime's own memory. */
static OrtStatus *create_data_transfer(OrtEpFactory *factory, OrtDataTransferImpl **transfer)
{
    (void)factory;
    *transfer = NULL;
    return NULL;
}

static bool is_stream_aware(const OrtEpFactory *factory)
{
    (void)factory;
    return false;
}

static cvy_ort_factory_calls calls = {.ort_version_supported = CVY_ORT_API_VERSION,
                                      .GetName = get_name,
                                      .GetVendor = get_vendor,
                                      .GetSupportedDevices = get_devices,
                                      .CreateEp = create_provider,
                                      .ReleaseEp = release_provider,
                                      .GetVendorId = get_vendor_id,
                                      .GetVersion = get_version,
                                      .CreateDataTransfer = create_data_transfer,
                                      .IsStreamAware = is_stream_aware};

CONVOY_API OrtStatus *CreateEpFactories(const char *name, const OrtApiBase *base,
                                        const OrtLogger *logger, OrtEpFactory **factories,
                                        size_t capacity, size_t *count)
{
    (void)name, (void)logger;
    OrtStatus *status = cvy_ort_connect(base);
    *count = !status && capacity;
    if (*count)
        factories[0] = (OrtEpFactory *)&calls;
    return status;
}

CONVOY_API OrtStatus *ReleaseEpFactory(OrtEpFactory *factory)
{
    (void)factory;
    return NULL;
}
