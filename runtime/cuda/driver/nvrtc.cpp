#include <nvrtc.h>

#include <cstdlib>
#include <memory>

#include "base/algorithms.hpp"
#include "base/error.hpp"
#include "base/log.hpp"
#include "base/shared_library.hpp"
#include "base/text.hpp"
#include "cuda/driver/toolchain.hpp"
#include "cuda/driver/toolkit.hpp"

namespace normrun::cuda {
namespace {

std::vector<std::string> library_files() {
  if (const char* chosen = std::getenv("NORMRUN_NVRTC")) return {chosen};  // NOLINT(concurrency-mt-unsafe)
  return toolkit_files({"libnvrtc.so.13", "libnvrtc.so.12"});
}

struct Functions {
  SharedLibrary library{
      "NVRTC", library_files(),
      "kernels must be compiled here, so install the CUDA Toolkit or point NORMRUN_NVRTC at the library"};

  NORMRUN_IMPORT(nvrtcVersion);
  NORMRUN_IMPORT(nvrtcGetErrorString);
  NORMRUN_IMPORT(nvrtcCreateProgram);
  NORMRUN_IMPORT(nvrtcDestroyProgram);
  NORMRUN_IMPORT(nvrtcCompileProgram);
  NORMRUN_IMPORT(nvrtcGetProgramLogSize);
  NORMRUN_IMPORT(nvrtcGetProgramLog);
  NORMRUN_IMPORT(nvrtcGetCUBINSize);
  NORMRUN_IMPORT(nvrtcGetCUBIN);
};

const Functions& functions() {
  static const Functions instance;
  return instance;
}

void check(nvrtcResult result) {
  if (result != NVRTC_SUCCESS) fail("NVRTC", "{}", functions().nvrtcGetErrorString(result));
}

std::vector<std::string> common_flags() {
  return {"--std=c++20",  "--minimal",          "--device-as-default-execution-space",
          "--fmad=false", "--disable-warnings", "--ptxas-options=-v"};
}

template <class GetSize, class Get>
std::string fetch(nvrtcProgram program, GetSize get_size, Get get) {
  std::size_t size = 0;
  check(get_size(program, &size));
  std::string bytes(size, '\0');
  check(get(program, bytes.data()));
  return bytes;
}

/// The lines of ptxas's report that count registers and spills.
std::string resource_report(const std::string& report) {
  const auto line_from = [&](std::size_t start) {
    return start < report.size() ? report.substr(start, report.find('\n', start) - start) : "";
  };
  const std::size_t nest = report.find(" bytes stack frame");
  return line_from(report.find("Used ")) + ", " +
         line_from(nest == std::string::npos ? nest : report.rfind(' ', nest - 1) + 1);
}

class Nvrtc final : public Toolchain {
 public:
  std::string identity() const override {
    int major = 0;
    int minor = 0;
    check(functions().nvrtcVersion(&major, &minor));
    return fmt::format("NVRTC {}.{} {}", major, minor, join(common_flags(), " "));
  }

  std::string compile(const std::string& source, const Target& target, Alignment alignment) const override {
    const auto names = map_to_vector(kernel_headers(), [](const Header& header) { return header.name; });
    const auto texts = map_to_vector(kernel_headers(), [](const Header& header) { return header.text; });
    nvrtcProgram program = nullptr;
    check(functions().nvrtcCreateProgram(&program, source.c_str(), "kernel.cu", count_of(names), texts.data(),
                                         names.data()));
    const std::unique_ptr<nvrtcProgram, decltype(functions().nvrtcDestroyProgram)> owner(
        &program, functions().nvrtcDestroyProgram);

    const bool is_aligned = alignment == Alignment::vector;
    std::vector<std::string> flags = common_flags();
    flags.insert(flags.end(), {"--gpu-architecture=" + target.name(), fmt::format("-DNORMRUN_ALIGNED={}", is_aligned)});
    const auto options = map_to_vector(flags, [](const std::string& flag) { return flag.c_str(); });
    const nvrtcResult result = functions().nvrtcCompileProgram(program, count_of(options), options.data());
    std::string report = fetch(program, functions().nvrtcGetProgramLogSize, functions().nvrtcGetProgramLog);
    std::erase(report, '\0');
    if (result != NVRTC_SUCCESS) fail("NVRTC", "could not compile a kernel for {}:\n{}", target.name(), report);
    log(LogLevel::debug,
        fmt::format("compiled an {} build: {}", is_aligned ? "aligned" : "unaligned", resource_report(report)));
    return fetch(program, functions().nvrtcGetCUBINSize, functions().nvrtcGetCUBIN);
  }
};

}  // namespace

const Toolchain& nvrtc() {
  static const Nvrtc instance;
  return instance;
}

}  // namespace normrun::cuda
