#include "io/file_part.hpp"

#include <zlib.h>

#include "base/error.hpp"

namespace normrun {

std::uint32_t extend_checksum(std::uint32_t checksum, std::string_view bytes) {
  return bytes.empty() ? checksum : crc32_z(checksum, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

PartReader::PartReader(FilePart part) : part_(std::move(part)) {
  part_.file->require(part_.offset, part_.deflated_bytes.value_or(part_.bytes));
  if (!part_.deflated_bytes) return;
  // Deflate cannot do better, so a larger claim is refused before memory is set aside for it.
  constexpr std::int64_t best_ratio = 1032;
  if (part_.bytes / best_ratio > *part_.deflated_bytes)
    refuse(part_.file->name(), "is damaged: {} compressed bytes cannot hold {}", *part_.deflated_bytes, part_.bytes);
  inflater_.reset(new z_stream{}, [](z_stream* stream) {
    inflateEnd(stream);
    delete stream;
  });
  if (inflateInit2(inflater_.get(), -MAX_WBITS) != Z_OK) fail(part_.file->name(), "out of memory for inflating it");
}

void PartReader::require(std::int64_t length) const {
  if (length > part_.bytes - position_)
    refuse(part_.file->name(), "is cut short or damaged: {} bytes are needed where {} are left", length,
           part_.bytes - position_);
}

void PartReader::read(std::int64_t length, void* destination) {
  require(length);
  if (inflater_) {
    inflate_into(length, destination);
  } else {
    part_.file->read(part_.offset + position_, length, destination);
  }
  position_ += length;
  if (!part_.checksum) return;
  checksum_ = extend_checksum(checksum_, {static_cast<const char*>(destination), static_cast<std::size_t>(length)});
  if (position_ == part_.bytes && checksum_ != part_.checksum)
    refuse(part_.file->name(), "is damaged: a checksum does not match");
}

std::string PartReader::read(std::int64_t length) {
  require(length);
  std::string bytes(length, '\0');
  read(length, bytes.data());
  return bytes;
}

void PartReader::inflate_into(std::int64_t length, void* destination) {
  constexpr std::int64_t bytes_a_read = 1 << 16;
  z_stream& stream = *inflater_;
  stream.next_out = static_cast<Bytef*>(destination);
  stream.avail_out = static_cast<uInt>(length);
  while (stream.avail_out != 0) {
    if (stream.avail_in == 0) {
      deflated_ = part_.file->read(part_.offset + deflated_position_,
                                   std::min(bytes_a_read, *part_.deflated_bytes - deflated_position_));
      deflated_position_ += std::ssize(deflated_);
      stream.next_in = reinterpret_cast<Bytef*>(deflated_.data());
      stream.avail_in = deflated_.size();
    }
    const int status = inflate(&stream, Z_NO_FLUSH);
    if (status == Z_MEM_ERROR) fail(part_.file->name(), "out of memory for inflating it");
    if (status != Z_OK && stream.avail_out != 0)
      refuse(part_.file->name(), "is damaged: its compressed data is not valid");
  }
}

}  // namespace normrun
