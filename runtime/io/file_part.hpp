#pragma once

#include <optional>

#include "base/files.hpp"

struct z_stream_s;

namespace normrun {

/// A stretch of a file, which in a zip archive may be deflated and has a checksum.
struct FilePart {
  std::shared_ptr<const InputFile> file;
  std::int64_t offset = 0;
  std::int64_t bytes = 0;
  /// Its length in the file, if it is deflated.
  std::optional<std::int64_t> deflated_bytes{};
  std::optional<std::uint32_t> checksum{};
};

std::uint32_t extend_checksum(std::uint32_t checksum, std::string_view bytes);

/// Reads a part from its start on. Reading its last byte tests the checksum.
class PartReader {
 public:
  explicit PartReader(FilePart part);

  std::int64_t position() const { return position_; }
  /// Refuses a length that goes past the end.
  void require(std::int64_t length) const;
  void read(std::int64_t length, void* destination);
  std::string read(std::int64_t length);

 private:
  void inflate_into(std::int64_t length, void* destination);

  FilePart part_;
  std::int64_t position_ = 0;
  std::uint32_t checksum_ = 0;
  std::shared_ptr<z_stream_s> inflater_;
  std::string deflated_;
  std::int64_t deflated_position_ = 0;
};

}  // namespace normrun
