// Small kernels first work out the step's scalars: those of all parameters, and for AdamW those of each one.
#include "optim/update.hpp"

#include "base/algorithms.hpp"
#include "base/dtype.hpp"
#include "base/text.hpp"
#include "grad/update_rules.hpp"

namespace normrun::optim {
namespace {

/// As many as a kernel's arguments hold, with all options on.
constexpr int updates_a_launch = 17;
constexpr int counts_a_launch = 26;

/// The scratch has pairs of scalars: the gradients' factor with the decay's, and then each parameter's corrections.
constexpr std::int64_t pair_pitch = 2 * scratch_pitch;

/// The settings are the graphs' inputs, and not their constants: schedules change them at every step.
class Updater {
 public:
  Updater(const TensorLists& lists, const UpdateSettings& settings, const double* scratch)
      : lists_(lists),
        is_adamw_(settings.optimizer == Optimizer::adamw),
        scratch_(scratch),
        numbers_(settings.numbers),
        scalars_(settings.scalars),
        plans_(lists) {
    numbers_["sign"] = numbers_.at("maximize") != 0 ? -1 : 1;
    for (const std::string name : {"beta1", "beta2", "dampening"}) {
      if (numbers_.contains(name)) numbers_["one_minus_" + name] = 1 - numbers_[name];
    }
    scalars_["gradient_factor"] = pair_at(0)[0];
    scalars_["decay_factor"] = pair_at(0)[1];
    for (const char* role : {"param", "grad", "exp_avg", "exp_avg_sq", "max_exp_avg_sq", "momentum"}) {
      if (lists.tensors.contains(role)) roles_.emplace_back(role);
    }
  }

  void run() {
    // This plan comes first, so that a failure to make it counts no step.
    ForEach& each = begin("update", &Updater::write_update, updates_a_launch, longest_piece, carrier_of(lists_.dtype));
    ForEach& factors = begin("factors", &Updater::write_factors, 1, 1, DType::float64);
    factors.add(1, pair_at(0));
    factors.finish();
    if (is_adamw_) count_steps();
    std::vector<const void*> tensors;
    for (int index = 0; index < count_of(lists_.lengths); ++index) {
      for (std::int64_t start = 0; start < lists_.lengths[index]; start += longest_piece) {
        tensors.clear();
        if (is_adamw_) append_all(tensors, pair_at(1 + index));
        for (const std::string& role : roles_) tensors.push_back(lists_.address(role, index, start));
        each.add(std::min(lists_.lengths[index] - start, longest_piece), tensors);
      }
    }
    each.finish();
  }

 private:
  bool is_nesterov() const { return !is_adamw_ && numbers_.at("nesterov") != 0; }

  std::array<const void*, 2> pair_at(int place) const {
    return {scratch_ + place * pair_pitch, scratch_ + place * pair_pitch + scratch_pitch};
  }

  ForEach& begin(const char* name, void (Updater::*write)(SetWriter&) const, int sets, std::int64_t most_length,
                 DType precision) {
    const std::string form = fmt::format("{} {} {} {}", name, is_nesterov(), join(roles_), join(keys_of(scalars_)));
    ForEach& each = plans_.begin(form, std::bind_front(write, this), sets, most_length, precision);
    for (const auto& [setting, number] : numbers_) each.share(setting, number);
    for (const auto& [setting, memory] : scalars_) each.share(setting, memory);
    return each;
  }

  /// All blocks of an update read their parameter's step, so an earlier kernel must count it.
  void count_steps() {
    // With a fixed length of 1, the sets would be one region, and one thread would take them in turn.
    ForEach& each = begin("count", &Updater::write_count, counts_a_launch, 2, DType::float64);
    for (int index = 0; index < count_of(lists_.lengths); ++index)
      each.add(1, std::array{lists_.address("step", index), pair_at(1 + index)[0], pair_at(1 + index)[1]});
    each.finish();
  }

  Json setting(SetWriter& set, const std::string& name) const {
    const bool is_scalers = name == "grad_scale" || name == "found_inf";
    return set.shared(name, is_scalers ? DType::float32 : DType::float64, !scalars_.contains(name));
  }

