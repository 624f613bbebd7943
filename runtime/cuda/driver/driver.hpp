#pragma once

#include <cuda.h>

#include "base/shared_library.hpp"

namespace normrun::cuda {

/// The functions of the NVIDIA driver that normrun calls.
struct Driver {
  SharedLibrary library{"the NVIDIA driver", {"libcuda.so.1"}, "a GPU needs it, in release 525 or later"};

  NORMRUN_IMPORT(cuInit);
  NORMRUN_IMPORT(cuDriverGetVersion);
  NORMRUN_IMPORT(cuGetErrorString);
  NORMRUN_IMPORT(cuDeviceGetCount);
  NORMRUN_IMPORT(cuDeviceGet);
  NORMRUN_IMPORT(cuDeviceGetName);
  NORMRUN_IMPORT(cuDeviceGetAttribute);
  NORMRUN_IMPORT(cuDevicePrimaryCtxRetain);
  NORMRUN_IMPORT(cuCtxGetCurrent);
  NORMRUN_IMPORT(cuCtxGetDevice);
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
  NORMRUN_IMPORT(cuTensorMapEncodeTiled);
  NORMRUN_IMPORT(cuStreamCreate);
  NORMRUN_IMPORT(cuStreamDestroy);
  NORMRUN_IMPORT(cuStreamSynchronize);
  NORMRUN_IMPORT(cuStreamWaitEvent);
  NORMRUN_IMPORT(cuStreamBeginCapture);
  NORMRUN_IMPORT(cuStreamEndCapture);
  NORMRUN_IMPORT(cuStreamIsCapturing);
  NORMRUN_IMPORT(cuEventCreate);
  NORMRUN_IMPORT(cuEventDestroy);
  NORMRUN_IMPORT(cuEventRecord);
  NORMRUN_IMPORT(cuEventSynchronize);
  NORMRUN_IMPORT(cuGraphInstantiateWithFlags);
  NORMRUN_IMPORT(cuGraphLaunch);
  NORMRUN_IMPORT(cuGraphDestroy);
  NORMRUN_IMPORT(cuGraphExecDestroy);

  /// By its first name: CUDA 13's header means a second version, which drivers before CUDA 12.8 lack.
  SharedFunction<CUresult(float*, CUevent, CUevent)> elapsed_time{library, "cuEventElapsedTime"};

  /// Green contexts came with CUDA 12.4. Before that, these are null.
  NORMRUN_IMPORT_IF_PRESENT(cuCtxGetDevResource);
  NORMRUN_IMPORT_IF_PRESENT(cuGreenCtxGetDevResource);
  NORMRUN_IMPORT_IF_PRESENT(cuStreamGetGreenCtx);
};

/// Loaded and initialized on the first call.
const Driver& driver();

/// The newest major version of CUDA that the driver runs; 0 without a driver.
int driver_major();

/// Throws unless `result` is success. `action` completes "could not ...".
void check(CUresult result, const char* action);

}  // namespace normrun::cuda
