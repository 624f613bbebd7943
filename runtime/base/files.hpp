#pragma once

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

namespace normrun {

using Path = std::filesystem::path;

struct FileCloser {
  void operator()(std::FILE* file) const;
};
using FileHandle = std::unique_ptr<std::FILE, FileCloser>;

/// The whole file, which may be a pipe. One longer than `limit` is refused.
std::string read_file(const Path& path, std::int64_t limit);

/// Reads pieces of a file, so that what is not needed takes no memory.
class InputFile {
 public:
  explicit InputFile(const Path& path);

  const Path& path() const { return path_; }
  const std::string& name() const { return name_; }
  std::int64_t size() const { return size_; }
  /// Refuses a piece that lies past the end: the file was cut short.
  void require(std::int64_t offset, std::int64_t length) const;
  void read(std::int64_t offset, std::int64_t length, void* destination) const;
  std::string read(std::int64_t offset, std::int64_t length) const;

 private:
  Path path_;
  std::string name_;
  FileHandle file_;
  std::int64_t size_ = 0;
};

/// Writes beside the target and renames at `commit`, so that a failure leaves the old file whole.
/// A read-only file is not replaced.
class OutputFile {
 public:
  explicit OutputFile(const Path& path);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  void write(std::string_view bytes);
  void commit();

  /// Whether a file is one that a writer has not committed.
  static bool is_temporary(const Path& path) {
    return path.filename().string().starts_with(".normrun-") && path.extension() == ".part";
  }

 private:
  [[noreturn]] void fail_with_errno() const;

  Path target_;
  Path temporary_;  ///< Empty where the target is a device or a pipe, which is written directly.
  /// The file gets that name only at `commit`, so that a process that is killed leaves nothing behind.
  bool is_nameless_ = false;
  FileHandle file_;
};

void write_file(const Path& path, std::string_view bytes);
/// Whether both lead to one regular file, by any names or links.
bool is_same_file(const Path& first, const Path& second);
/// Throws what writing would, and leaves nothing behind.
void check_writable(const Path& path);

}  // namespace normrun
