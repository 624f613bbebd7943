#include "io/zip.hpp"

#include <minizip/unzip.h>
#include <minizip/zip.h>

#include "base/error.hpp"
#include "base/text.hpp"

namespace normrun {
namespace {

/// minizip counts bytes in 32 bits.
constexpr std::int64_t bytes_a_call = 1 << 30;

void check_archive(bool is_sound, const std::string& file) {
  if (!is_sound) refuse(file, "is a zip archive that is cut short or damaged");
}

std::shared_ptr<void> open_archive(const InputFile& file) {
  std::shared_ptr<void> archive(unzOpen64(file.path().c_str()), unzClose);
  check_archive(archive != nullptr, file.name());
  return archive;
}

ZipMember current_member(const std::shared_ptr<const InputFile>& file, unzFile archive) {
  unz_file_info64 info{};
  std::string name(UINT16_MAX, '\0');
  check_archive(unzGetCurrentFileInfo64(archive, &info, name.data(), name.size(), nullptr, 0, nullptr, 0) == UNZ_OK,
                file->name());
  name.resize(info.size_filename);
  const bool is_encrypted = (info.flag & 1) != 0;
  if (is_encrypted || (info.compression_method != 0 && info.compression_method != Z_DEFLATED)) {
    refuse(file->name(), "its member {} is {}", quote(name),
           is_encrypted ? "encrypted" : "compressed by a method other than deflate");
  }
  // Deflate cannot do better, so a larger claim is refused before memory is set aside for it.
  constexpr std::uint64_t best_ratio = 1032;
  check_archive(info.compressed_size <= static_cast<std::uint64_t>(file->size()) &&
                    info.uncompressed_size / best_ratio <= info.compressed_size,
                file->name());
  return {name,
          {file, static_cast<std::int64_t>(unzGetOffset64(archive)), static_cast<std::int64_t>(info.uncompressed_size),
           true}};
}

}  // namespace

std::vector<ZipMember> list_zip(const std::shared_ptr<const InputFile>& file) {
  const std::shared_ptr<void> archive = open_archive(*file);
  unz_global_info64 info{};
  unzGetGlobalInfo64(archive.get(), &info);
  std::vector<ZipMember> members;
  while (members.size() < info.number_entry) {
    check_archive((members.empty() ? unzGoToFirstFile : unzGoToNextFile)(archive.get()) == UNZ_OK, file->name());
    members.push_back(current_member(file, archive.get()));
  }
  return members;
}

ZipReader::ZipReader(const FilePart& member)
    : name_(member.file->name()), unread_(member.bytes), archive_(open_archive(*member.file)) {
  check_archive(unzSetOffset64(archive_.get(), member.offset) == UNZ_OK && unzOpenCurrentFile(archive_.get()) == UNZ_OK,
                name_);
}

void ZipReader::read(std::int64_t length, void* destination) {
  for (std::int64_t done = 0; done < length; done += bytes_a_call) {
    const auto wanted = static_cast<int>(std::min(length - done, bytes_a_call));
    check_archive(unzReadCurrentFile(archive_.get(), static_cast<char*>(destination) + done, wanted) == wanted, name_);
    if ((unread_ -= wanted) == 0 && unzCloseCurrentFile(archive_.get()) != UNZ_OK)
      refuse(name_, "is damaged: a checksum does not match");
  }
}

void write_zip(OutputFile& file, const std::function<void(const AddMember&)>& add_members) {
  constexpr int names_are_utf8 = 1 << 11;
  file.write_by_path([&](const Path& path) {
    const auto close = [](zipFile open) { return zipClose(open, nullptr); };
    std::unique_ptr<void, decltype(close)> archive(zipOpen64(path.c_str(), APPEND_STATUS_CREATE), close);
    bool is_written = archive != nullptr;
    add_members([&](const std::string& name, std::string_view head, std::string_view body) {
      const zip_fileinfo info{{0, 0, 0, 1, 0, 1980}, 0, 0, 0};
      is_written = is_written && zipOpenNewFileInZip4_64(archive.get(), name.c_str(), &info, nullptr, 0, nullptr, 0,
                                                         nullptr, 0, 0, 0, 0, 0, 0, nullptr, 0, 0, names_are_utf8,
                                                         head.size() + body.size() >= UINT32_MAX ? 1 : 0) == ZIP_OK;
      for (const std::string_view bytes : {head, body}) {
        for (std::size_t done = 0; is_written && done < bytes.size(); done += bytes_a_call) {
          const std::string_view piece = bytes.substr(done, bytes_a_call);
          is_written = zipWriteInFileInZip(archive.get(), piece.data(), piece.size()) == ZIP_OK;
        }
      }
      is_written = is_written && zipCloseFileInZip(archive.get()) == ZIP_OK;
    });
    return is_written && close(archive.release()) == ZIP_OK;
  });
}

}  // namespace normrun
