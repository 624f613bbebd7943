#include "cache/disk_cache.hpp"

#include <sys/file.h>

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>

#include "base/error.hpp"
#include "base/hash.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "cache/byte_tally.hpp"
#include "cache/records.hpp"

namespace normrun {
namespace {

namespace fs = std::filesystem;

Path from_environment(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): normrun sets no variables.
  return value != nullptr ? value : "";
}

Path default_folder() {
  if (Path chosen = from_environment("NORMRUN_CACHE_DIR"); !chosen.empty()) return chosen;
  if (const Path caches = from_environment("XDG_CACHE_HOME"); caches.is_absolute()) return caches / "normrun";
  const Path home = from_environment("HOME");
  return home.empty() ? home : home / ".cache" / "normrun";
}

/// Entries are code that will run, so whoever can write them must be trusted.
bool is_open_to_others(const Path& folder) {
  struct stat status {};
  return stat(folder.c_str(), &status) == 0 &&
         ((status.st_uid != geteuid() && status.st_uid != 0) || (status.st_mode & S_IWOTH) != 0);
}

bool is_entry(const Path& path) {
  const std::string stem = path.stem().string();
  return (path.extension() == ".plan" || path.extension() == ".kernel") && stem.size() == hash_length &&
         stem.find_first_not_of("0123456789abcdef") == std::string::npos;
}

std::optional<Records> read_entry(const Path& path) {
  try {
    return unseal(read_file(path, DiskCache::default_limit));
  } catch (const Error&) {
    return std::nullopt;
  }
}

/// Other processes add and remove files meanwhile, so errors only shorten the list.
std::vector<DiskCache::Entry> files_in(const Path& folder) {
  std::vector<DiskCache::Entry> files;
  std::error_code stopped;
  for (fs::directory_iterator file(folder, stopped); !stopped && file != fs::directory_iterator();
       file.increment(stopped)) {
    std::error_code gone;
    const auto bytes = static_cast<std::int64_t>(file->file_size(gone));
    if (!gone) files.push_back({file->path(), bytes, file->last_write_time(gone)});
  }
  return files;
}

}  // namespace

DiskCache::DiskCache(const Path& folder, std::int64_t limit)
    : folder_(folder.empty() ? default_folder() : folder), limit_(limit) {
  if (folder_.empty() || !is_open_to_others(folder_)) return;
  log(LogLevel::warning, printable(folder_.string()) + " can be written by other users, so it is not used as a cache");
  folder_.clear();
}

std::optional<std::string> DiskCache::get(EntryKind kind, const std::string& key) const {
  if (folder_.empty()) return std::nullopt;
  const Path path = path_of(kind, key);
  std::optional<Records> entry = read_entry(path);
  std::error_code ignored;
  if (!entry || (*entry)["key"] != key) {
    const bool damaged = fs::exists(path, ignored);
    log(damaged ? LogLevel::info : LogLevel::debug,
        fmt::format("cache miss for {}: {}", path.filename().string(),
                    damaged ? "the entry is damaged" : "there is no such entry"));
    return std::nullopt;
  }
  fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
  return std::move((*entry)["content"]);
}

void DiskCache::put(EntryKind kind, const std::string& key, const std::string& label,
                    const std::string& content) const {
  if (folder_.empty()) return;
  try {
    std::error_code ignored;
    fs::create_directories((folder_ / "").parent_path().parent_path(), ignored);
    mkdir(folder_.c_str(), S_IRWXU);
    const std::string entry = seal({{"key", key}, {"label", label}, {"content", content}});
    write_file(path_of(kind, key), entry);
    ByteTally(folder_).add(std::ssize(entry));
  } catch (const std::runtime_error& error) {
    static std::atomic_flag warned;
    log(warned.test_and_set() ? LogLevel::debug : LogLevel::warning,
        std::string("the cache is not updated: ") + error.what());
  }
}

FileHandle DiskCache::lock() const {
  FileHandle folder(std::fopen(folder_.c_str(), "re"));
  if (folder) flock(fileno(folder.get()), LOCK_EX);
  return folder;
}

std::vector<DiskCache::Entry> DiskCache::entries() const {
  std::vector<Entry> files = files_in(folder_);
  std::erase_if(files, [](const Entry& file) { return !is_entry(file.path); });
  std::ranges::sort(files, {}, &Entry::last_used);
  return files;
}

std::string DiskCache::label_of(const Entry& entry) {
  std::optional<Records> records = read_entry(entry.path);
  return records ? (*records)["label"] : "damaged";
}

Path DiskCache::path_of(EntryKind kind, const std::string& key) const {
  return folder_ / (key + (kind == EntryKind::plan ? ".plan" : ".kernel"));
}

void DiskCache::trim() const {
  if (folder_.empty()) return;
  const ByteTally tally(folder_);
  // A folder with no tally to be had cannot be written, so nothing could be dropped from it.
  if (tally.is_open() && tally.bytes().value_or(INT64_MAX) > limit_) tally.set(trim_to(limit_ - limit_ / 10));
}

void DiskCache::clear() const {
  if (folder_.empty()) return;
  trim_to(-1);
  ByteTally::remove(folder_);
}

std::int64_t DiskCache::trim_to(std::int64_t limit) const {
  std::vector<Entry> files = files_in(folder_);
  std::ranges::sort(files, std::greater{}, &Entry::last_used);
  const auto long_ago = fs::file_time_type::clock::now() - std::chrono::hours(1);
  std::error_code ignored;
  std::int64_t seen = 0;
  std::int64_t kept = 0;
  for (const Entry& file : files) {
    if (is_entry(file.path)) {
      seen += file.bytes;
      if (seen <= limit || !fs::remove(file.path, ignored)) kept += file.bytes;
    } else if (OutputFile::is_temporary(file.path) && file.last_used < long_ago) {
      fs::remove(file.path, ignored);
    }
  }
  return kept;
}

}  // namespace normrun
