// The parts of ONNX Runtime's C API that qcc uses, as X macros. api.h expands them to declarations,
// and tests/cli/test_onnxruntime_loading.py checks them against the real header. New releases only
// append to the API.
#pragma once

// Version 1.17 is the first in which a custom kernel can use the runtime's thread pool.
enum { ORT_API_NEEDED = 17, ORT_CUSTOM_OP_VERSION = 8 };

// X(name, value)
#define ORT_CONSTANTS(X)                                                                           \
    X(ORT_LOGGING_LEVEL_FATAL, 4)                                                                  \
    X(ORT_DISABLE_ALL, 0)                                                                          \
    X(ORT_ENABLE_ALL, 99)                                                                          \
    X(OrtDeviceAllocator, 0)                                                                       \
    X(OrtMemTypeDefault, 0)                                                                        \
    X(INPUT_OUTPUT_REQUIRED, 0)                                                                    \
    X(ONNX_TYPE_TENSOR, 1)                                                                         \
    X(ONNX_TYPE_SEQUENCE, 2)                                                                       \
    X(ONNX_TYPE_MAP, 3)                                                                            \
    X(ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED, 0)

// X(position in OrtApi, name, result, parameters...)
// clang-format off
#define ORT_API_ENTRIES(X)                                                                         \
    X(2, GetErrorMessage, const char *, const OrtStatus *)                                         \
    X(3, CreateEnv, OrtStatus *, OrtLoggingLevel, const char *, OrtEnv **)                         \
    X(6, DisableTelemetryEvents, OrtStatus *, const OrtEnv *)                                      \
    X(8, CreateSessionFromArray, OrtStatus *, const OrtEnv *, const void *, size_t,                \
      const OrtSessionOptions *, OrtSession **)                                                    \
    X(9, Run, OrtStatus *, OrtSession *, const OrtRunOptions *, const char *const *,               \
      const OrtValue *const *, size_t, const char *const *, size_t, OrtValue **)                   \
    X(10, CreateSessionOptions, OrtStatus *, OrtSessionOptions **)                                 \
    X(11, SetOptimizedModelFilePath, OrtStatus *, OrtSessionOptions *, const char *)               \
    X(14, EnableProfiling, OrtStatus *, OrtSessionOptions *, const char *)                         \
    X(17, DisableMemPattern, OrtStatus *, OrtSessionOptions *)                                     \
    X(19, DisableCpuMemArena, OrtStatus *, OrtSessionOptions *)                                    \
    X(23, SetSessionGraphOptimizationLevel, OrtStatus *, OrtSessionOptions *,                      \
      GraphOptimizationLevel)                                                                      \
    X(24, SetIntraOpNumThreads, OrtStatus *, OrtSessionOptions *, int)                             \
    X(26, CreateCustomOpDomain, OrtStatus *, const char *, OrtCustomOpDomain **)                   \
    X(27, CustomOpDomain_Add, OrtStatus *, OrtCustomOpDomain *, const OrtCustomOp *)               \
    X(28, AddCustomOpDomain, OrtStatus *, OrtSessionOptions *, OrtCustomOpDomain *)                \
    X(48, CreateTensorAsOrtValue, OrtStatus *, OrtAllocator *, const int64_t *, size_t,            \
      ONNXTensorElementDataType, OrtValue **)                                                      \
    X(49, CreateTensorWithDataAsOrtValue, OrtStatus *, const OrtMemoryInfo *, void *, size_t,      \
      const int64_t *, size_t, ONNXTensorElementDataType, OrtValue **)                             \
    X(50, IsTensor, OrtStatus *, const OrtValue *, int *)                                          \
    X(51, GetTensorMutableData, OrtStatus *, OrtValue *, void **)                                  \
    X(60, GetTensorElementType, OrtStatus *, const OrtTensorTypeAndShapeInfo *,                    \
      ONNXTensorElementDataType *)                                                                 \
    X(61, GetDimensionsCount, OrtStatus *, const OrtTensorTypeAndShapeInfo *, size_t *)            \
    X(62, GetDimensions, OrtStatus *, const OrtTensorTypeAndShapeInfo *, int64_t *, size_t)        \
    X(65, GetTensorTypeAndShape, OrtStatus *, const OrtValue *, OrtTensorTypeAndShapeInfo **)      \
    X(67, GetValueType, OrtStatus *, const OrtValue *, ONNXType *)                                 \
    X(69, CreateCpuMemoryInfo, OrtStatus *, OrtAllocatorType, OrtMemType, OrtMemoryInfo **)        \
    X(78, GetAllocatorWithDefaultOptions, OrtStatus *, OrtAllocator **)                            \
    X(80, GetValue, OrtStatus *, const OrtValue *, int, OrtAllocator *, OrtValue **)               \
    X(81, GetValueCount, OrtStatus *, const OrtValue *, size_t *)                                  \
    X(82, CreateValue, OrtStatus *, const OrtValue *const *, size_t, ONNXType, OrtValue **)        \
    X(86, KernelInfoGetAttribute_int64, OrtStatus *, const OrtKernelInfo *, const char *,          \
      int64_t *)                                                                                   \
    X(90, KernelContext_GetInput, OrtStatus *, const OrtKernelContext *, size_t,                   \
      const OrtValue **)                                                                           \
    X(91, KernelContext_GetOutput, OrtStatus *, OrtKernelContext *, size_t, const int64_t *,       \
      size_t, OrtValue **)                                                                         \
    X(92, ReleaseEnv, void, OrtEnv *)                                                              \
    X(93, ReleaseStatus, void, OrtStatus *)                                                        \
    X(94, ReleaseMemoryInfo, void, OrtMemoryInfo *)                                                \
    X(95, ReleaseSession, void, OrtSession *)                                                      \
    X(96, ReleaseValue, void, OrtValue *)                                                          \
    X(99, ReleaseTensorTypeAndShapeInfo, void, OrtTensorTypeAndShapeInfo *)                        \
    X(100, ReleaseSessionOptions, void, OrtSessionOptions *)                                       \
    X(101, ReleaseCustomOpDomain, void, OrtCustomOpDomain *)                                       \
    X(127, GetStringTensorElementLength, OrtStatus *, const OrtValue *, size_t, size_t *)          \
    X(128, GetStringTensorElement, OrtStatus *, const OrtValue *, size_t, size_t, void *)          \
    X(130, AddSessionConfigEntry, OrtStatus *, OrtSessionOptions *, const char *, const char *)    \
    X(150, AddInitializer, OrtStatus *, OrtSessionOptions *, const char *, const OrtValue *)       \
    X(192, HasValue, OrtStatus *, const OrtValue *, int *)                                         \
    X(210, AddExternalInitializers, OrtStatus *, OrtSessionOptions *, const char *const *,         \
      const OrtValue *const *, size_t)                                                             \
    X(228, RegisterCustomOpsLibrary_V2, OrtStatus *, OrtSessionOptions *, const char *)            \
    X(252, GetResizedStringTensorElementBuffer, OrtStatus *, OrtValue *, size_t, size_t, char **)  \
    X(274, KernelContext_ParallelFor, OrtStatus *, const OrtKernelContext *,                       \
      void (*)(void *, size_t), size_t, size_t, void *)

