#include "harness/case_folder.hpp"

#include <array>
#include <map>
#include <set>

#include "base/algorithms.hpp"
#include "base/error.hpp"
#include "base/log.hpp"
#include "base/text.hpp"

namespace normrun {
namespace {

namespace fs = std::filesystem;

constexpr std::array<std::string_view, 3> tensor_endings{".safetensors", ".npz", ".npy"};

/// A link that leads nowhere counts, so that it is reported instead of being replaced by draws.
bool is_present(const Path& file) { return fs::exists(fs::symlink_status(file)); }

std::set<Path> entries_of(const Path& folder) { return {fs::directory_iterator(folder), fs::directory_iterator()}; }

bool is_named_like_a_case_file(const Path& file) {
  const std::string name = lowercase(file.filename().string());
  const auto starts_with = [&](const char* word) { return name.starts_with(word); };
  return !fs::is_directory(file) &&
         std::ranges::any_of(std::array{"graph.", "case.", "input", "expected"}, starts_with);
}

class CaseFinder {
 public:
  void search(const Path& folder, const Path& name, const Path& own_name) {
    // A folder that is reached twice, by two roots or through a link, is searched once.
    if (!seen_.insert(fs::canonical(folder)).second) return;
    const bool is_case = is_present(folder / "graph.json");
    if (is_case) cases_.emplace(fs::canonical(folder), Case{folder, own_name.string()});
    for (const Path& entry : entries_of(folder)) {
      const Path below = name / entry.filename();
      std::error_code ignored;
      if (fs::is_directory(entry, ignored)) {
        if (fs::is_symlink(entry)) links_.emplace_back(entry, below);
        if (!fs::is_symlink(entry)) search(entry, below, below);
      } else if (!is_case && !fs::exists(entry, ignored)) {
        warn(entry, "the link leads nowhere");
      } else if (!is_case && is_named_like_a_case_file(entry)) {
        warn(entry, "it is ignored, since its folder has no graph.json");
      }
    }
  }

  /// Links come last, so that a case keeps the name of its own folder.
  std::vector<Case> finish() && {
    // NOLINTNEXTLINE(modernize-loop-convert): a search may add links.
    for (std::size_t index = 0; index < links_.size(); ++index) {
      const auto [folder, name] = links_[index];
      search(folder, name, name);
    }
    return map_to_vector(cases_, [](const auto& entry) { return entry.second; });
  }

 private:
  static void warn(const Path& file, const char* cause) {
    log(LogLevel::warning, printable(file.string()) + ": " + cause);
  }

  std::set<Path> seen_;
  std::map<Path, Case> cases_;
  std::vector<std::pair<Path, Path>> links_;
};

}  // namespace

std::vector<Case> find_cases(const std::vector<Path>& roots) {
  CaseFinder finder;
  for (const Path& root : roots) {
    if (!fs::is_directory(root)) refuse(printable(root.string()), "is not a folder");
    const Path own_name = fs::canonical(root).filename();
    finder.search(root, roots.size() > 1 ? own_name : Path(), own_name);
  }
  return std::move(finder).finish();
}

std::optional<Path> find_tensor_file(const Path& folder, const std::string& stem) {
  for (const std::string_view ending : tensor_endings) {
    if (const Path file = folder / (stem + std::string(ending)); is_present(file)) return file;
  }
  return std::nullopt;
}

std::vector<Path> files_of_case(const Path& folder) {
  std::vector<Path> files{folder / "graph.json", folder / "case.json"};
  for (const char* stem : {"inputs", "expected"}) {
    if (const auto file = find_tensor_file(folder, stem)) files.push_back(*file);
  }
  return files;
}

std::vector<std::string> find_unread_files(const Path& folder) {
  const std::vector<Path> read = files_of_case(folder);
  std::vector<std::string> names;
  for (const Path& entry : entries_of(folder)) {
    const bool holds_tensors = contains(tensor_endings, lowercase(entry.extension().string()));
    if ((holds_tensors || is_named_like_a_case_file(entry)) && !contains(read, entry))
      names.push_back(entry.filename());
  }
  return names;
}

}  // namespace normrun
