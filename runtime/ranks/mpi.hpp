#pragma once

#include <memory>
#include <string>

#include "base/shared_library.hpp"
#include "ranks/ranks.hpp"

/// MPI, loaded on first need. Open MPI and the MPICH family are told apart at run time, so no header is needed.
namespace normrun::mpi {

/// An MPI_Comm, which is a pointer in one family and an int in the other.
using Handle = std::uintptr_t;

LibraryInfo library_info();
std::shared_ptr<const Ranks> ranks_of(Handle communicator);

/// Starts MPI in this process, and returns MPI_COMM_WORLD.
Handle start();
void finish();
/// Ends all ranks.
void abort(Handle communicator, int status);
int rank_in(Handle communicator);
/// Every rank's bytes, which must be equally long, in rank order.
std::vector<std::string> gather(Handle communicator, const std::string& own);

}  // namespace normrun::mpi
