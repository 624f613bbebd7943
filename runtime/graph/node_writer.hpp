#pragma once

#include <map>
#include <set>

#include "base/json.hpp"

namespace normrun {

/// Appends nodes and tensors to a graph document, under names that it does not use yet.
/// An operand is a tensor's name or a number, as in the document.
class NodeWriter {
 public:
  NodeWriter(Json& document, std::set<std::string> taken) : document_(document), taken_(std::move(taken)) {}

  Json& document() { return document_; }
  /// New tensors are named after this.
  void set_stem(std::string stem) { stem_ = std::move(stem); }
  /// New nodes carry these keys too.
  void set_common_keys(Json keys) { common_keys_ = std::move(keys); }

  /// Returns false if the name is taken.
  bool claim(const std::string& name) { return taken_.insert(name).second; }
  std::string fresh_name(const std::string& stem);

  /// Adds a node with inputs in port order, and returns its first output.
  Json apply(const std::string& op, const std::vector<Json>& inputs, const Json& attributes = Json::object());
  void add_node(Json node);
  /// Gives the operand that name, which must be claimed: in place if it is a new tensor that nothing reads.
  void name_as(const Json& operand, const std::string& name);

 private:
  Json& document_;
  std::set<std::string> taken_;
  std::map<std::string, int> name_counts_;
  std::string stem_;
  Json common_keys_ = Json::object();
  /// The node of each new tensor that nothing reads yet.
  std::map<Json, std::size_t> unread_;
  std::map<Json, Json> renamed_;
};

}  // namespace normrun
