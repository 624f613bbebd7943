#pragma once

#include <string>
#include <vector>

namespace normrun {

/// A library that is loaded on first need and stays for the life of the process.
class SharedLibrary {
 public:
  /// Tries each file in turn. If none loads, the error says that `what` is missing and gives `advice`.
  SharedLibrary(const std::string& what, const std::vector<std::string>& files, const std::string& advice);

  template <class Function>
  Function* get(const char* name) const {
    return reinterpret_cast<Function*>(address_of(name));
  }

 private:
  void* address_of(const char* name) const;

  std::string what_;
  void* handle_ = nullptr;
};

}  // namespace normrun

#define NORMRUN_QUOTE(name) #name
/// Declares a member that points to a function of `library`. CUDA's headers rename functions to their current
/// versions by macros, and the detour through NORMRUN_QUOTE follows them.
#define NORMRUN_IMPORT(name) decltype(&::name) name = library.get<decltype(::name)>(NORMRUN_QUOTE(name))  // NOLINT
