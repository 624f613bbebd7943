#include "graph/wiring.hpp"

#include <unordered_map>

#include "base/algorithms.hpp"
#include "base/error.hpp"
#include "base/text.hpp"

namespace normrun {
namespace {

using Producers = std::map<std::string, int>;

void check_updates(const Model& model) {
  std::map<std::string, std::string> updated_by;
  for (const auto& [name, spec] : model.outputs) {
    if (!spec.updates) continue;
    const std::string place = spec.place + R"(, "updates")";
    const auto input = model.inputs.find(*spec.updates);
    if (input == model.inputs.end()) refuse(place, "{}", unknown("input", *spec.updates, keys_of(model.inputs)));
    if (input->second.host || input->second.value) {
      refuse(place, "{} is a host scalar or a constant, and has no buffer to write into", quote(input->first));
    }
    if (const auto [first, is_new] = updated_by.emplace(input->first, name); !is_new) {
      refuse(place, "{} is already updated by {}", quote(input->first), quote(first->second));
    }
  }
}

Producers find_producers(const Model& model) {
  Producers producers;
  for (int index = 0; index < count_of(model.nodes); ++index) {
    const Node& node = model.nodes[index];
    for (const auto& name : node.outputs) {
      if (!name) continue;
      if (model.inputs.contains(*name)) {
        refuse(model.place_of(node), R"(it produces {}, which is an input; to overwrite an input, use "updates")",
               quote(*name));
      }
      if (const auto [first, is_new] = producers.emplace(*name, index); !is_new) {
        refuse(model.place_of(node), "{} is already produced by node {}; a tensor has one producer", quote(*name),
               model.nodes[first->second].title);
      }
    }
  }
  return producers;
}

void check_all_produced(const Model& model, const Producers& producers) {
  for (const Node& node : model.nodes) {
    for (std::size_t port = 0; port < node.inputs.size(); ++port) {
      const auto* name = std::get_if<std::string>(&node.inputs[port]);
      if (name == nullptr || model.inputs.contains(*name) || producers.contains(*name)) continue;
      std::vector<std::string> known = keys_of(model.inputs);
      append_all(known, keys_of(producers));
      refuse(model.place_of(node) + ", port " + node.port_of(port).name, "{}", unknown("tensor", *name, known));
    }
  }
  for (const TensorSpecs* specs : {&model.outputs, &model.intermediates}) {
    for (const auto& [name, spec] : *specs) {
      if (!producers.contains(name)) refuse(spec.place, "no node produces it{}", suggestion(name, keys_of(producers)));
    }
  }
}

/// A node on the path of the depth-first search, reached through `tensor`.
struct Visit {
  int node;
  const std::string* tensor;
  std::size_t next_port = 0;
};

[[noreturn]] void refuse_cycle(const Model& model, const std::vector<Visit>& path, int node,
                               const std::string& tensor) {
  constexpr std::size_t most_named = 20;
  std::vector<std::string> names{quote(tensor)};
  for (auto visit = path.rbegin(); visit->node != node; ++visit) {
    if (names.size() <= most_named) names.push_back(names.size() < most_named ? quote(*visit->tensor) : "...");
  }
  names.push_back(quote(tensor));
  refuse(model.place_of(model.nodes[node]), "it lies on a cycle: {}", join(names, " -> "));
}

}  // namespace

void check_declarations(const Model& model) {
  std::map<std::string, const TensorSpec*> declared;
  std::unordered_map<std::int64_t, std::string> uids;
  for (const TensorSpecs* specs : {&model.inputs, &model.intermediates, &model.outputs}) {
    for (const auto& [name, spec] : *specs) {
      if (!declared.emplace(name, &spec).second) {
        refuse(spec.place, "the name is declared twice; to return an input or a tensor again, use identity");
      }
      if (spec.uid && !uids.emplace(*spec.uid, name).second) {
        refuse(spec.place, "uid {} already belongs to {}", *spec.uid, quote(uids[*spec.uid]));
      }
    }
  }
  check_updates(model);
}

void sort_nodes(Model& model) {
  const Producers producers = find_producers(model);
  check_all_produced(model, producers);

  enum class State { unseen, on_path, done };
  std::vector<State> states(model.nodes.size(), State::unseen);
  std::vector<Node> sorted;
  std::vector<Visit> path;
  const auto enter = [&](const std::string& tensor, int node) {
    if (states[node] == State::on_path) refuse_cycle(model, path, node, tensor);
    if (states[node] == State::done) return;
    states[node] = State::on_path;
    path.push_back({node, &tensor});
  };
  for (const auto& [tensor, root] : producers) {
    for (enter(tensor, root); !path.empty();) {
      Node& node = model.nodes[path.back().node];
      if (path.back().next_port == node.inputs.size()) {
        states[path.back().node] = State::done;
        sorted.push_back(std::move(node));
        path.pop_back();
      } else if (const auto* name = std::get_if<std::string>(&node.inputs[path.back().next_port++])) {
        if (const auto producer = producers.find(*name); producer != producers.end())
          enter(producer->first, producer->second);
      }
    }
  }
  model.nodes = std::move(sorted);
}

}  // namespace normrun
