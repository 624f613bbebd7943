/* A pretend libcuda.so.1 with one card. Its memory is the host's, and it runs no kernel: it refuses what a real driver
   would, and reports each launch on standard error. It has only the names that a driver for CUDA 12.4 has.

   PRETEND_DRIVER is its version, as in 12040. PRETEND_ARCH, PRETEND_SMS and PRETEND_CLUSTER describe the card, whose
   default is an H100's. PRETEND_GREEN_SMS is the size of the green context, whose handles are below.

   Use it with the pretend NVRTC: a real one may call functions of the driver that this one lacks. */
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#undef cuEventElapsedTime

#define PRIMARY ((CUcontext)0x100)
#define GREEN ((CUcontext)0x200)
#define GREEN_STREAM ((CUstream)0x300)
#define OTHER_HANDLE ((void*)0x400)
#define DOES_NOTHING(name, ...) \
  CUresult name(__VA_ARGS__) { return CUDA_SUCCESS; }
#define GIVES(value) (*out = (value), CUDA_SUCCESS)

static int setting(const char* name, int fallback) {
  const char* text = getenv(name);
  return text != NULL ? atoi(text) : fallback;
}

static _Thread_local CUcontext contexts[16];
static _Thread_local int depth;

static int is_green(CUstream stream) { return stream == GREEN_STREAM || (stream == NULL && contexts[depth] == GREEN); }
static int sms_of(int green) { return green ? setting("PRETEND_GREEN_SMS", 16) : setting("PRETEND_SMS", 132); }

DOES_NOTHING(cuInit, unsigned flags)
CUresult cuDriverGetVersion(int* out) { return GIVES(setting("PRETEND_DRIVER", 13000)); }
CUresult cuGetErrorString(CUresult error, const char** out) { return GIVES("refused by the pretend driver"); }
CUresult cuDeviceGetCount(int* out) { return GIVES(1); }
CUresult cuDeviceGet(CUdevice* out, int ordinal) { return GIVES(ordinal); }

CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
  snprintf(name, length, "Pretend GPU");
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* out, CUdevice_attribute which, CUdevice device) {
  switch (which) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return GIVES(setting("PRETEND_ARCH", 90) / 10);
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return GIVES(setting("PRETEND_ARCH", 90) % 10);
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return GIVES(sms_of(0));
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR: return GIVES(228 << 10);
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: return GIVES(2048);
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: return GIVES(50 << 20);
    case CU_DEVICE_ATTRIBUTE_CLOCK_RATE: return GIVES(1980000);
    case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE: return GIVES(2619000);
    case CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH: return GIVES(5120);
    default: return CUDA_ERROR_INVALID_VALUE;
  }
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* out, CUdevice device) { return GIVES(PRIMARY); }
CUresult cuCtxGetCurrent(CUcontext* out) { return GIVES(contexts[depth]); }
CUresult cuCtxGetDevice(CUdevice* out) { return GIVES(0); }
CUresult cuCtxPushCurrent_v2(CUcontext context) { return contexts[++depth] = context, CUDA_SUCCESS; }
CUresult cuCtxPopCurrent_v2(CUcontext* out) { return --depth, CUDA_SUCCESS; }
DOES_NOTHING(cuCtxSynchronize, void)

#ifndef BEFORE_GREEN_CONTEXTS
CUresult cuCtxGetDevResource(CUcontext context, CUdevResource* resource, CUdevResourceType type) {
  return resource->sm.smCount = sms_of(context == GREEN), CUDA_SUCCESS;
}
CUresult cuGreenCtxGetDevResource(CUgreenCtx context, CUdevResource* resource, CUdevResourceType type) {
  return cuCtxGetDevResource((CUcontext)context, resource, type);
}
CUresult cuStreamGetGreenCtx(CUstream stream, CUgreenCtx* out) {
  return GIVES(is_green(stream) ? (CUgreenCtx)GREEN : NULL);
}
#endif

CUresult cuMemGetInfo_v2(size_t* out, size_t* total) { return GIVES(*total = (size_t)8 << 30); }
CUresult cuMemAlloc_v2(CUdeviceptr* out, size_t bytes) { return GIVES((CUdeviceptr)calloc(bytes, 1)); }
CUresult cuMemFree_v2(CUdeviceptr memory) { return free((void*)memory), CUDA_SUCCESS; }
DOES_NOTHING(cuMemcpyHtoD_v2, CUdeviceptr to, const void* from, size_t bytes)
CUresult cuMemcpyDtoH_v2(void* to, CUdeviceptr from, size_t bytes) { return memset(to, 0, bytes), CUDA_SUCCESS; }
DOES_NOTHING(cuMemcpyDtoDAsync_v2, CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream)

