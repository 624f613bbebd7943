#pragma once

#include "base/shared_library.hpp"

namespace normrun::cuda {

/// Where to look for a library of the CUDA Toolkit: on the loader's path, then in the toolkits that are known.
inline std::vector<std::string> toolkit_files(std::initializer_list<const char*> names) {
  std::vector<std::string> files;
  for (const char* name : names) {
    for (const std::string folder : {"", NORMRUN_CUDA_LIBRARY_DIR "/", "/usr/local/cuda/lib64/"})
      files.push_back(folder + name);
  }
  return files;
}

}  // namespace normrun::cuda
