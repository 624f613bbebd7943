#pragma once

#include <optional>
#include <vector>

#include "base/files.hpp"

/// Finds corpus cases and their files, and whatever looks like one but would be passed over.
namespace normrun {

/// A folder with a graph.json.
struct Case {
  Path folder;
  /// Its path below the folder that was searched, so that a corpus can move. Filters and baselines go by it.
  std::string name;
};

/// Every case at or below the roots, in order, also behind links. It warns of case files that lack a graph.json.
std::vector<Case> find_cases(const std::vector<Path>& roots);

/// The case's tensor file of that stem: "inputs" or "expected".
std::optional<Path> find_tensor_file(const Path& folder, const std::string& stem);
/// The files that a run of the case reads, or would if they were there.
std::vector<Path> files_of_case(const Path& folder);
/// The names of the files that look like part of the case, but that a run does not read.
std::vector<std::string> find_unread_files(const Path& folder);

}  // namespace normrun
