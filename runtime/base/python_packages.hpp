#pragma once

#include <string>
#include <vector>

/// Libraries that pip has installed, which are on no loader's path.
namespace normrun {

/// Takes Python's `sys.path`. Until then no package is found.
void set_python_path(const std::vector<std::string>& folders);

/// The files whose names begin with `prefix` in `folder`, such as "nvidia/nccl/lib", of each entry of that path.
std::vector<std::string> python_package_files(const std::string& folder, const std::string& prefix);

}  // namespace normrun
