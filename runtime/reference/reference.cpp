#include "reference/reference.hpp"

namespace normrun::reference {
namespace {

class Interpreter final : public Executable {
 public:
  Interpreter(std::shared_ptr<const Program> program, Evaluate evaluate)
      : program_(std::move(program)),
        evaluate_(std::move(evaluate)),
        last_reader_(program_->instructions.size(), unused) {
    for (const ValueId collective : program_->collectives) last_reader_[collective] = collective;
    for (const Binding& binding : program_->bindings) {
      if (is_written(binding)) last_reader_[binding.value] = count_of(last_reader_);
    }
    for (ValueId value = count_of(last_reader_) - 1; value >= 0; --value) {
      if (last_reader_[value] == unused) continue;
      for (const ValueId operand : (*program_)[value].operands)
        last_reader_[operand] = std::max(last_reader_[operand], value);
    }
  }

  const PlanSummary& summary() const override { return summary_; }
  std::unique_ptr<Runner> make_runner() const override { return std::make_unique<Run>(*this); }

  std::int64_t scratch_bytes() const override {
    const Extents sizes = program_->largest_sizes();
    std::vector<std::int64_t> freed_after(last_reader_.size() + 1);
    std::int64_t live = 0;
    std::int64_t peak = 0;
    for (ValueId value = 0; value < count_of(last_reader_); ++value) {
      if (last_reader_[value] == unused) continue;
      const std::int64_t bytes = element_count((*program_)[value].shape).value(sizes) * 8;
      freed_after[last_reader_[value]] += bytes;
      peak = std::max(peak, live + bytes);
      live += bytes - freed_after[value];
    }
    return peak;
  }

 private:
  static constexpr ValueId unused = -1;

  struct Run final : Runner {
    explicit Run(const Interpreter& owner) : interpreter(owner) {}
    void run(const Call& call) override { interpreter.run(call); }
    std::vector<Interval> trace(const Call& call) override {
      run(call);
      return {};
    }
    const Interpreter& interpreter;
  };

  /// An empty output can come from statistics that are not empty, and that would take long.
  bool is_written(const Binding& binding) const {
    return binding.role == Binding::Role::output && element_count(binding.shape).value(program_->largest_sizes()) != 0;
  }

  void run(const Call& call) const {
    const Program& program = *program_;
    std::vector<Array> values(last_reader_.size());
    for (ValueId value = 0; value < count_of(values); ++value) {
      if (last_reader_[value] == unused) continue;
      const Instruction& instruction = program[value];
      const auto operands = map_to_vector(instruction.operands, [&](ValueId operand) { return values[operand]; });
      values[value] =
          evaluate_ ? evaluate_(program, value, operands, call) : compute(program, instruction, operands, call);
      for (const ValueId operand : instruction.operands) {
        if (last_reader_[operand] == value) values[operand] = {};
      }
    }
    // Outputs are written last, so that updates take effect together.
    for (int index = 0; index < count_of(program.bindings); ++index) {
      const Binding& output = program.bindings[index];
      if (!is_written(output)) continue;
      write_output(output, values[output.value], static_cast<std::byte*>(call.pointers[output.updates.value_or(index)]),
                   call.sizes);
    }
  }

  std::shared_ptr<const Program> program_;
  Evaluate evaluate_;
  std::vector<ValueId> last_reader_;
  PlanSummary summary_;
};

class ReferenceBackend final : public HostBackend {
 public:
  explicit ReferenceBackend(Evaluate evaluate) : evaluate_(std::move(evaluate)) {}

  std::string name() const override { return "reference"; }

  CompileResult compile(const CompileRequest& request) const override {
    return {std::make_shared<Prepared>(
        Prepared{request.program, std::make_shared<Host>(name()), prepare(request.program, evaluate_)})};
  }

 private:
  Evaluate evaluate_;
};

}  // namespace

std::shared_ptr<const Backend> make_backend(Evaluate evaluate) {
  return std::make_shared<ReferenceBackend>(std::move(evaluate));
}

std::shared_ptr<const Executable> prepare(std::shared_ptr<const Program> program, Evaluate evaluate) {
  return std::make_shared<Interpreter>(std::move(program), std::move(evaluate));
}

}  // namespace normrun::reference
