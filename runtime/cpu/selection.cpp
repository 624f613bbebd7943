#include "cpu/selection.hpp"

#include "base/algorithms.hpp"
#include "base/error.hpp"

namespace normrun::cpu {
namespace {

/// The statement as a step of a microkernel that starts at the statement `first`.
Step step_of(const Statement& statement, int first, bool has_target) {
  const auto source = [&](int operand) {
    const Argument& argument = statement.arguments[operand];
    if (argument.kind == Argument::Kind::none) return Source::none;
    if (argument.kind == Argument::Kind::uniform) return Source::uniform;
    const bool is_within = argument.kind == Argument::Kind::result && argument.index >= first;
    return is_within ? static_cast<Source>(argument.index - first) : Source::vector;
  };
  return {statement.opcode, source(0), source(1), source(2), has_target};
}

class Selector {
 public:
  Selector(const std::vector<Statement>& statements, int streams, const CompiledMicrokernels& compiled)
      : statements_(statements),
        streams_(streams),
        last_readers_(statements.size(), -1),
        locations_(statements.size()),
        chain_{compiled, {}} {
    for (int index = 0; index < count_of(statements); ++index) {
      for (const Argument& argument : statements[index].arguments) {
        if (argument.kind == Argument::Kind::result) last_readers_[argument.index] = index;
      }
    }
  }

  Chain chain() && {
    const std::vector<int> choices = choose();
    for (int first = 0; first < count_of(statements_); first += microkernels_[choices[first]].length)
      add_link(choices[first], first);
    return std::move(chain_);
  }

 private:
  bool fits(const Microkernel& candidate, int first) const {
    const int end = first + candidate.length;
    for (int index = first; index < end; ++index) {
      if (index == count_of(statements_)) return false;
      const Statement& statement = statements_[index];
      const Step& step = candidate.steps[index - first];
      if (step.opcode != statement.opcode || (statement.is_unfusable && candidate.length > 1)) return false;
      if (step != step_of(statement, first, statement.target >= 0 || last_readers_[index] >= end)) return false;
    }
    return true;
  }

  /// Dynamic programming from the end: for each statement, the first microkernel of the cheapest cover from there on.
  std::vector<int> choose() const {
    std::vector<int> choices(statements_.size(), -1);
    std::vector<int> costs(statements_.size() + 1);
    for (int first = count_of(statements_) - 1; first >= 0; --first) {
      for (int number = 0; number < count_of(chain_.compiled.functions); ++number) {
        const Microkernel& candidate = microkernels_[number];
        if (!fits(candidate, first)) continue;
        const auto targets = std::ranges::count(candidate.steps, true, &Step::has_target);
        const int cost = 1 + static_cast<int>(targets) + costs[first + candidate.length];
        if (choices[first] >= 0 && cost >= costs[first]) continue;
        choices[first] = number;
        costs[first] = cost;
      }
      ensure(choices[first] >= 0, "no microkernel fits a statement");
    }
    return choices;
  }

  void add_link(int number, int first) {
    const int end = first + microkernels_[number].length;
    Chain::Link link{chain_.compiled.functions[number], {}};
    for (int index = first; index < end; ++index) {
      const Statement& statement = statements_[index];
      locations_[index] = statement.target >= 0         ? statement.target
                          : last_readers_[index] >= end ? take_slot(first, last_readers_[index])
                                                        : 0;
      StepArguments step{{}, locations_[index], statement.function};
      std::ranges::transform(statement.arguments, step.operands.begin(), [&](const Argument& argument) {
        return argument.kind == Argument::Kind::result ? locations_[argument.index] : argument.index;
      });
      link.arguments.push_back(step);
    }
    chain_.links.push_back(std::move(link));
  }

  /// Linear-scan allocation: reuses a slot whose last reader comes before the call that starts at `first`.
  int take_slot(int first, int last_reader) {
    auto slot = std::ranges::find_if(busy_until_, [&](int statement) { return statement < first; });
    if (slot == busy_until_.end()) slot = busy_until_.emplace(slot);
    *slot = last_reader;
    chain_.slots = count_of(busy_until_);
    return streams_ + static_cast<int>(slot - busy_until_.begin());
  }

  const std::span<const Microkernel> microkernels_ = all_microkernels();
  const std::vector<Statement>& statements_;
  const int streams_;
  /// By statement.
  std::vector<int> last_readers_;
  std::vector<int> locations_;
  /// By slot: its last reader so far.
  std::vector<int> busy_until_;
  Chain chain_;
};

}  // namespace

bool has_microkernel(const Statement& statement) {
  const Step step = step_of(statement, INT32_MAX, true);
  return std::ranges::any_of(all_microkernels(), [&](const Microkernel& candidate) {
    return candidate.length == 1 && candidate.steps[0] == step;
  });
}

Chain select_microkernels(const std::vector<Statement>& statements, int streams, const CompiledMicrokernels& compiled) {
  return Selector(statements, streams, compiled).chain();
}

}  // namespace normrun::cpu
