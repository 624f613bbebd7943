#include "base/json.hpp"

#include <iconv.h>

#include <algorithm>
#include <sstream>

#include "base/error.hpp"
#include "base/text.hpp"

namespace normrun {
namespace {

constexpr std::size_t deepest_nesting = 64;

std::string from_utf16(std::string bytes, const char* encoding, const std::string& source) {
  std::string text(2 * bytes.size(), '\0');
  char* from = bytes.data();
  char* to = text.data();
  std::size_t unread = bytes.size();
  std::size_t room = text.size();
  iconv_t converter = iconv_open("UTF-8", encoding);
  iconv(converter, &from, &unread, &to, &room);
  iconv_close(converter);
  if (unread != 0) refuse(source, "is UTF-16 text that is cut short or damaged at byte {}", bytes.size() - unread);
  text.resize(text.size() - room);
  return text;
}

std::string to_utf8(std::string_view bytes, const std::string& source) {
  // JSON starts with an ASCII character, so a zero byte beside it shows UTF-16 without a mark.
  const bool big_endian = bytes.starts_with("\xfe\xff") || (bytes.size() > 1 && bytes[0] == 0 && bytes[1] != 0);
  const bool little_endian = bytes.starts_with("\xff\xfe") || (bytes.size() > 1 && bytes[0] != 0 && bytes[1] == 0);
  std::string text(bytes);
  if (big_endian || little_endian) text = from_utf16(text, big_endian ? "UTF-16BE" : "UTF-16LE", source);
  while (text.starts_with("\xef\xbb\xbf")) text.erase(0, 3);
  // A lone carriage return ends a line too, and with it a comment.
  for (std::size_t at = 0; (at = text.find('\r', at)) != std::string::npos; ++at) {
    if (text[at + 1] != '\n') text[at] = '\n';
  }
  return text;
}

/// Builds the document while it checks what the library's own builder lets pass.
class StrictBuilder : public nlohmann::json_sax<Json> {
 public:
  StrictBuilder(const std::string& text, const std::string& source, std::size_t most_nodes)
      : text_(text), stream_(text), source_(source), most_nodes_(most_nodes) {}

  Json parse() && {
    Json::sax_parse(stream_, this, Json::input_format_t::json, true, true);
    return std::move(root_);
  }

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(number_integer_t value) override { return add(value); }
  bool number_unsigned(number_unsigned_t value) override { return add(value); }
  bool number_float(number_float_t value, const string_t& /*text*/) override { return add(value); }
  bool string(string_t& value) override { return add(std::move(value)); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool start_object(std::size_t /*length*/) override { return open(Json::object()); }
  bool start_array(std::size_t /*length*/) override { return open(Json::array()); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }

  bool key(string_t& name) override {
    if (open_.back()->contains(name)) refuse(place(), "duplicate key {}", quote(name));
    if (open_.size() == 1) is_in_nodes_ = name == "nodes";
    key_ = std::move(name);
    return true;
  }

  bool parse_error(std::size_t position, const std::string& /*token*/, const Json::exception& error) override {
    std::string_view cause = error.what();
    if (const std::size_t start = cause.find(" - "); start != std::string_view::npos) cause.remove_prefix(start + 3);
    if (cause.starts_with('[')) cause.remove_prefix(cause.find(']') + 2);
    cause = cause.substr(0, cause.find("; last read"));
    if (cause.find("UTF-8") != std::string_view::npos)
      refuse(place_at(position), "the text is not UTF-8; save the file as UTF-8");
    const std::size_t at = std::min(std::max<std::size_t>(position, 1) - 1, text_.size());
    const std::size_t before = at == 0 ? std::string::npos : text_.find_last_not_of(" \t\r\n", at - 1);
    if (before != std::string::npos && text_[before] == ',' && (text_[at] == '}' || text_[at] == ']')) {
      refuse(place_at(before + 1), "broken JSON: a comma may not follow the last entry");
    }
    const std::string_view rest = std::string_view(text_).substr(at, 24);
    const std::string_view ascii(rest.begin(),
                                 std::ranges::find_if(rest, [](char letter) { return letter < ' ' || letter > '~'; }));
    refuse(place_at(position), "broken JSON{}: {}", ascii.empty() ? "" : " at " + quote(ascii), printable(cause));
  }

 private:
  Json& insert(Json value) {
    if (open_.empty()) return root_ = std::move(value);
    Json& parent = *open_.back();
    if (is_in_nodes_ && open_.size() == 2 && parent.size() == most_nodes_)
      refuse(place(), "the nodes are over the limit of {},{:03}", most_nodes_ / 1000, most_nodes_ % 1000);
    return parent.is_array() ? parent.emplace_back(std::move(value)) : parent[key_] = std::move(value);
  }

  bool add(Json value) {
    insert(std::move(value));
    return true;
  }

  bool open(Json container) {
    if (open_.size() == deepest_nesting) refuse(place(), "nested deeper than the limit of {}", deepest_nesting);
    open_.push_back(&insert(std::move(container)));
    return true;
  }

  bool close() {
    open_.pop_back();
    return true;
  }

  std::string place() { return place_at(static_cast<std::size_t>(stream_.tellg())); }

  std::string place_at(std::size_t position) const {
    const std::string_view before = std::string_view(text_).substr(0, std::max<std::size_t>(position, 1) - 1);
    const std::size_t column = before.size() - (before.rfind('\n') + 1) + 1;
    return fmt::format("{}, line {}, column {}", source_, std::ranges::count(before, '\n') + 1, column);
  }

  const std::string& text_;
  std::istringstream stream_;
  const std::string& source_;
  std::size_t most_nodes_;
  bool is_in_nodes_ = false;
  Json root_;
  std::vector<Json*> open_;
  std::string key_;
};

}  // namespace

Json parse_json(std::string_view bytes, const std::string& source, std::size_t most_nodes) {
  const std::string text = to_utf8(bytes, source);
  if (text.find_first_not_of(" \t\r\n") == std::string::npos) refuse(source, "is empty");
  return StrictBuilder(text, source, most_nodes).parse();
}

std::string to_text(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

}  // namespace normrun
