#pragma once

#include <optional>
#include <string>
#include <vector>

namespace normrun {

/// Which library is in use, for reports.
struct LibraryInfo {
  std::string version;
  std::string file;
};

/// A library that is loaded on first need and stays for the life of the process.
class SharedLibrary {
 public:
  /// Global symbols are for a library whose plug-ins expect them.
  enum class Symbols { local, global };

  /// Tries each file in turn. If none loads, the error says that `what` is missing and gives `advice`.
  SharedLibrary(const std::string& what, const std::vector<std::string>& files, const std::string& advice,
                Symbols symbols = Symbols::local);

  /// Nothing if the file does not load.
  static std::optional<SharedLibrary> open(const std::string& what, const std::string& file);
  /// The loaded library that this address lies in.
  static std::optional<SharedLibrary> containing(const std::string& what, const void* address);
  static bool is_loaded(const std::string& file);
  /// The path that the loader found.
  std::string file() const;
  bool has(const char* name) const;

  template <class Function>
  Function* get(const char* name) const {
    return reinterpret_cast<Function*>(address_of(name));
  }
  /// Null if the library lacks it.
  template <class Function>
  Function* find(const char* name) const {
    return has(name) ? get<Function>(name) : nullptr;
  }

 private:
  SharedLibrary(std::string what, void* handle) : what_(std::move(what)), handle_(handle) {}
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
#define NORMRUN_IMPORT_IF_PRESENT(name) \
  decltype(&::name) name = library.find<decltype(::name)>(NORMRUN_QUOTE(name))  // NOLINT
