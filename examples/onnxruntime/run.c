/* Runs an ONNX model in ONNX Runtime with Convoy's plug-in. The model's only input is filled with
 * ones, and the program does not link with Convoy.
 *
 *     cc run.c -I ONNXRUNTIME/include -L ONNXRUNTIME/lib -lonnxruntime
 *     ./a.out $(pkg-config --variable=libdir convoy)/convoy/convoy_onnxruntime.so \
 *         model.onnx 1 3 224 224 */
#include <onnxruntime_c_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_AXES = 8 };

static const OrtApi *ort;

static void check(OrtStatus *status)
{
    if (status) {
        fprintf(stderr, "%s\n", ort->GetErrorMessage(status));
        exit(1);
    }
}

/* All that a program needs in order to use Convoy. */
static void add_convoy(OrtEnv *env, OrtSessionOptions *options, const char *plugin)
{
    const OrtEpDevice *const *devices;
    size_t count;
    check(ort->RegisterExecutionProviderLibrary(env, "ConvoyExecutionProvider", plugin));
    check(ort->GetEpDevices(env, &devices, &count));
    for (size_t i = 0; i < count; i++)
        if (!strcmp(ort->EpDevice_EpName(devices[i]), "ConvoyExecutionProvider"))
            check(ort->SessionOptionsAppendExecutionProvider_V2(options, env, &devices[i], 1, NULL,
                                                                NULL, 0));
}

static float *elements(OrtValue *tensor, size_t *count)
{
    void *data;
    check(ort->GetTensorSizeInBytes(tensor, count));
    check(ort->GetTensorMutableData(tensor, &data));
    *count /= sizeof(float);
    return data;
}

int main(int argc, char **argv)
{
    if (argc < 4 || argc > 3 + MAX_AXES) {
        fprintf(stderr, "usage: %s PLUGIN MODEL SIZE...\n", argv[0]);
        return 2;
    }
    if (!(ort = OrtGetApiBase()->GetApi(ORT_API_VERSION)))
        return 1;
    OrtEnv *env;
    OrtSessionOptions *options;
    OrtSession *session;
    check(ort->CreateEnv(ORT_LOGGING_LEVEL_WARNING, "example", &env));
    check(ort->CreateSessionOptions(&options));
    add_convoy(env, options, argv[1]);
    check(ort->CreateSession(env, argv[2], options, &session));

    OrtAllocator *allocator;
    OrtValue *x, *y = NULL;
    char *x_name, *y_name;
    int64_t shape[MAX_AXES];
    size_t count;
    for (int i = 3; i < argc; i++)
        shape[i - 3] = strtoll(argv[i], NULL, 10);
    check(ort->GetAllocatorWithDefaultOptions(&allocator));
    check(ort->SessionGetInputName(session, 0, allocator, &x_name));
    check(ort->SessionGetOutputName(session, 0, allocator, &y_name));
    check(ort->CreateTensorAsOrtValue(allocator, shape, argc - 3,
                                      ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, &x));
    float *data = elements(x, &count);
    for (size_t i = 0; i < count; i++)
        data[i] = 1;

    check(ort->Run(session, NULL, (const char *const *)&x_name, (const OrtValue *const *)&x, 1,
                   (const char *const *)&y_name, 1, &y));
    double sum = 0;
    data = elements(y, &count);
    for (size_t i = 0; i < count; i++)
        sum += data[i];
    printf("%s has %zu values, whose sum is %g\n", y_name, count, sum);

    ort->ReleaseValue(x);
    ort->ReleaseValue(y);
    allocator->Free(allocator, x_name);
    allocator->Free(allocator, y_name);
    ort->ReleaseSession(session);
    ort->ReleaseSessionOptions(options);
    ort->ReleaseEnv(env);
    return 0;
}
