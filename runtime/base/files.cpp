#include "base/files.hpp"

#include <unistd.h>

#include <fcntl.h>
#include <sys/stat.h>
#include <array>
#include <cerrno>
#include <random>

#include "base/error.hpp"
#include "base/text.hpp"

namespace normrun {
namespace {

namespace fs = std::filesystem;

std::string errno_text() { return std::generic_category().message(errno); }

std::string link_to(int descriptor) { return fmt::format("/proc/self/fd/{}", descriptor); }

/// Null where the file system has no such files.
FileHandle open_nameless(const Path& folder) {
  const int descriptor = open(folder.empty() ? "." : folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
  if (descriptor < 0) return nullptr;
  FileHandle file(access(link_to(descriptor).c_str(), F_OK) == 0 ? fdopen(descriptor, "wb") : nullptr);
  if (!file) close(descriptor);
  return file;
}

bool is_own_descriptor(const Path& path) {
  std::error_code ignored;
  return fs::equivalent(path.parent_path(), "/proc/self/fd", ignored);
}

/// Where a chain of links ends, whether or not a file is there. It stops at a descriptor, as behind /dev/stdout.
Path follow_links(Path path) {
  constexpr int most_links = 40;
  std::error_code ignored;
  for (int links = 0; fs::is_symlink(path, ignored) && !is_own_descriptor(path); ++links) {
    if (links == most_links) refuse(printable(path.string()), "cannot be written: its links form a loop");
    path = path.parent_path() / fs::read_symlink(path);
  }
  return path;
}

/// Opening it by name would empty a log that the shell has opened for appending.
FileHandle share_descriptor(const Path& path) {
  static_cast<void>(std::fflush(stdout));
  const int descriptor = fcntl(std::stoi(path.filename()), F_DUPFD_CLOEXEC, 0);
  return FileHandle(descriptor < 0 ? nullptr : fdopen(descriptor, "wb"));
}

/// A rename would replace such a file without asking. root may write anything, so the file's own bits count too.
bool is_read_only(const Path& path, const fs::file_status& status) {
  constexpr fs::perms writing = fs::perms::owner_write | fs::perms::group_write | fs::perms::others_write;
  return (status.permissions() & writing) == fs::perms::none ||
         (faccessat(AT_FDCWD, path.c_str(), W_OK, AT_EACCESS) != 0 && errno == EACCES);
}

FileHandle open_for_reading(const Path& path) {
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) refuse(printable(path.string()), "is a folder, not a file");
  FileHandle file(std::fopen(path.c_str(), "rbe"));
  if (!file) refuse(printable(path.string()), "cannot be opened: {}", errno_text());
  return file;
}

}  // namespace

void FileCloser::operator()(std::FILE* file) const { static_cast<void>(std::fclose(file)); }

std::string read_file(const Path& path, std::int64_t limit) {
  const FileHandle file = open_for_reading(path);
  const auto check_length = [&](std::uintmax_t length) {
    if (length > static_cast<std::uintmax_t>(limit)) {
      refuse(printable(path.string()), "is larger than the limit of {} MiB", limit >> 20);
    }
  };
  std::error_code no_size;
  if (const std::uintmax_t size = fs::file_size(path, no_size); !no_size) check_length(size);

  std::string bytes;
  std::array<char, 1 << 16> piece{};
  while (const std::size_t length = std::fread(piece.data(), 1, piece.size(), file.get())) {
    check_length(bytes.append(piece.data(), length).size());
  }
  if (std::ferror(file.get()) != 0) fail(printable(path.string()), "cannot be read: {}", errno_text());
  return bytes;
}

InputFile::InputFile(const Path& path) : path_(path), name_(printable(path.string())), file_(open_for_reading(path)) {
  size_ = lseek(fileno(file_.get()), 0, SEEK_END);
  if (size_ < 0) refuse(name_, "must be a regular file: {}", errno_text());
}

void InputFile::require(std::int64_t offset, std::int64_t length) const {
  if (offset < 0 || length < 0 || offset > size_ || length > size_ - offset) {
    refuse(name_, "is cut short or damaged: it has {} bytes, but {} are needed at offset {}", size_, length, offset);
  }
}

void InputFile::read(std::int64_t offset, std::int64_t length, void* destination) const {
  require(offset, length);
  for (std::int64_t done = 0; done < length;) {
    const ssize_t got =
        pread(fileno(file_.get()), static_cast<char*>(destination) + done, length - done, offset + done);
    if (got <= 0) fail(name_, "cannot be read: {}", got == 0 ? "it shrank" : errno_text());
    done += got;
  }
}

std::string InputFile::read(std::int64_t offset, std::int64_t length) const {
  require(offset, length);
  std::string bytes(length, '\0');
  read(offset, length, bytes.data());
  return bytes;
}

OutputFile::OutputFile(const Path& path) : target_(follow_links(path)) {
  std::error_code ignored;
  const fs::file_status old = fs::status(target_, ignored);
  if (is_own_descriptor(target_) && fs::exists(old)) {
    file_ = share_descriptor(target_);
    if (!file_) fail_with_errno();
    return;
  }
  if (fs::is_regular_file(old) && is_read_only(target_, old))
    fail(printable(target_.string()), "cannot be written: it is read-only");
  if (fs::is_regular_file(old) || !fs::exists(old)) {
    std::random_device random;
    temporary_ = target_.parent_path() / fmt::format(".normrun-{:08x}{:08x}.part", random(), random());
    file_ = open_nameless(target_.parent_path());
    is_nameless_ = file_ != nullptr;
  }
  if (!file_)
    file_.reset(temporary_.empty() ? std::fopen(path.c_str(), "wbe") : std::fopen(temporary_.c_str(), "wbxe"));
  if (!file_) fail_with_errno();
  if (fs::is_regular_file(old)) fchmod(fileno(file_.get()), static_cast<mode_t>(old.permissions()));
}

OutputFile::~OutputFile() {
  std::error_code ignored;
  if (!temporary_.empty()) fs::remove(temporary_, ignored);
}

void OutputFile::write(std::string_view bytes) {
  if (!bytes.empty() && std::fwrite(bytes.data(), 1, bytes.size(), file_.get()) != bytes.size()) fail_with_errno();
}

void OutputFile::commit() {
  if (is_nameless_ && (std::fflush(file_.get()) != 0 || linkat(AT_FDCWD, link_to(fileno(file_.get())).c_str(), AT_FDCWD,
                                                               temporary_.c_str(), AT_SYMLINK_FOLLOW) != 0))
    fail_with_errno();
  if (std::fclose(file_.release()) != 0) fail_with_errno();
  if (!temporary_.empty() && std::rename(temporary_.c_str(), target_.c_str()) != 0) fail_with_errno();
  temporary_.clear();
}

void OutputFile::fail_with_errno() const {
  const bool wrong_path = errno == ENOENT || errno == ENOTDIR || errno == EISDIR;
  const std::string cause = "cannot be written: " + errno_text();
  throw Error(wrong_path ? ErrorKind::bad_input : ErrorKind::resource, printable(target_.string()), cause);
}

bool is_same_file(const Path& first, const Path& second) {
  std::error_code ignored;
  return fs::is_regular_file(first, ignored) && fs::equivalent(first, second, ignored);
}

void check_writable(const Path& path) {
  // Opening a pipe would wait for its reader, and closing it would end its stream.
  std::error_code ignored;
  if (!fs::is_other(path, ignored)) const OutputFile trial(path);
}

void write_file(const Path& path, std::string_view bytes) {
  OutputFile file(path);
  file.write(bytes);
  file.commit();
}

}  // namespace normrun
