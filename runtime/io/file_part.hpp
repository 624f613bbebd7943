#pragma once

#include "base/files.hpp"

namespace normrun {

class ZipReader;

/// A stretch of a file, or a member of a zip archive.
struct FilePart {
  std::shared_ptr<const InputFile> file;
  /// For a member, that of its entry in the archive's directory.
  std::int64_t offset = 0;
  std::int64_t bytes = 0;
  bool is_zip_member = false;
};

/// Reads a part from its start on.
class PartReader {
 public:
  explicit PartReader(FilePart part);

  std::int64_t position() const { return position_; }
  /// Refuses a length that goes past the end.
  void require(std::int64_t length) const;
  void read(std::int64_t length, void* destination);
  std::string read(std::int64_t length);

 private:
  FilePart part_;
  std::int64_t position_ = 0;
  std::shared_ptr<ZipReader> member_;
};

}  // namespace normrun
