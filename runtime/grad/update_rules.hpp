// The formulas of PyTorch's optimizers, as nodes.
#pragma once

#include <functional>

#include "graph/node_writer.hpp"

namespace normrun {

/// Replaces the parameter's state of that role, such as "exp_avg", by `next` of it, and returns the new state.
using StateUpdate = std::function<Json(const std::string& role, const std::function<Json(const Json&)>& next)>;

/// In these structures, each term is a number or the name of a scalar. A null one is left out of the formula.
struct SgdTerms {
  Json rate;
  Json weight_decay{};
  Json momentum{};
  /// 1 - dampening.
  Json gradient_share{};
  bool nesterov = false;
};

/// The terms of AdamW that follow from the step's number.
struct BiasCorrections {
  Json step_size;
  Json deviation_factor;
};

struct AdamWTerms {
  /// What an average keeps of its past, and 1 minus that.
  struct Beta {
    Json kept;
    Json taken;
  };

  Beta beta1;
  Beta beta2;
  Json epsilon;
  BiasCorrections corrections;
  Json decay_factor;
  bool amsgrad = false;
};

/// `step` counts from 1. The writer's nodes must compute in float64: in float32, 1 - beta^step would lose most of its
/// digits at first.
BiasCorrections write_bias_corrections(NodeWriter& writer, const Json& step, const Json& rate, const Json& beta1,
                                       const Json& beta2);
/// What AdamW's weight decay leaves of a parameter.
Json write_decay_factor(NodeWriter& writer, const Json& rate, const Json& weight_decay);

/// These return the parameter's next value.
Json write_sgd(NodeWriter& writer, const Json& parameter, Json gradient, const SgdTerms& terms,
               const StateUpdate& update);
Json write_adamw(NodeWriter& writer, const Json& parameter, const Json& gradient, const AdamWTerms& terms,
                 const StateUpdate& update);

/// What `clip_grad_norm_` multiplies the gradients by.
Json write_clip_factor(NodeWriter& writer, const Json& norm, const Json& most);

}  // namespace normrun
