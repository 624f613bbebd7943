#pragma once

#include "commands.hpp"
#include "session/job.hpp"

namespace normrun::tool {

/// How many processes mpirun or srun has started together with this one; 1 without any.
int launched_ranks();

/// This process among those that run one graph together. Alone, it starts neither MPI nor NCCL.
class World {
 public:
  explicit World(const Arguments& arguments);

  int rank() const { return rank_; }
  int count() const { return count_; }

  /// The arguments for this rank: its own files, its local GPU and the communicators.
  Arguments join(Arguments arguments);
  /// Refuses a job whose collectives would not meet those of the other ranks.
  void agree_on(const Job& job, const Arguments& arguments) const;
  /// Ends all ranks, since the others may be waiting for this one.
  void abort(const char* message, ExitStatus status) const;
  void leave() const;

 private:
  void agree_on(const char* what, const std::string& own) const;
  std::string local_device(const std::string& asked) const;

  int count_ = 1;
  int rank_ = 0;
  Communicator communicator_;
};

}  // namespace normrun::tool
