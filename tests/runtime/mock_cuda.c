// A stand-in for NVIDIA's driver, compiled against the real header so that its signatures are the real ones.
// Memory is the host's, nothing is executed, and calls are written to a log that the tests read.
#define __CUDA_API_VERSION_INTERNAL
#include <cuda.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int device_count = 1, major = 9, minor = 0, capturing_stream = 0, status_of_work = 0, version = 13000;
int float64_ratio = 2;
size_t free_bytes = 1 << 24, parameter_sizes[16];
char log_text[1 << 20];
static size_t next_handle = 0x7f0000001000;
static __thread CUcontext current;
static __thread CUstreamCaptureMode capture_mode;

static CUresult note(const char *format, ...) {
    if (!current) return CUDA_ERROR_INVALID_CONTEXT;
    size_t used = strlen(log_text);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(log_text + used, sizeof log_text - used, format, arguments);
    va_end(arguments);
    return CUDA_SUCCESS;
}

static void *new_handle(void) { return (void *)__sync_add_and_fetch(&next_handle, 16); }
static int spoils_capture(void) { return capturing_stream && capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED; }

CUresult cuInit(unsigned flags) { return device_count ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE; }
CUresult cuDriverGetVersion(int *number) { *number = version; return 0; }
CUresult cuDeviceGetCount(int *count) { *count = device_count; return 0; }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { *device = ordinal; return 0; }
CUresult cuDeviceGetName(char *name, int size, CUdevice device) { snprintf(name, size, "Mock %d", device); return 0; }
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    *context = (CUcontext)(0x7e0000000000 + device);
    return 0;
}
CUresult cuCtxGetCurrent(CUcontext *context) { *context = current; return 0; }
CUresult cuCtxSetCurrent(CUcontext context) { current = context; return 0; }
CUresult cuCtxSynchronize(void) { return note("synchronize %p\n", current); }

CUresult cuGetErrorName(CUresult error, const char **name) {
    *name = error == CUDA_ERROR_INVALID_PTX ? "CUDA_ERROR_INVALID_PTX" : NULL;
    return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    if (attribute == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) *value = 114;
    else if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) *value = major;
    else if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR) *value = minor;
    else if (attribute == CU_DEVICE_ATTRIBUTE_SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO) *value = float64_ratio;
    else return CUDA_ERROR_INVALID_VALUE;
    return 0;
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t size) {
    if (spoils_capture()) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (size > free_bytes) return CUDA_ERROR_OUT_OF_MEMORY;
    size_t *block = aligned_alloc(256, size + 256);
    *block = size;
    free_bytes -= size;
    *address = (CUdeviceptr)block + 256;
    return note("allocate %zu\n", size);
}
CUresult cuMemFree_v2(CUdeviceptr address) {
    size_t *block = (size_t *)(address - 256);
    free_bytes += *block;
    free(block);
    return note("free\n");
}
CUresult cuMemGetInfo_v2(size_t *free, size_t *total) { *free = free_bytes; *total = 1 << 24; return 0; }
CUresult cuDeviceTotalMem_v2(size_t *total, CUdevice device) { *total = 1 << 24; return 0; }
CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
    memcpy((void *)to, (void *)from, size);
    return note("copy %zu\n", size);
}
CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer) { *can = 1; return 0; }
CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) { return note("peer %p %p\n", current, peer); }

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned count, CUjit_option *options, void **values) {
    char *log = NULL;
    size_t size = 0;
    for (unsigned i = 0; i < count; i++) {
        if (options[i] == CU_JIT_ERROR_LOG_BUFFER) log = values[i];
        if (options[i] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES) size = (size_t)values[i];
    }
    if (spoils_capture()) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (!strstr(image, ".version")) {
        snprintf(log, size, "line 1; fatal: cannot parse %s", (const char *)image);
        return CUDA_ERROR_INVALID_PTX;
    }
    *module = new_handle();
    return note("load\n");
}
CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    *function = new_handle();
    return note("function %s\n", name);
}
CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
    if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) return CUDA_ERROR_INVALID_VALUE;
    return note("shared %d\n", value);
}
CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function) {
    if (attribute == CU_FUNC_ATTRIBUTE_NUM_REGS) *value = 168;
    else if (attribute == CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES) *value = 24;
    else return CUDA_ERROR_INVALID_VALUE;
    return 0;
}

