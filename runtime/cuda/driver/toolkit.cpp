#include "cuda/driver/toolkit.hpp"

#include <cstdlib>

#include "base/algorithms.hpp"
#include "base/error.hpp"
#include "base/python_packages.hpp"

namespace normrun::cuda {

std::vector<std::string> toolkit_files(const std::string& library, const std::string& package, int driver_major) {
  const char* const home = std::getenv("CUDA_HOME");  // NOLINT(concurrency-mt-unsafe)
  std::vector<std::string> files;
  // A driver runs code from any minor version of its own major version, and from all earlier ones.
  for (int major = driver_major == 12 ? 12 : 13; major >= 12; --major) {
    const std::string name = fmt::format("{}.so.{}", library, major);
    files.push_back(name);
    append_all(files, python_package_files(fmt::format("nvidia/{}/lib", major == 12 ? package : "cu13"), name));
    if (home != nullptr) files.push_back(fmt::format("{}/lib64/{}", home, name));
    for (const char* folder : {NORMRUN_CUDA_LIBRARY_DIR, "/usr/local/cuda/lib64"})
      append_once(files, fmt::format("{}/{}", folder, name));
    files.push_back(fmt::format("/usr/local/cuda-{}/lib64/{}", major, name));
  }
  return files;
}

std::string toolkit_advice(int driver_major) {
  return fmt::format("install the CUDA Toolkit {0}, or in Python: pip install 'normrun[cuda{0}]'{1}",
                     driver_major == 12 ? 12 : 13, driver_major == 12 ? " (this driver cannot run CUDA 13)" : "");
}

}  // namespace normrun::cuda
