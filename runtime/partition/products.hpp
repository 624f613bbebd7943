// Finds the matrix products of a model that are worth running together with the work around them.
#pragma once

#include "backend/executable.hpp"
#include "partition/islands.hpp"

namespace normrun::partition {

/// With few rows, an island has all that lies between two ops of the host's, such as a layer from one attention to the
/// next. With many rows, it has a product, or those of a gate, and the work on its result.
std::vector<Island> find_product_islands(const ForeignGraph& graph);

/// Why the host should keep an island of products with this plan, or an empty text.
std::string why_host_multiplies(const PlanSummary& plan);

}  // namespace normrun::partition
