#include "cache/disk_cache.hpp"
#include "support/catch.hpp"
#include "support/checks.hpp"
#include "twin/gpu.hpp"

using namespace normrun;
using namespace testing;

namespace {

std::string key_for(int number) { return std::string(31, 'a') + static_cast<char>('0' + number); }

Graph rmsnorm_of(const std::string& input) {
  Graph graph;
  graph.output("y", graph.rmsnorm(graph.input(input, {graph.symbol("rows", 64), 512}, DType::float16)).y,
               DType::float16);
  return graph;
}

}  // namespace

TEST_CASE("an entry that is cut or changed anywhere is a miss", "[cache]") {
  const Folder folder;
  const DiskCache cache(folder.path());
  cache.put(EntryKind::kernel, key_for(0), "label", "content");
  REQUIRE(cache.get(EntryKind::kernel, key_for(0)) == "content");
  const Path file = cache.entries().at(0).path;
  const std::string whole = read_file(file, 1000);
  for (std::size_t at = 0; at < whole.size(); ++at) {
    std::string flipped = whole;
    flipped[at] ^= 1;
    for (const std::string& damaged : {flipped, whole.substr(0, at)}) {
      write_file(file, damaged);
      REQUIRE(!cache.get(EntryKind::kernel, key_for(0)));
    }
  }
}

TEST_CASE("the cache drops what was used longest ago, and only its own files", "[cache]") {
  const Folder folder;
  const DiskCache cache(folder.path(), 2700);
  write_file(folder / "notes.plan", "mine");
  for (const int number : {0, 1, 2}) cache.put(EntryKind::plan, key_for(number), "", std::string(1000, 'x'));
  for (const auto& entry : cache.entries())
    std::filesystem::last_write_time(entry.path, entry.last_used - std::chrono::minutes(1));
  REQUIRE(cache.get(EntryKind::plan, key_for(0)));
  REQUIRE(cache.get(EntryKind::plan, key_for(2)));
  cache.trim();
  CHECK(cache.entries().size() == 2);
  CHECK(!cache.get(EntryKind::plan, key_for(1)));
  cache.clear();
  CHECK(cache.entries().empty());
  CHECK(read_file(folder / "notes.plan", 10) == "mine");
}

TEST_CASE("the folder is listed only when its tally is missing or passes the limit", "[cache]") {
  const Folder folder;
  const DiskCache cache(folder.path(), 2700);
  const auto add = [&](int number) {
    cache.put(EntryKind::plan, key_for(number), "", std::string(1000, 'x'));
    cache.trim();
  };
  // Only a listing finds an entry that was not put.
  const auto plant = [&] {
    Path file = folder / (key_for(9) + ".plan");
    write_file(file, std::string(5000, 'x'));
    std::filesystem::last_write_time(file, std::filesystem::last_write_time(file) - std::chrono::minutes(1));
    return file;
  };
  const Path planted = plant();
  add(0);
  CHECK(!std::filesystem::exists(planted));
  plant();
  add(1);
  CHECK(std::filesystem::exists(planted));
  add(2);
  CHECK(!std::filesystem::exists(planted));
  CHECK(cache.entries().size() == 2);
  cache.clear();
  CHECK(std::filesystem::is_empty(folder.path()));
}

TEST_CASE("a folder that anyone can write is not trusted", "[cache]") {
  const Folder folder;
  DiskCache(folder.path()).put(EntryKind::kernel, key_for(0), "", "code");
  std::filesystem::permissions(folder.path(), std::filesystem::perms::all);
  CHECK(!DiskCache(folder.path()).get(EntryKind::kernel, key_for(0)));
}

TEST_CASE("plans are shared in memory, and kernels between plans", "[cache]") {
  const Folder folder;
  const auto compile = [&](const std::string& input, std::int64_t rows) {
    return Internals::state_of(Internals::compile(
        rmsnorm_of(input), {.dims = {{"rows", rows}}, .cache_dir = folder.path()}, twin::idle_gpu()));
  };
  const auto first = compile("x", 64);
  CHECK((!first.cache_hit && first.compiled == 1));
  const auto again = compile("x", 64);
  CHECK((again.cache_hit && again.prepared == first.prepared));
  for (const auto& other : {compile("x", 777), compile("renamed", 64)})
    CHECK((!other.cache_hit && other.compiled == 0));
}
