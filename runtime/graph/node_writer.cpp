#include "graph/node_writer.hpp"

#include <spdlog/fmt/fmt.h>

namespace normrun {

std::string NodeWriter::fresh_name(const std::string& stem) {
  std::string name = stem;
  while (!claim(name)) name = fmt::format("{}.{}", stem, ++name_counts_[stem]);
  return name;
}

Json NodeWriter::apply(const std::string& op, const std::vector<Json>& inputs, const Json& attributes) {
  Json result = fresh_name(stem_);
  Json node = {{"op", op}, {"inputs", Json(inputs)}, {"outputs", Json::array({result})}};
  node.update(attributes);
  add_node(std::move(node));
  return result;
}

void NodeWriter::add_node(Json node) {
  node.update(common_keys_);
  for (Json& input : node["inputs"]) {
    unread_.erase(input);
    if (renamed_.contains(input)) input = renamed_[input];
  }
  for (const Json& output : node["outputs"]) unread_[output] = document_["nodes"].size();
  document_["nodes"].push_back(std::move(node));
}

void NodeWriter::name_as(const Json& operand, const std::string& name) {
  const Json own = unread_.contains(operand) ? operand : apply("identity", {operand});
  Json& outputs = document_["nodes"][unread_.extract(own).mapped()]["outputs"];
  std::replace(outputs.begin(), outputs.end(), own, Json(name));
  renamed_[own] = name;
}

}  // namespace normrun
