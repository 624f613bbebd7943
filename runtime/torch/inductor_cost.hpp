#pragma once

#include "partition/partition.hpp"

namespace normrun::torch {

/// A `partition::Objection` for Inductor, from the bytes that its kernels would move.
std::string why_inductor_wins(const partition::ForeignGraph& graph, const partition::Island& island,
                              const PlanSummary& plan, const std::function<bool(partition::OpId)>& is_taken);

}  // namespace normrun::torch
