#include "cpu/selection.hpp"

#include <utility>

#include "base/algorithms.hpp"
#include "base/error.hpp"
#include "cpu/jit/jit.hpp"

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
  Selector(const std::vector<Statement>& statements, int streams, const CompiledMicrokernels& compiled, bool is_hot)
      : statements_(statements),
        streams_(streams),
        generates_(is_hot && jit::is_available(compiled)),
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
    const std::vector<Choice> choices = choose();
    for (int first = 0; first < count_of(statements_); first = choices[first].end) add_link(choices[first], first);
    return std::move(chain_);
  }

 private:
  /// The microkernel for the statements from some first one up to `end`.
  struct Choice {
    int end = 0;
    /// Its place in the catalog. Without one, it is generated.
    std::optional<int> number;
    /// Calls and memory writes, to the end of the chain.
    int cost = INT32_MAX;
  };

  bool has_target(int index, int end) const { return statements_[index].target >= 0 || last_readers_[index] >= end; }

  bool fits(const Microkernel& candidate, int first) const {
    const int end = first + candidate.length;
    for (int index = first; index < end; ++index) {
      if (index == count_of(statements_)) return false;
      const Statement& statement = statements_[index];
      const Step& step = candidate.steps[index - first];
      if (step.opcode != statement.opcode || (statement.is_unfusable && candidate.length > 1)) return false;
      if (step != step_of(statement, first, has_target(index, end))) return false;
    }
    return true;
  }

  /// The end of the longest run from `first` that one generated microkernel can take.
  int generated_end(int first) const {
    int sums = 0;
    int most_results = 0;
    bool stores = false;
    int end = first;
    for (; end < std::min(count_of(statements_), first + jit::max_steps); ++end) {
      const Statement& statement = statements_[end];
      sums += role_of(statement.opcode) == Role::horizontal ? 1 : 0;
      const auto live =
          std::count_if(&last_readers_[first], &last_readers_[end], [&](int last) { return last >= end; });
      most_results = std::max(most_results, static_cast<int>(live) + 1);
      if (!jit::supports(statement.opcode) || statement.is_unfusable || sums + most_results > jit::max_values) break;
      // Non-temporal stores that take turns leave their cache lines half written, which takes three times as long.
      if (role_of(statement.opcode) == Role::store && std::exchange(stores, true)) break;
    }
    return end;
  }

  /// Dynamic programming from the end: for each statement, the first microkernel of the cheapest cover from there on.
  std::vector<Choice> choose() const {
    std::vector<Choice> choices(statements_.size() + 1);
    choices.back().cost = 0;
    for (int first = count_of(statements_) - 1; first >= 0; --first) {
      const auto consider = [&](int end, std::optional<int> number) {
        int cost = 1 + choices[end].cost;
        for (int index = first; index < end; ++index) cost += has_target(index, end) ? 1 : 0;
        if (cost < choices[first].cost) choices[first] = {end, number, cost};
      };
      for (int number = 0; number < count_of(chain_.compiled.functions); ++number) {
        if (fits(microkernels_[number], first)) consider(first + microkernels_[number].length, number);
      }
      ensure(choices[first].number.has_value(), "no microkernel fits a statement");
      if (const int end = generates_ ? generated_end(first) : first; end > first) consider(end, std::nullopt);
    }
    return choices;
  }

  void add_link(const Choice& choice, int first) {
    std::vector<Step> steps;
    std::vector<StepArguments> arguments;
    for (int index = first; index < choice.end; ++index) {
      const Statement& statement = statements_[index];
      locations_[index] = statement.target >= 0                ? statement.target
                          : last_readers_[index] >= choice.end ? take_slot(first, last_readers_[index])
                                                               : 0;
      StepArguments step{{}, locations_[index], statement.function};
      std::ranges::transform(statement.arguments, step.operands.begin(), [&](const Argument& argument) {
        return argument.kind == Argument::Kind::result ? locations_[argument.index] : argument.index;
      });
      arguments.push_back(step);
      steps.push_back(step_of(statement, first, has_target(index, choice.end)));
    }
    chain_.links.push_back(choice.number ? Chain::Link{chain_.compiled.functions[*choice.number], std::move(arguments)}
                                         : jit::generate(steps, arguments, chain_.compiled.group));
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
  const bool generates_;
  /// By statement.
  std::vector<int> last_readers_;
  std::vector<int> locations_;
  /// By slot: its last reader so far.
  std::vector<int> busy_until_;
  Chain chain_;
};

/// Whether a single-step microkernel takes the statement with its uniform arguments as they are.
bool has_microkernel(const Statement& statement) {
  const Step step = step_of(statement, INT32_MAX, true);
  return std::ranges::any_of(all_microkernels(), [&](const Microkernel& candidate) {
    return candidate.length == 1 && candidate.steps[0] == step;
  });
}

}  // namespace

Argument append_statement(std::vector<Statement>& statements, Statement statement) {
  std::array<Argument, 3>& arguments = statement.arguments;
  if (commutes(statement.opcode) && arguments[0] < arguments[1]) std::swap(arguments[0], arguments[1]);
  for (Argument& argument : arguments) {
    if (argument.kind == Argument::Kind::uniform && !has_microkernel(statement))
      argument = append_statement(statements, {Opcode::copy, {argument}});
  }
  statements.push_back(statement);
  return {Argument::Kind::result, count_of(statements) - 1};
}

Chain select_microkernels(const std::vector<Statement>& statements, int streams, const CompiledMicrokernels& compiled,
                          bool is_hot) {
  return Selector(statements, streams, compiled, is_hot).chain();
}

}  // namespace normrun::cpu
