#include "base/python_packages.hpp"

#include <filesystem>
#include <mutex>

namespace normrun {
namespace {

struct PythonPath {
  std::mutex mutex;
  std::vector<std::string> folders;
};

PythonPath& python_path() {
  static PythonPath path;
  return path;
}

}  // namespace

void set_python_path(const std::vector<std::string>& folders) {
  const std::lock_guard lock(python_path().mutex);
  python_path().folders = folders;
}

std::vector<std::string> python_package_files(const std::string& folder, const std::string& prefix) {
  const std::lock_guard lock(python_path().mutex);
  std::vector<std::string> files;
  for (const std::filesystem::path root : python_path().folders) {
    // No code is loaded from wherever the process happens to be.
    if (!root.is_absolute()) continue;
    std::error_code absent;
    for (const auto& entry : std::filesystem::directory_iterator(root / folder, absent)) {
      if (entry.path().filename().string().starts_with(prefix)) files.push_back(entry.path().string());
    }
  }
  return files;
}

}  // namespace normrun
