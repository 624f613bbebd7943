#pragma once

#include "backend/backend.hpp"

namespace normrun::cuda {

/// For the GPU of that number. Throws, saying why, if it cannot be used.
std::shared_ptr<const Backend> make_backend(int ordinal);
/// For a typical GPU of an architecture such as "sm_90". Its plans can be saved, and not run.
std::shared_ptr<const Backend> make_backend(const std::string& arch);

}  // namespace normrun::cuda
