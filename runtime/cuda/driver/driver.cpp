#include "cuda/driver/driver.hpp"

#include "base/error.hpp"

namespace normrun::cuda {
namespace {

[[noreturn]] void fail_with(const Driver& functions, CUresult result, const char* action) {
  const char* text = nullptr;
  functions.cuGetErrorString(result, &text);
  fail("", "CUDA could not {}: {} (error {})", action, text != nullptr ? text : "unknown error",
       static_cast<int>(result));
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

void check(CUresult result, const char* action) {
  if (result != CUDA_SUCCESS) fail_with(driver(), result, action);
}

}  // namespace normrun::cuda
