#include "backend/backend.hpp"

#include "base/error.hpp"
#include "ranks/mpi.hpp"

namespace normrun {

std::shared_ptr<const Ranks> HostBackend::join(const Communicator& communicator) const {
  if (communicator.mpi == 0) refuse("communicator", "the cpu and reference devices need an MPI communicator");
  return mpi::ranks_of(communicator.mpi);
}

}  // namespace normrun
