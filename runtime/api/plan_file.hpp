#pragma once

#include "api/internals.hpp"
#include "base/files.hpp"

namespace normrun {

/// A graph file or a plan file, ready to compile.
struct Source {
  Graph graph;
  Options options;
  CompileOverrides overrides{};
  /// The sizes that were asked for, which for a plan file may be narrower than those of `options`.
  std::map<std::string, Range> asked = options.dims;

  Plan compile() const { return Internals::compile(graph, options, overrides); }
};

/// The bytes of a graph file or a plan file, within the limit of its kind.
std::string read_source(const Path& file);
/// A plan file's own sizes, fusion, reuse and streams replace those of `options`, whose sizes must lie within them.
/// Its limit on SMs holds unless `options` has one.
Source open_source(const Path& file, const Options& options);
Source parse_source(std::string_view bytes, const std::string& name, const Options& options);

}  // namespace normrun
