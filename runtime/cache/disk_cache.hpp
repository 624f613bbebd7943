#pragma once

#include <optional>
#include <vector>

#include "base/files.hpp"

namespace normrun {

enum class EntryKind { plan, kernel };

/// The cache on disk. An entry is one checksummed file, published by a rename, so that readers and writers need no
/// lock. Nothing here fails a run: a damaged entry is a miss, and a folder that cannot be written is a warning.
class DiskCache {
 public:
  struct Entry {
    Path path;
    std::int64_t bytes;
    std::filesystem::file_time_type last_used;
  };

  static constexpr std::int64_t default_limit = std::int64_t{1} << 30;

  /// One that holds nothing.
  DiskCache() = default;
  /// An empty `folder` means NORMRUN_CACHE_DIR, or else normrun under the XDG cache folder.
  explicit DiskCache(const Path& folder, std::int64_t limit = default_limit);

  const Path& folder() const { return folder_; }
  std::optional<std::string> get(EntryKind kind, const std::string& key) const;
  void put(EntryKind kind, const std::string& key, const std::string& label, const std::string& content) const;

  /// Waits until no other holder of this cache has it. Null if the folder cannot be opened.
  FileHandle lock() const;

  /// The least recently used first. Files that normrun did not write are not entries.
  std::vector<Entry> entries() const;
  static std::string label_of(const Entry& entry);
  /// Once the entries pass the limit, drops the least recently used until a tenth of it is free, and what killed
  /// writers left behind. The folder is listed only then, or if its tally of bytes is missing.
  void trim() const;
  void clear() const;

 private:
  Path path_of(EntryKind kind, const std::string& key) const;
  /// Gives the bytes of the entries that stay.
  std::int64_t trim_to(std::int64_t limit) const;

  Path folder_;
  std::int64_t limit_ = 0;
};

}  // namespace normrun