// The same for all of OrtApiBase.
#define ORT_BASE_ENTRIES(X)                                                                        \
    X(0, GetApi, const OrtApi *, uint32_t)                                                         \
    X(1, GetVersionString, const char *, void)

// The same for OrtCustomOp, as far as version 8 has it. The version number comes before them.
#define ORT_CUSTOM_OP_ENTRIES(X)                                                                   \
    X(1, CreateKernel, void *, const OrtCustomOp *, const OrtApi *, const OrtKernelInfo *)         \
    X(2, GetName, const char *, const OrtCustomOp *)                                               \
    X(3, GetExecutionProviderType, const char *, const OrtCustomOp *)                              \
    X(4, GetInputType, ONNXTensorElementDataType, const OrtCustomOp *, size_t)                     \
    X(5, GetInputTypeCount, size_t, const OrtCustomOp *)                                           \
    X(6, GetOutputType, ONNXTensorElementDataType, const OrtCustomOp *, size_t)                    \
    X(7, GetOutputTypeCount, size_t, const OrtCustomOp *)                                          \
    X(8, KernelCompute, void, void *, OrtKernelContext *)                                          \
    X(9, KernelDestroy, void, void *)                                                              \
    X(10, GetInputCharacteristic, OrtCustomOpInputOutputCharacteristic, const OrtCustomOp *,       \
      size_t)                                                                                      \
    X(11, GetOutputCharacteristic, OrtCustomOpInputOutputCharacteristic, const OrtCustomOp *,      \
      size_t)
// clang-format on
