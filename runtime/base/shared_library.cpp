#include "base/shared_library.hpp"

#include <dlfcn.h>

#include "base/error.hpp"

namespace normrun {

SharedLibrary::SharedLibrary(const std::string& what, const std::vector<std::string>& files, const std::string& advice)
    : what_(what) {
  for (auto file = files.begin(); file != files.end() && handle_ == nullptr; ++file)
    handle_ = dlopen(file->c_str(), RTLD_LAZY | RTLD_LOCAL);
  if (handle_ == nullptr) fail("", "{} was not found ({}); {}", what, files.front(), advice);
}

void* SharedLibrary::address_of(const char* name) const {
  void* const address = dlsym(handle_, name);
  if (address == nullptr) fail("", "{} is too old: it lacks {}", what_, name);
  return address;
}

}  // namespace normrun
