#include <nvrtc.h>

#include <cstdlib>
#include <filesystem>
#include <map>
#include <memory>
#include <mutex>

#include "base/algorithms.hpp"
#include "base/error.hpp"
#include "base/log.hpp"
#include "base/shared_library.hpp"
#include "base/text.hpp"
#include "cuda/driver/toolchain.hpp"
#include "cuda/driver/toolkit.hpp"

namespace normrun::cuda {
namespace {

struct Compiler {
  SharedLibrary library;

  NORMRUN_IMPORT(nvrtcVersion);
  NORMRUN_IMPORT(nvrtcGetErrorString);
  NORMRUN_IMPORT(nvrtcGetNumSupportedArchs);
  NORMRUN_IMPORT(nvrtcGetSupportedArchs);
  NORMRUN_IMPORT(nvrtcCreateProgram);
  NORMRUN_IMPORT(nvrtcDestroyProgram);
  NORMRUN_IMPORT(nvrtcCompileProgram);
  NORMRUN_IMPORT(nvrtcGetProgramLogSize);
  NORMRUN_IMPORT(nvrtcGetProgramLog);
  NORMRUN_IMPORT(nvrtcGetCUBINSize);
  NORMRUN_IMPORT(nvrtcGetCUBIN);

  void check(nvrtcResult result) const {
    if (result != NVRTC_SUCCESS) fail("NVRTC", "{}", nvrtcGetErrorString(result));
  }

  std::pair<int, int> version() const {
    std::pair<int, int> numbers;
    check(nvrtcVersion(&numbers.first, &numbers.second));
    return numbers;
  }
  std::string version_text() const { return fmt::format("{}.{}", version().first, version().second); }

  /// Why it cannot serve that GPU; empty if it can.
  std::string objection(const Target& target) const {
    if (version() < std::pair(12, 4)) return "is older than 12.4";
    if (target.driver_major != 0 && version().first > target.driver_major) return "is too new for the driver";
    int count = 0;
    check(nvrtcGetNumSupportedArchs(&count));
    std::vector<int> archs(count);
    check(nvrtcGetSupportedArchs(archs.data()));
    return contains(archs, target.arch) ? "" : "does not know " + target.name();
  }

  template <class GetSize, class Get>
  std::string fetch(nvrtcProgram program, GetSize get_size, Get get) const {
    std::size_t size = 0;
    check(get_size(program, &size));
    std::string bytes(size, '\0');
    check(get(program, bytes.data()));
    return bytes;
  }
};

Compiler find_compiler(const Target& target) {
  const char* const chosen = std::getenv("NORMRUN_NVRTC");  // NOLINT(concurrency-mt-unsafe)
  const std::vector<std::string> files = chosen != nullptr
                                             ? std::vector<std::string>{chosen}
                                             : toolkit_files("libnvrtc", "cuda_nvrtc", target.driver_major);
  std::vector<std::string> objections;
  for (const std::string& file : files) {
    const std::optional<SharedLibrary> library = SharedLibrary::open("NVRTC", file);
    if (!library) continue;
    Compiler compiler{*library};
    if (const std::string objection = compiler.objection(target); !objection.empty()) {
      append_once(objections, fmt::format("{} at {} {}", compiler.version_text(), library->file(), objection));
      continue;
    }
    // NVRTC looks for this file on the loader's path only, which a Python package is not on.
    const auto folder = std::filesystem::path(library->file()).parent_path();
    SharedLibrary::open("NVRTC", (folder / ("libnvrtc-builtins.so." + compiler.version_text())).string());
    return compiler;
  }
  fail("", "{}; kernels must be compiled here, so point NORMRUN_NVRTC at the library, or {}",
       objections.empty() ? fmt::format("NVRTC was not found ({})", files.front())
                          : fmt::format("no NVRTC here suits {} ({})", target.name(), join(objections)),
       toolkit_advice(target.driver_major));
}

const Compiler& compiler_for(const Target& target) {
  static std::mutex mutex;
  static std::map<std::pair<int, int>, Compiler> compilers;
  const std::lock_guard lock(mutex);
  const std::pair key(target.arch, target.driver_major);
  if (!compilers.contains(key)) compilers.emplace(key, find_compiler(target));
  return compilers.at(key);
}

std::vector<std::string> common_flags() {
  return {"--std=c++20",  "--minimal",          "--device-as-default-execution-space",
          "--fmad=false", "--disable-warnings", "--ptxas-options=-v"};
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
  std::string identity(const Target& target) const override {
    return fmt::format("NVRTC {} {}", compiler_for(target).version_text(), join(common_flags(), " "));
  }

  int cuda_major(const Target& target) const override { return compiler_for(target).version().first; }

  std::string compile(const std::string& source, const Target& target, Alignment alignment) const override {
    const Compiler& compiler = compiler_for(target);
    const auto names = map_to_vector(kernel_headers(), [](const Header& header) { return header.name; });
    const auto texts = map_to_vector(kernel_headers(), [](const Header& header) { return header.text; });
    nvrtcProgram program = nullptr;
    compiler.check(compiler.nvrtcCreateProgram(&program, source.c_str(), "kernel.cu", count_of(names), texts.data(),
                                               names.data()));
    const std::unique_ptr<nvrtcProgram, decltype(compiler.nvrtcDestroyProgram)> owner(&program,
                                                                                      compiler.nvrtcDestroyProgram);

    const bool is_aligned = alignment == Alignment::vector;
    std::vector<std::string> flags = common_flags();
    // Hopper has wgmma, and Blackwell converts to float4, only in code that is made for one architecture alone.
    const bool is_specific = source.find(target.arch >= 100 ? "float4_e2m1fn" : "many_rows.cuh") != std::string::npos;
    flags.insert(flags.end(), {"--gpu-architecture=" + target.name() + (is_specific ? "a" : ""),
                               fmt::format("-DNORMRUN_ALIGNED={}", is_aligned)});
    const auto options = map_to_vector(flags, [](const std::string& flag) { return flag.c_str(); });
    const nvrtcResult result = compiler.nvrtcCompileProgram(program, count_of(options), options.data());
    std::string report = compiler.fetch(program, compiler.nvrtcGetProgramLogSize, compiler.nvrtcGetProgramLog);
    std::erase(report, '\0');
    if (result != NVRTC_SUCCESS) fail("NVRTC", "could not compile a kernel for {}:\n{}", target.name(), report);
    log(LogLevel::debug,
        fmt::format("compiled an {} build: {}", is_aligned ? "aligned" : "unaligned", resource_report(report)));
    return compiler.fetch(program, compiler.nvrtcGetCUBINSize, compiler.nvrtcGetCUBIN);
  }
};

}  // namespace

LibraryInfo nvrtc_library(const Target& target) {
  return {compiler_for(target).version_text(), compiler_for(target).library.file()};
}

const Toolchain& nvrtc() {
  static const Nvrtc instance;
  return instance;
}

}  // namespace normrun::cuda
