#include "cpu/phrasing.hpp"

#include "base/algorithms.hpp"
#include "base/error.hpp"

namespace normrun::cpu {
namespace {

/// As a step of a phrase that starts with the statement `first`.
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

class Phraser {
 public:
  Phraser(const std::vector<Statement>& statements, int streams, const Loops& loops)
      : statements_(statements),
        streams_(streams),
        last_readers_(statements.size(), -1),
        homes_(statements.size()),
        routine_{loops, {}} {
    for (int index = 0; index < count_of(statements); ++index) {
      for (const Argument& argument : statements[index].arguments) {
        if (argument.kind == Argument::Kind::result) last_readers_[argument.index] = index;
      }
    }
  }

  Routine routine() && {
    const std::vector<int> choices = choose();
    for (int first = 0; first < count_of(statements_); first += phrases_[choices[first]].length)
      add_clause(choices[first], first);
    return std::move(routine_);
  }

 private:
  bool fits(const Phrase& candidate, int first) const {
    const int end = first + candidate.length;
    for (int index = first; index < end; ++index) {
      if (index == count_of(statements_)) return false;
      const Statement& statement = statements_[index];
      const Step& step = candidate.steps[index - first];
      if (step.opcode != statement.opcode || (statement.stands_alone && candidate.length > 1)) return false;
      if (step != step_of(statement, first, statement.target >= 0 || last_readers_[index] >= end)) return false;
    }
    return true;
  }

  /// For each statement, the phrase with which the cheapest cover of it and all later ones begins.
  std::vector<int> choose() const {
    std::vector<int> choices(statements_.size(), -1);
    std::vector<int> costs(statements_.size() + 1);
    for (int first = count_of(statements_) - 1; first >= 0; --first) {
      for (int number = 0; number < count_of(routine_.loops.functions); ++number) {
        const Phrase& candidate = phrases_[number];
        if (!fits(candidate, first)) continue;
        const auto targets = std::ranges::count(candidate.steps, true, &Step::has_target);
        const int cost = 1 + static_cast<int>(targets) + costs[first + candidate.length];
        if (choices[first] >= 0 && cost >= costs[first]) continue;
        choices[first] = number;
        costs[first] = cost;
      }
      ensure(choices[first] >= 0, "no loop fits a statement");
    }
    return choices;
  }

  void add_clause(int number, int first) {
    const int end = first + phrases_[number].length;
    Routine::Clause clause{routine_.loops.functions[number], {}};
    for (int index = first; index < end; ++index) {
      const Statement& statement = statements_[index];
      homes_[index] = statement.target >= 0         ? statement.target
                      : last_readers_[index] >= end ? take_slot(first, last_readers_[index])
                                                    : 0;
      Instruction instruction{{}, homes_[index], statement.function};
      std::ranges::transform(statement.arguments, instruction.operands.begin(), [&](const Argument& argument) {
        return argument.kind == Argument::Kind::result ? homes_[argument.index] : argument.index;
      });
      clause.code.push_back(instruction);
    }
    routine_.clauses.push_back(std::move(clause));
  }

  /// One that the clause which starts at `first` does not read.
  int take_slot(int first, int last_reader) {
    auto slot = std::ranges::find_if(busy_until_, [&](int statement) { return statement < first; });
    if (slot == busy_until_.end()) slot = busy_until_.emplace(slot);
    *slot = last_reader;
    routine_.slots = count_of(busy_until_);
    return streams_ + static_cast<int>(slot - busy_until_.begin());
  }

  const std::span<const Phrase> phrases_ = all_phrases();
  const std::vector<Statement>& statements_;
  const int streams_;
  /// By statement.
  std::vector<int> last_readers_;
  std::vector<int> homes_;
  /// By slot: its last reader so far.
  std::vector<int> busy_until_;
  Routine routine_;
};

}  // namespace

bool has_loop(const Statement& statement) {
  const Step step = step_of(statement, INT32_MAX, true);
  return std::ranges::any_of(
      all_phrases(), [&](const Phrase& candidate) { return candidate.length == 1 && candidate.steps[0] == step; });
}

Routine phrase(const std::vector<Statement>& statements, int streams, const Loops& loops) {
  return Phraser(statements, streams, loops).routine();
}

}  // namespace normrun::cpu
