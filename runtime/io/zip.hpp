#pragma once

#include <vector>

#include "io/file_part.hpp"

namespace normrun {

/// As much of the zip format as NumPy uses: stored and deflated members, with 64-bit sizes.
/// minizip will not do: Debian's cannot read those sizes, which every .npz file that normrun writes has.
struct ZipMember {
  std::string name;
  FilePart part;
};

std::vector<ZipMember> list_zip(const std::shared_ptr<const InputFile>& file);

/// Stores its members as they are.
class ZipWriter {
 public:
  explicit ZipWriter(OutputFile& file) : file_(file) {}

  void add(const std::string& name, std::string_view head, std::string_view body);
  void finish();

 private:
  OutputFile& file_;
  std::uint64_t written_ = 0;
  std::uint64_t members_ = 0;
  std::string directory_;
};

}  // namespace normrun
