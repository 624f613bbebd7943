#pragma once

#include <vector>

#include "io/file_part.hpp"

/// Zip archives, through minizip.
namespace normrun {

struct ZipMember {
  std::string name;
  FilePart part;
};

std::vector<ZipMember> list_zip(const std::shared_ptr<const InputFile>& file);

/// Reads one member from its start. Reading its last byte tests its checksum.
class ZipReader {
 public:
  explicit ZipReader(const FilePart& member);
  void read(std::int64_t length, void* destination);

 private:
  std::string name_;
  std::int64_t unread_;
  std::shared_ptr<void> archive_;
};

/// Adds one member, stored as it is: a head, then a body.
using AddMember = std::function<void(const std::string& name, std::string_view head, std::string_view body)>;
void write_zip(OutputFile& file, const std::function<void(const AddMember&)>& add_members);

}  // namespace normrun
