/* A pretend NVRTC of version MAJOR.MINOR, whose images only the pretend driver loads. */
#include <nvrtc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { image_bytes = 64 };

/* CUDA 13 renamed sm_101 to sm_110. */
static const int archs[] = {80, 90, MAJOR == 12 ? 101 : 110};

nvrtcResult nvrtcVersion(int* major, int* minor) {
  *major = MAJOR;
  *minor = MINOR;
  return NVRTC_SUCCESS;
}

const char* nvrtcGetErrorString(nvrtcResult result) { return "refused by the pretend NVRTC"; }
nvrtcResult nvrtcGetNumSupportedArchs(int* count) { return *count = sizeof archs / sizeof *archs, NVRTC_SUCCESS; }
nvrtcResult nvrtcGetSupportedArchs(int* list) { return memcpy(list, archs, sizeof archs), NVRTC_SUCCESS; }

/* The program is its image already. */
nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char* name, int count,
                               const char* const* headers, const char* const* names) {
  const char* bounds = strstr(source, "blocks_per_sm = ");
  int blocks = 0;
  if (bounds == NULL || sscanf(bounds, "%*[^=]= %d", &blocks) != 1) return NVRTC_ERROR_INVALID_INPUT;
  *program = calloc(image_bytes, 1);
  snprintf((char*)*program, image_bytes, "CUDA %d, %d blocks", MAJOR, blocks);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) { return free(*program), NVRTC_SUCCESS; }
nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char* const* flags) { return NVRTC_SUCCESS; }
nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t* bytes) { return *bytes = 0, NVRTC_SUCCESS; }
nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char* log) { return NVRTC_SUCCESS; }
nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* bytes) { return *bytes = image_bytes, NVRTC_SUCCESS; }
nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* image) {
  return memcpy(image, program, image_bytes), NVRTC_SUCCESS;
}