/* An image is what the pretend NVRTC writes. A function's handle is its number of blocks on one SM. */
CUresult cuModuleLoadData(CUmodule* out, const void* image) {
  int major = 0;
  long blocks = 0;
  if (contexts[depth] != PRIMARY) return CUDA_ERROR_INVALID_CONTEXT;
  if (sscanf(image, "CUDA %d, %ld blocks", &major, &blocks) != 2 || major > setting("PRETEND_DRIVER", 13000) / 1000)
    return CUDA_ERROR_INVALID_IMAGE;
  return GIVES((CUmodule)blocks);
}
DOES_NOTHING(cuModuleUnload, CUmodule module)
CUresult cuModuleGetFunction(CUfunction* out, CUmodule module, const char* name) { return GIVES((CUfunction)module); }
DOES_NOTHING(cuFuncSetAttribute, CUfunction function, CUfunction_attribute which, int value)
CUresult cuFuncGetAttribute(int* out, CUfunction_attribute which, CUfunction function) { return GIVES(0); }

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* out, CUfunction function, int threads, size_t bytes) {
  return GIVES((int)(long)function);
}

static const CUlaunchAttributeValue* attribute(const CUlaunchConfig* config, CUlaunchAttributeID id) {
  for (unsigned index = 0; index < config->numAttrs; ++index) {
    if (config->attrs[index].id == id) return &config->attrs[index].value;
  }
  return NULL;
}

static int cluster_of(const CUlaunchConfig* config) {
  const CUlaunchAttributeValue* value = attribute(config, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION);
  return value != NULL ? (int)value->clusterDim.x : 1;
}

/* The header allows both ways of saying that none fits. */
CUresult cuOccupancyMaxActiveClusters(int* out, CUfunction function, const CUlaunchConfig* config) {
  const int size = cluster_of(config);
  if (size <= setting("PRETEND_CLUSTER", 16)) return GIVES(sms_of(0) * (int)(long)function / size);
  return size > 8 ? CUDA_ERROR_INVALID_CLUSTER_SIZE : GIVES(0);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** parameters, void** extra) {
  const int green = is_green(config->hStream);
  const int cooperative = attribute(config, CU_LAUNCH_ATTRIBUTE_COOPERATIVE) != NULL;
  if (cluster_of(config) > setting("PRETEND_CLUSTER", 16)) return CUDA_ERROR_INVALID_CLUSTER_SIZE;
  if (cooperative && config->gridDimX > sms_of(green) * (long)function) return CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE;
  fprintf(stderr, "launch {\"sms\": %g, \"cluster\": %d, \"cooperative\": %d, \"green\": %d}\n",
          (double)config->gridDimX / (double)(long)function, cluster_of(config), cooperative, green);
  return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream* out, unsigned flags) { return GIVES(OTHER_HANDLE); }
DOES_NOTHING(cuStreamDestroy_v2, CUstream stream)
DOES_NOTHING(cuStreamSynchronize, CUstream stream)
DOES_NOTHING(cuStreamWaitEvent, CUstream stream, CUevent event, unsigned flags)
DOES_NOTHING(cuStreamBeginCapture_v2, CUstream stream, CUstreamCaptureMode mode)
CUresult cuStreamEndCapture(CUstream stream, CUgraph* out) { return GIVES(OTHER_HANDLE); }
CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* out) {
  return GIVES(CU_STREAM_CAPTURE_STATUS_NONE);
}

CUresult cuEventCreate(CUevent* out, unsigned flags) { return GIVES(OTHER_HANDLE); }
DOES_NOTHING(cuEventDestroy_v2, CUevent event)
DOES_NOTHING(cuEventRecord, CUevent event, CUstream stream)
DOES_NOTHING(cuEventSynchronize, CUevent event)
CUresult cuEventElapsedTime(float* out, CUevent start, CUevent end) { return GIVES(1); }

CUresult cuGraphInstantiateWithFlags(CUgraphExec* out, CUgraph graph, unsigned long long flags) {
  return GIVES(OTHER_HANDLE);
}
DOES_NOTHING(cuTensorMapEncodeTiled, CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank, void* address,
             const cuuint64_t* extents, const cuuint64_t* strides, const cuuint32_t* box, const cuuint32_t* steps,
             CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle, CUtensorMapL2promotion promotion,
             CUtensorMapFloatOOBfill fill)
DOES_NOTHING(cuGraphLaunch, CUgraphExec graph, CUstream stream)
DOES_NOTHING(cuGraphDestroy, CUgraph graph)
DOES_NOTHING(cuGraphExecDestroy, CUgraphExec graph)
