#include "base/error.hpp"
#include "base/text.hpp"
#include "cache/disk_cache.hpp"
#include "commands.hpp"
#include "table.hpp"

namespace normrun::tool {

ExitStatus cache(const Arguments& arguments) {
  const DiskCache disk(arguments.options.cache_dir);
  const std::string folder = printable(disk.folder().string());
  Json entries = Json::array();
  std::vector<Row> rows;
  std::int64_t bytes = 0;
  for (const DiskCache::Entry& entry : disk.entries()) {
    const std::string label = DiskCache::label_of(entry);
    entries.push_back({{"file", entry.path.filename().string()}, {"bytes", entry.bytes}, {"label", label}});
    rows.push_back({entry.path.filename().string(), format_bytes(entry.bytes), label});
    bytes += entry.bytes;
  }
  const bool clears = arguments.action == "clear";
  if (clears) disk.clear();
  if (clears && !disk.entries().empty()) fail(folder, "some entries could not be removed");

  if (arguments.json) {
    print_json({{"folder", disk.folder().string()}, {"bytes", bytes}, {clears ? "removed" : "entries", entries}});
    return done;
  }
  if (!clears) print_table(rows);
  fmt::print("{}{} entries, {}, in {}\n", clears ? "removed " : "", rows.size(), format_bytes(bytes), folder);
  return done;
}

}  // namespace normrun::tool
