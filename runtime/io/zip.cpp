#include "io/zip.hpp"

#include "base/error.hpp"
#include "base/little_endian.hpp"
#include "base/text.hpp"

namespace normrun {
namespace {

constexpr std::string_view member_mark = "PK\3\4";
constexpr std::string_view entry_mark = "PK\1\2";
constexpr std::string_view end_mark = "PK\5\6";
constexpr std::string_view wide_end_mark = "PK\6\6";
constexpr std::string_view locator_mark = "PK\6\7";
/// In a 4-byte field: the value stands in 8 bytes elsewhere.
constexpr std::int64_t too_wide = 0xffffffff;
constexpr int wide_sizes_tag = 1;
constexpr int stored_method = 0;
constexpr int deflated_method = 8;

/// Takes fields from the front of a record.
class ZipRecord {
 public:
  ZipRecord(std::string bytes, const InputFile& file) : bytes_(std::move(bytes)), file_(file) {}

  bool is_over() const { return position_ == std::ssize(bytes_); }

  std::string text(std::int64_t length) {
    if (length > std::ssize(bytes_) - position_) damaged();
    return bytes_.substr(std::exchange(position_, position_ + length), length);
  }

  std::int64_t number(int length) {
    const std::uint64_t value = from_little_endian(text(length));
    if (value > INT64_MAX) damaged();
    return static_cast<std::int64_t>(value);
  }

  /// The record must begin with `mark`. Goes on at the byte `position` after that.
  void open(std::string_view mark, int position) {
    if (!text(position).starts_with(mark)) damaged();
  }

  [[noreturn]] void damaged() const { refuse(file_.name(), "is a zip archive that is cut short or damaged"); }

 private:
  std::string bytes_;
  const InputFile& file_;
  std::int64_t position_ = 0;
};

ZipRecord read_directory(const InputFile& file) {
  constexpr std::int64_t end_bytes = 22;
  constexpr std::int64_t locator_bytes = 20;
  constexpr std::int64_t longest_comment = 0xffff;
  constexpr std::int64_t longest_directory = 100'000'000;
  const std::int64_t tail_bytes = std::min(file.size(), locator_bytes + end_bytes + longest_comment);
  const std::string tail = file.read(file.size() - tail_bytes, tail_bytes);
  const std::size_t end_at = std::min(tail.rfind(end_mark, tail.size() - end_bytes), tail.size());

  const bool is_wide = end_at >= locator_bytes && tail.substr(end_at - locator_bytes).starts_with(locator_mark);
  const auto wide_end = [&] {
    ZipRecord locator(tail.substr(end_at - locator_bytes), file);
    locator.open(locator_mark, 8);
    return file.read(locator.number(8), 56);
  };
  ZipRecord end(is_wide ? wide_end() : tail.substr(end_at), file);
  end.open(is_wide ? wide_end_mark : end_mark, is_wide ? 40 : 12);
  const std::int64_t length = end.number(is_wide ? 8 : 4);
  if (length > longest_directory)
    refuse(file.name(), "its directory claims {} bytes, over the limit of {}", length, longest_directory);
  return {file.read(end.number(is_wide ? 8 : 4), length), file};
}

void widen_sizes(ZipRecord extras, const InputFile& file, std::initializer_list<std::int64_t*> sizes) {
  while (!extras.is_over()) {
    const std::int64_t tag = extras.number(2);
    ZipRecord extra(extras.text(extras.number(2)), file);
    for (std::int64_t* size : sizes) {
      if (tag == wide_sizes_tag && *size == too_wide) *size = extra.number(8);
    }
  }
}

ZipMember read_entry(ZipRecord& directory, const std::shared_ptr<const InputFile>& file) {
  directory.open(entry_mark, 8);
  const bool is_encrypted = directory.number(2) % 2 != 0;
  const std::int64_t method = directory.number(2);
  directory.text(4);
  const auto checksum = static_cast<std::uint32_t>(directory.number(4));
  std::int64_t packed_bytes = directory.number(4);
  std::int64_t bytes = directory.number(4);
  const std::array lengths{directory.number(2), directory.number(2), directory.number(2)};
  directory.text(8);
  std::int64_t offset = directory.number(4);
  const std::string name = directory.text(lengths[0]);
  widen_sizes({directory.text(lengths[1]), *file}, *file, {&bytes, &packed_bytes, &offset});
  directory.text(lengths[2]);
  if (is_encrypted || (method != stored_method && method != deflated_method))
    refuse(file->name(), "its member {} is {}", quote(name),
           is_encrypted ? "encrypted" : "compressed by a method other than deflate");

  constexpr int header_bytes = 30;
  ZipRecord header(file->read(offset, header_bytes), *file);
  header.open(member_mark, 26);
  offset += header_bytes + header.number(2);
  offset += header.number(2);
  return {name,
          {file, offset, bytes, method == deflated_method ? std::optional(packed_bytes) : std::nullopt, checksum}};
}

/// Each is a value and its length in bytes.
std::string zip_fields(std::initializer_list<std::pair<std::uint64_t, int>> fields) {
  std::string bytes;
  for (const auto& [value, length] : fields) bytes += to_little_endian(value, length);
  return bytes;
}

constexpr int zip64_version = 45;

}  // namespace

std::vector<ZipMember> list_zip(const std::shared_ptr<const InputFile>& file) {
  std::vector<ZipMember> members;
  for (ZipRecord directory = read_directory(*file); !directory.is_over();)
    members.push_back(read_entry(directory, file));
  return members;
}

void ZipWriter::add(const std::string& name, std::string_view head, std::string_view body) {
  constexpr int utf8_names = 0x800;
  constexpr int first_of_1980 = 0x210000;
  const std::uint64_t bytes = head.size() + body.size();
  const std::string common = zip_fields({{zip64_version, 2},
                                         {utf8_names, 2},
                                         {stored_method, 2},
                                         {first_of_1980, 4},
                                         {extend_checksum(extend_checksum(0, head), body), 4},
                                         {too_wide, 4},
                                         {too_wide, 4},
                                         {name.size(), 2}});
  const std::string header = std::string(member_mark) + common + zip_fields({{20, 2}}) + name +
                             zip_fields({{wide_sizes_tag, 2}, {16, 2}, {bytes, 8}, {bytes, 8}});
  directory_ += std::string(entry_mark) + zip_fields({{zip64_version, 2}}) + common +
                zip_fields({{28, 2}, {0, 10}, {too_wide, 4}}) + name +
                zip_fields({{wide_sizes_tag, 2}, {24, 2}, {bytes, 8}, {bytes, 8}, {written_, 8}});
  for (const std::string_view piece : {std::string_view(header), head, body}) file_.write(piece);
  written_ += header.size() + bytes;
  ++members_;
}

void ZipWriter::finish() {
  file_.write(directory_);
  file_.write(std::string(wide_end_mark) + zip_fields({{44, 8},
                                                       {zip64_version, 2},
                                                       {zip64_version, 2},
                                                       {0, 8},
                                                       {members_, 8},
                                                       {members_, 8},
                                                       {directory_.size(), 8},
                                                       {written_, 8}}));
  file_.write(std::string(locator_mark) + zip_fields({{0, 4}, {written_ + directory_.size(), 8}, {1, 4}}));
  file_.write(std::string(end_mark) + zip_fields({{0, 4}, {too_wide, 4}, {too_wide, 4}, {too_wide, 4}, {0, 2}}));
}

}  // namespace normrun