  /// Returns `next`. GradScaler skips a step whose gradients have overflowed.
  Json update_unless_skipped(SetWriter& set, const Json& input, const Json& next) const {
    NodeWriter& nodes = set.nodes();
    const auto is_skipped = [&] { return nodes.apply("ne", {setting(set, "found_inf"), 0}); };
    set.update(input, scalars_.contains("found_inf") ? nodes.apply("where", {is_skipped(), input, next}) : next);
    return next;
  }

  void write_factors(SetWriter& set) const {
    NodeWriter& nodes = set.nodes();
    Json factor = setting(set, "sign");
    if (scalars_.contains("grad_scale")) factor = nodes.apply("div", {factor, setting(set, "grad_scale")});
    if (scalars_.contains("grad_norm")) {
      const Json clipping = write_clip_factor(nodes, setting(set, "grad_norm"), setting(set, "max_grad_norm"));
      factor = nodes.apply("mul", {factor, clipping});
    }
    set.output("gradient", factor, DType::float64);
    set.output("decay", write_decay_factor(nodes, setting(set, "lr"), setting(set, "weight_decay")), DType::float64);
  }

  void write_count(SetWriter& set) const {
    const Json before = set.input("step", DType::float32, Json::array({set.length()}));
    const Json step = update_unless_skipped(set, before, set.nodes().apply("add", {before, 1}));
    const BiasCorrections corrections =
        write_bias_corrections(set.nodes(), step, setting(set, "lr"), setting(set, "beta1"), setting(set, "beta2"));
    set.output("step_size", corrections.step_size, DType::float64);
    set.output("deviation_factor", corrections.deviation_factor, DType::float64);
  }

  void write_update(SetWriter& set) const {
    const auto term = [&](const char* name) { return setting(set, name); };
    const auto own = [&](const char* name) {
      return is_adamw_ ? set.input(name, DType::float64, Json::array()) : Json();
    };
    const BiasCorrections corrections{own("step_size"), own("deviation_factor")};
    std::map<std::string, Json> tensors;
    for (const std::string& role : roles_) tensors[role] = set.input(role, lists_.dtype, Json::array({set.length()}));
    const Json gradient = set.nodes().apply("mul", {tensors["grad"], term("gradient_factor")});
    const StateUpdate update_state = [&](const std::string& role, const auto& next) {
      return update_unless_skipped(set, tensors.at(role), next(tensors.at(role)));
    };
    Json next;
    if (is_adamw_) {
      const AdamWTerms terms{.beta1 = {term("beta1"), term("one_minus_beta1")},
                             .beta2 = {term("beta2"), term("one_minus_beta2")},
                             .epsilon = term("eps"),
                             .corrections = corrections,
                             .decay_factor = term("decay_factor"),
                             .amsgrad = tensors.contains("max_exp_avg_sq")};
      next = write_adamw(set.nodes(), tensors["param"], gradient, terms, update_state);
    } else {
      SgdTerms terms{.rate = term("lr"), .weight_decay = term("weight_decay"), .nesterov = is_nesterov()};
      if (tensors.contains("momentum")) {
        terms.momentum = term("momentum");
        terms.gradient_share = term("one_minus_dampening");
      }
      next = write_sgd(set.nodes(), tensors["param"], gradient, terms, update_state);
    }
    update_unless_skipped(set, tensors["param"], next);
  }

  const TensorLists& lists_;
  bool is_adamw_;
  const double* scratch_;
  std::map<std::string, double> numbers_;
  std::map<std::string, const void*> scalars_;
  /// Of the lists whose tensors are as long as the parameters.
  std::vector<std::string> roles_;
  ListPlans plans_;
};

}  // namespace

std::int64_t count_scratch(const TensorLists& lists) { return (1 + count_of(lists.lengths)) * pair_pitch; }

void update(const TensorLists& lists, const UpdateSettings& settings, double* scratch) {
  Updater(lists, settings, scratch).run();
}

}  // namespace normrun::optim
