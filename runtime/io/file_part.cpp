#include "io/file_part.hpp"

#include "base/error.hpp"
#include "io/zip.hpp"

namespace normrun {

PartReader::PartReader(FilePart part) : part_(std::move(part)) {
  if (part_.is_zip_member) {
    member_ = std::make_shared<ZipReader>(part_);
  } else {
    part_.file->require(part_.offset, part_.bytes);
  }
}

void PartReader::require(std::int64_t length) const {
  if (length > part_.bytes - position_)
    refuse(part_.file->name(), "is cut short or damaged: {} bytes are needed where {} are left", length,
           part_.bytes - position_);
}

void PartReader::read(std::int64_t length, void* destination) {
  require(length);
  member_ ? member_->read(length, destination) : part_.file->read(part_.offset + position_, length, destination);
  position_ += length;
}

std::string PartReader::read(std::int64_t length) {
  require(length);
  std::string bytes(length, '\0');
  read(length, bytes.data());
  return bytes;
}

}  // namespace normrun
