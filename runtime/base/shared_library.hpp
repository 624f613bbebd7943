#pragma once

#include <string>
#include <vector>

namespace normrun {

/// A library that is loaded on first need and stays for the life of the process.
class SharedLibrary {
 public:
  /// Global symbols are for a library whose plug-ins expect them.
  enum class Symbols { local, global };

  /// Tries each file in turn. If none loads, the error says that `what` is missing and gives `advice`.
  SharedLibrary(const std::string& what, const std::vector<std::string>& files, const std::string& advice,
                Symbols symbols = Symbols::local);

  static bool is_loaded(const std::string& file);
  bool has(const char* name) const;

  template <class Function>
  Function* get(const char* name) const {
    return reinterpret_cast<Function*>(address_of(name));
  }

 private:
  void* address_of(const char* name) const;

  std::string what_;
  void* handle_ = nullptr;
};

/// A function of a library whose header is not at hand.
template <class Function>
class SharedFunction {
 public:
  SharedFunction(const SharedLibrary& library, const char* name) : function_(library.get<Function>(name)) {}

  template <class... Arguments>
  auto operator()(Arguments... arguments) const {
    return function_(arguments...);
  }

 private:
  Function* function_;
};

}  // namespace normrun

#define NORMRUN_QUOTE(name) #name
/// Declares a member that points to a function of `library`. CUDA's headers rename functions to their current
/// versions by macros, and the detour through NORMRUN_QUOTE follows them.
#define NORMRUN_IMPORT(name) decltype(&::name) name = library.get<decltype(::name)>(NORMRUN_QUOTE(name))  // NOLINT
