#include "cuda/driver/driver.hpp"

#include <filesystem>

#include "base/error.hpp"
#include "cuda/driver/toolkit.hpp"

namespace normrun::cuda {
namespace {

[[noreturn]] void fail_with(const Driver& functions, CUresult result, const char* action) {
  const char* text = nullptr;
  functions.cuGetErrorString(result, &text);
  fail("", "CUDA could not {}: {} (error {})", action, text != nullptr ? text : "unknown error",
       static_cast<int>(result));
}

/// 12040 for CUDA 12.4. The driver need not be initialized.
int version_of(const Driver& functions) {
  int version = 0;
  if (const CUresult result = functions.cuDriverGetVersion(&version); result != CUDA_SUCCESS)
    fail_with(functions, result, "tell its version");
  return version;
}

}  // namespace

const Driver& driver() {
  // Never destroyed: a plan in an application's static variable may outlive ours.
  static const Driver* const instance = [] {
    const Driver functions;
    if (const CUresult result = functions.cuInit(0); result != CUDA_SUCCESS) fail_with(functions, result, "start");
    return new Driver(functions);
  }();
  return *instance;
}

int driver_major() {
  try {
    return version_of(Driver()) / 1000;
  } catch (const Error&) {
    return 0;
  }
}

LibraryInfo driver_library() {
  const Driver functions;
  const int version = version_of(functions);
  // The link's target is named after the driver's release.
  return {fmt::format("CUDA {}.{}", version / 1000, version % 1000 / 10),
          std::filesystem::weakly_canonical(functions.library.file()).string()};
}

void check(CUresult result, const char* action) {
  if (result != CUDA_SUCCESS) fail_with(driver(), result, action);
}

}  // namespace normrun::cuda