CUresult cuLaunchKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                        unsigned bz, unsigned shared, CUstream stream, void **parameters, void **extra) {
    static volatile int busy;
    if ((size_t)function >> 40 != 0x7f) return CUDA_ERROR_INVALID_HANDLE;
    if (extra) return CUDA_ERROR_INVALID_VALUE;
    while (__sync_lock_test_and_set(&busy, 1)) {}
    note("launch %u,%u,%u %u,%u,%u %u %zx", gx, gy, gz, bx, by, bz, shared, (size_t)stream);
    for (int i = 0; parameter_sizes[i]; i++) {
        note(" ");
        for (size_t j = 0; j < parameter_sizes[i]; j++) note("%02x", ((unsigned char *)parameters[i])[j]);
    }
    CUresult status = note("\n");
    __sync_lock_release(&busy);
    return status;
}

CUresult cuCtxGetStreamPriorityRange(int *least, int *greatest) { *least = 0; *greatest = -5; return 0; }
CUresult cuLaunchKernelEx(const CUlaunchConfig *c, CUfunction function, void **parameters, void **extra) {
    for (unsigned i = 0; i < c->numAttrs; i++) {
        if (c->attrs[i].id != CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION) return CUDA_ERROR_INVALID_VALUE;
        note("early %d\n", c->attrs[i].value.programmaticStreamSerializationAllowed);
    }
    return cuLaunchKernel(function, c->gridDimX, c->gridDimY, c->gridDimZ, c->blockDimX, c->blockDimY, c->blockDimZ,
                          c->sharedMemBytes, c->hStream, parameters, extra);
}

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int priority) {
    *stream = new_handle();
    return note("stream %u %d\n", flags, priority);
}
CUresult cuStreamQuery(CUstream stream) { return status_of_work; }
CUresult cuEventQuery(CUevent event) { return status_of_work; }
CUresult cuStreamSynchronize(CUstream stream) { return note("finish %zx\n", (size_t)stream); }
CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) { return note("wait %zx\n", (size_t)stream); }
CUresult cuEventCreate(CUevent *event, unsigned flags) { *event = new_handle(); return 0; }
CUresult cuEventRecord(CUevent event, CUstream stream) { return note("record %zx\n", (size_t)stream); }
CUresult cuEventSynchronize(CUevent event) { return 0; }
CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) { *milliseconds = 250; return 0; }

CUresult cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id) {
    *status = (size_t)stream == (size_t)capturing_stream ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
    *id = 0;
    return 0;
}
CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    CUstreamCaptureMode previous = capture_mode;
    capture_mode = *mode;
    *mode = previous;
    return 0;
}

CUresult cuTensorMapEncodeIm2col(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank, void *address,
                                 const cuuint64_t *sizes, const cuuint64_t *strides, const int *lower, const int *upper,
                                 cuuint32_t channels, cuuint32_t pixels, const cuuint32_t *steps,
                                 CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                 CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
    memset(map, 0xee, sizeof *map);
    note("map channels=%u pixels=%u", channels, pixels);
    for (unsigned i = 0; i < rank - 2; i++)
        note(" %lu,%d,%d,%u", (long)sizes[i + 1], lower[i], upper[i], steps[i + 1]);
    return note("\n");
}

CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank, void *address,
                                const cuuint64_t *sizes, const cuuint64_t *strides, const cuuint32_t *box,
                                const cuuint32_t *steps, CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
    if ((size_t)map % 64 || interleave != CU_TENSOR_MAP_INTERLEAVE_NONE || fill != CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE)
        return CUDA_ERROR_INVALID_VALUE;
    memset(map, 0xee, sizeof *map);
    memcpy(map, &address, sizeof address);
    note("map bfloat16=%d swizzle128=%d", type == CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, swizzle == CU_TENSOR_MAP_SWIZZLE_128B);
    for (unsigned i = 0; i < rank; i++)
        note(" %lu,%lu,%u,%u", (long)sizes[i], i ? (long)strides[i - 1] : 0, box[i], steps[i]);
    return note("\n");
}
