#pragma once

#include "base/shared_library.hpp"
#include "cuda/schedule/target.hpp"

/// Where the libraries of the CUDA Toolkit are. `driver_major` is as in `Target`.
namespace normrun::cuda {

/// The files to try for a library such as "libnvrtc", newest first, and none that the driver cannot run. `package` is
/// the folder of its Python package for CUDA 12.
std::vector<std::string> toolkit_files(const std::string& library, const std::string& package, int driver_major);
/// How to get the toolkit's libraries for that driver.
std::string toolkit_advice(int driver_major);

/// Each loads the library that a plan would use. If there is none, the error says how to get it.
LibraryInfo driver_library();
LibraryInfo nvrtc_library(const Target& target);
LibraryInfo cublaslt_library();

}  // namespace normrun::cuda
