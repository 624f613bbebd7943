#pragma once

#include <cuda.h>

#include "base/shared_library.hpp"

namespace normrun::cuda {

/// The functions of the NVIDIA driver that normrun calls.
struct Driver {
  SharedLibrary library{"the NVIDIA driver", {"libcuda.so.1"}, "a GPU needs it"};

  NORMRUN_IMPORT(cuInit);
  NORMRUN_IMPORT(cuGetErrorString);
  NORMRUN_IMPORT(cuDeviceGetCount);
  NORMRUN_IMPORT(cuDeviceGet);
  NORMRUN_IMPORT(cuDeviceGetName);
  NORMRUN_IMPORT(cuDeviceGetAttribute);
  NORMRUN_IMPORT(cuDevicePrimaryCtxRetain);
  NORMRUN_IMPORT(cuCtxGetCurrent);
  NORMRUN_IMPORT(cuCtxPushCurrent);
  NORMRUN_IMPORT(cuCtxPopCurrent);
  NORMRUN_IMPORT(cuCtxSynchronize);
  NORMRUN_IMPORT(cuMemGetInfo);
  NORMRUN_IMPORT(cuMemAlloc);
  NORMRUN_IMPORT(cuMemFree);
  NORMRUN_IMPORT(cuMemcpyHtoD);
  NORMRUN_IMPORT(cuMemcpyDtoH);
  NORMRUN_IMPORT(cuMemcpyDtoDAsync);
  NORMRUN_IMPORT(cuModuleLoadData);
  NORMRUN_IMPORT(cuModuleUnload);
  NORMRUN_IMPORT(cuModuleGetFunction);
  NORMRUN_IMPORT(cuFuncSetAttribute);
  NORMRUN_IMPORT(cuFuncGetAttribute);
  NORMRUN_IMPORT(cuOccupancyMaxActiveBlocksPerMultiprocessor);
  NORMRUN_IMPORT(cuOccupancyMaxActiveClusters);
  NORMRUN_IMPORT(cuLaunchKernelEx);
  NORMRUN_IMPORT(cuStreamCreate);
  NORMRUN_IMPORT(cuStreamDestroy);
  NORMRUN_IMPORT(cuStreamSynchronize);
  NORMRUN_IMPORT(cuStreamWaitEvent);
  NORMRUN_IMPORT(cuStreamBeginCapture);
  NORMRUN_IMPORT(cuStreamEndCapture);
  NORMRUN_IMPORT(cuEventCreate);
  NORMRUN_IMPORT(cuEventDestroy);
  NORMRUN_IMPORT(cuEventRecord);
  NORMRUN_IMPORT(cuEventSynchronize);
  NORMRUN_IMPORT(cuEventElapsedTime);
  NORMRUN_IMPORT(cuGraphInstantiateWithFlags);
  NORMRUN_IMPORT(cuGraphLaunch);
  NORMRUN_IMPORT(cuGraphDestroy);
  NORMRUN_IMPORT(cuGraphExecDestroy);
};

/// Loaded and initialized on the first call.
const Driver& driver();

/// Throws unless `result` is success. `action` completes "could not ...".
void check(CUresult result, const char* action);

}  // namespace normrun::cuda
