#pragma once

#include "base/json.hpp"
#include "graph/model.hpp"

namespace normrun {

/// The document of `Graph::grad`. `model` is what reading `document` gave.
Json differentiate(Json document, const Model& model, const std::vector<std::string>& of_words,
                   const std::vector<std::string>& wrt_words, const GradOptions& options);

}  // namespace normrun
