#include "base/shared_library.hpp"

#include <dlfcn.h>
#include <link.h>

#include "base/error.hpp"

namespace normrun {

SharedLibrary::SharedLibrary(const std::string& what, const std::vector<std::string>& files, const std::string& advice,
                             Symbols symbols)
    : what_(what) {
  for (auto file = files.begin(); file != files.end() && handle_ == nullptr; ++file)
    handle_ = dlopen(file->c_str(), RTLD_LAZY | (symbols == Symbols::global ? RTLD_GLOBAL : RTLD_LOCAL));
  if (handle_ == nullptr) fail("", "{} was not found ({}); {}", what, files.front(), advice);
}

std::optional<SharedLibrary> SharedLibrary::open(const std::string& what, const std::string& file) {
  void* const handle = dlopen(file.c_str(), RTLD_LAZY | RTLD_LOCAL);
  return handle != nullptr ? std::optional(SharedLibrary(what, handle)) : std::nullopt;
}

std::optional<SharedLibrary> SharedLibrary::containing(const std::string& what, const void* address) {
  Dl_info info;
  return dladdr(address, &info) != 0 ? open(what, info.dli_fname) : std::nullopt;
}

std::string SharedLibrary::file() const {
  link_map* entry = nullptr;
  return dlinfo(handle_, RTLD_DI_LINKMAP, &entry) == 0 ? entry->l_name : "";
}

bool SharedLibrary::is_loaded(const std::string& file) {
  return dlopen(file.c_str(), RTLD_LAZY | RTLD_NOLOAD) != nullptr;
}
bool SharedLibrary::has(const char* name) const { return dlsym(handle_, name) != nullptr; }

void* SharedLibrary::address_of(const char* name) const {
  void* const address = dlsym(handle_, name);
  if (address == nullptr) fail("", "{} is too old: it lacks {}", what_, name);
  return address;
}

}  // namespace normrun
