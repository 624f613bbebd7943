#pragma once

#include <optional>

#include "base/files.hpp"

namespace normrun {

/// A file in the cache's folder that says how many bytes its entries have, which spares a listing of the folder.
/// The number is too high where entries were replaced or deleted, until the next listing corrects it.
/// An object locks the file for as long as it lives. Errors are ignored: an unknown number only costs a listing.
class ByteTally {
 public:
  explicit ByteTally(const Path& folder);
  ~ByteTally();

  bool is_open() const { return file_ != nullptr; }
  /// Unknown in a new or damaged file.
  std::optional<std::int64_t> bytes() const;
  void set(std::int64_t bytes) const;
  /// An unknown number stays unknown.
  void add(std::int64_t more) const;

  static void remove(const Path& folder);

 private:
  FileHandle file_;
};

}  // namespace normrun
