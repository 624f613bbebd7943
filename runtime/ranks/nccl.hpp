#pragma once

#include <memory>
#include <string>

#include "base/shared_library.hpp"
#include "ranks/ranks.hpp"

/// NCCL, loaded on first need. The few declarations used are stable in all of NCCL 2, so no header is needed.
namespace normrun::nccl {

LibraryInfo library_info();

/// `communicator` is an ncclComm_t.
std::shared_ptr<const Ranks> ranks_of(void* communicator);

constexpr int id_bytes = 128;

/// What one rank makes, and all bring to `join`.
std::string new_id();
/// A communicator on the calling thread's current GPU.
void* join(const std::string& id, int count, int rank);
void leave(void* communicator);

}  // namespace normrun::nccl
