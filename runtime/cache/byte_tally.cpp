#include "cache/byte_tally.hpp"

#include <sys/file.h>
#include <unistd.h>

#include <array>
#include <charconv>
#include <tuple>

namespace normrun {
namespace {

constexpr std::string_view tally_name = ".normrun-bytes";

}  // namespace

ByteTally::ByteTally(const Path& folder) : file_(std::fopen((folder / tally_name).c_str(), "a+e")) {
  if (file_) flock(fileno(file_.get()), LOCK_EX);
}

ByteTally::~ByteTally() {
  // Closing alone would leave the lock with any child that another thread has forked meanwhile.
  if (file_) flock(fileno(file_.get()), LOCK_UN);
}

std::optional<std::int64_t> ByteTally::bytes() const {
  // 18 digits leave room for any addition.
  std::array<char, 18> text{};
  const ssize_t length = file_ ? pread(fileno(file_.get()), text.data(), text.size(), 0) : 0;
  if (length <= 0) return std::nullopt;
  std::int64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + length, number);
  return error == std::errc() && end == text.data() + length && number >= 0 ? std::optional(number) : std::nullopt;
}

void ByteTally::set(std::int64_t bytes) const {
  const std::string text = std::to_string(bytes);
  if (file_ && ftruncate(fileno(file_.get()), 0) == 0)
    std::ignore = ::write(fileno(file_.get()), text.data(), text.size());
}

void ByteTally::add(std::int64_t more) const {
  if (const std::optional<std::int64_t> known = bytes()) set(*known + more);
}

void ByteTally::remove(const Path& folder) {
  std::error_code ignored;
  std::filesystem::remove(folder / tally_name, ignored);
}

}  // namespace normrun
