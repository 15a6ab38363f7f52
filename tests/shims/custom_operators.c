/* A library of custom operators, as users build them: org.example's Squash is tanh. */
#include <math.h>
#include <onnxruntime_c_api.h>

enum { API_VERSION = 17, MOST_AXES = 8 };

static const OrtApi *ort;

#define TRY(call)                                                                                  \
    do {                                                                                           \
        OrtStatus *status = (call);                                                                \
        if (status)                                                                                \
            return status;                                                                         \
    } while (0)

static OrtStatus *compute(void *kernel, OrtKernelContext *context)
{
    (void)kernel;
    const OrtValue *input = NULL;
    OrtValue *output = NULL;
    OrtTensorTypeAndShapeInfo *info = NULL;
    int64_t dims[MOST_AXES];
    size_t rank = 0, count = 0;
    float *from = NULL, *to = NULL;
    TRY(ort->KernelContext_GetInput(context, 0, &input));
    TRY(ort->GetTensorTypeAndShape(input, &info));
    TRY(ort->GetDimensionsCount(info, &rank));
    TRY(ort->GetDimensions(info, dims, MOST_AXES));
    TRY(ort->GetTensorShapeElementCount(info, &count));
    ort->ReleaseTensorTypeAndShapeInfo(info);
    TRY(ort->KernelContext_GetOutput(context, 0, dims, rank, &output));
    TRY(ort->GetTensorMutableData((OrtValue *)input, (void **)&from));
    TRY(ort->GetTensorMutableData(output, (void **)&to));
    for (size_t i = 0; i < count; i++)
        to[i] = tanhf(from[i]);
    return NULL;
}

static OrtStatus *create(const OrtCustomOp *op, const OrtApi *api, const OrtKernelInfo *info,
                         void **kernel)
{
    (void)op, (void)api, (void)info;
    *kernel = NULL;
    return NULL;
}

#define CONSTANT(type, name, value, ...)                                                           \
    static type name(__attribute__((unused)) const OrtCustomOp *op, ##__VA_ARGS__)                 \
    {                                                                                              \
        return value;                                                                              \
    }
#define SLOT __attribute__((unused)) size_t slot

CONSTANT(const char *, name, "Squash")
CONSTANT(const char *, provider, "CPUExecutionProvider")
CONSTANT(size_t, one, 1)
CONSTANT(ONNXTensorElementDataType, type, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, SLOT)
CONSTANT(OrtCustomOpInputOutputCharacteristic, required, INPUT_OUTPUT_REQUIRED, SLOT)
CONSTANT(OrtMemType, memory, OrtMemTypeDefault, SLOT)

static const OrtCustomOp squash = {.version = API_VERSION,
                                   .GetName = name,
                                   .GetExecutionProviderType = provider,
                                   .GetInputTypeCount = one,
                                   .GetOutputTypeCount = one,
                                   .GetInputType = type,
                                   .GetOutputType = type,
                                   .GetInputCharacteristic = required,
                                   .GetOutputCharacteristic = required,
                                   .GetInputMemoryType = memory,
                                   .CreateKernelV2 = create,
                                   .KernelComputeV2 = compute,
                                   .KernelDestroy = free};

OrtStatus *RegisterCustomOps(OrtSessionOptions *options, const OrtApiBase *base)
{
    static OrtCustomOpDomain *domain;
    if (!domain) {
        ort = base->GetApi(API_VERSION);
        TRY(ort->CreateCustomOpDomain("org.example", &domain));
        TRY(ort->CustomOpDomain_Add(domain, &squash));
    }
    return ort->AddCustomOpDomain(options, domain);
}
