#include "ranks/mpi.hpp"

#include <dlfcn.h>

#include <cstdlib>

#include "base/algorithms.hpp"
#include "base/dtype.hpp"
#include "base/error.hpp"

namespace normrun::mpi {
namespace {

/// One that the application has loaded comes first; then the family whose launcher started this process.
std::vector<std::string> library_files() {
  std::vector<std::string> files{"libmpi.so.40", "libmpi.so.12", "libmpich.so.12"};
  if (std::getenv("PMI_RANK") != nullptr) std::swap(files.front(), files.back());  // NOLINT(concurrency-mt-unsafe)
  std::stable_partition(files.begin(), files.end(), SharedLibrary::is_loaded);
  return files;
}

struct Library {
  SharedLibrary library{"MPI", library_files(),
                        "several ranks need Open MPI or MPICH (on Debian and Ubuntu: openmpi-bin)",
                        SharedLibrary::Symbols::global};

  /// Open MPI's constants are addresses; MPICH's are numbers that its ABI fixes. A program that names such a constant
  /// holds its own copy, which the library then uses too, so the search starts in the program.
  Handle constant(const char* in_open_mpi, Handle in_mpich) const {
    return library.has(in_open_mpi) ? reinterpret_cast<Handle>(dlsym(RTLD_DEFAULT, in_open_mpi)) : in_mpich;
  }

  Handle world = constant("ompi_mpi_comm_world", 0x44000000);
  Handle byte = constant("ompi_mpi_byte", 0x4c00010d);
  Handle float32 = constant("ompi_mpi_float", 0x4c00040a);
  Handle float64 = constant("ompi_mpi_double", 0x4c00080b);
  Handle sum = constant("ompi_mpi_op_sum", 0x58000003);

  SharedFunction<int(int*, char***, int, int*)> init{library, "MPI_Init_thread"};
  SharedFunction<int(char*, int*)> version{library, "MPI_Get_library_version"};
  SharedFunction<int(int*)> initialized{library, "MPI_Initialized"};
  SharedFunction<int()> finalize{library, "MPI_Finalize"};
  SharedFunction<int(Handle, int)> abort{library, "MPI_Abort"};
  SharedFunction<int(Handle, int*)> rank{library, "MPI_Comm_rank"};
  SharedFunction<int(Handle, int*)> size{library, "MPI_Comm_size"};
  SharedFunction<int(const void*, void*, int, Handle, Handle, Handle)> all_reduce{library, "MPI_Allreduce"};
  SharedFunction<int(const void*, int, Handle, void*, int, Handle, Handle)> all_gather{library, "MPI_Allgather"};
};

const Library& library() {
  static const Library instance;
  return instance;
}

void check(int result, const char* action) {
  if (result != 0) fail("MPI", "could not {} (error {})", action, result);
}

class MpiRanks final : public Ranks {
 public:
  explicit MpiRanks(Handle communicator) : communicator_(communicator) {
    int started = 0;
    check(library().initialized(&started), "be queried");
    if (started == 0) refuse("communicator", "MPI has not been initialized");
    check(library().size(communicator, &count_), "count the ranks");
  }

  int count() const override { return count_; }

  void exchange(Collective collective, DType dtype, const void* from, void* to, std::int64_t elements,
                void* /*stream*/) const override {
    if (elements > INT32_MAX) refuse("all_reduce", "{} elements are over MPI's limit of 2^31 - 1", elements);
    const Handle type = dtype == DType::float64 ? library().float64 : library().float32;
    const auto length = static_cast<int>(elements);
    check(collective == Collective::sum ? library().all_reduce(from, to, length, type, library().sum, communicator_)
                                        : library().all_gather(from, length, type, to, length, type, communicator_),
          "reach the other ranks");
  }

 private:
  Handle communicator_;
  int count_ = 0;
};

}  // namespace

LibraryInfo library_info() {
  constexpr int longest_version = 8192;  // In MPICH; Open MPI's is shorter.
  std::string text(longest_version, '\0');
  int length = 0;
  check(library().version(text.data(), &length), "tell its version");
  std::ranges::replace(text, '\t', ' ');
  return {text.substr(0, std::min(text.find_first_of(",\n"), text.find('\0'))), library().library.file()};
}

std::shared_ptr<const Ranks> ranks_of(Handle communicator) { return std::make_shared<MpiRanks>(communicator); }

Handle start() {
  constexpr int main_thread_calls = 1;
  int provided = 0;
  check(library().init(nullptr, nullptr, main_thread_calls, &provided), "start");
  return library().world;
}

void finish() { check(library().finalize(), "finish"); }
void abort(Handle communicator, int status) { library().abort(communicator, status); }

int rank_in(Handle communicator) {
  int rank = 0;
  check(library().rank(communicator, &rank), "name this rank");
  return rank;
}

std::vector<std::string> gather(Handle communicator, const std::string& own) {
  const int count = MpiRanks(communicator).count();
  std::string all(own.size() * count, '\0');
  check(library().all_gather(own.data(), count_of(own), library().byte, all.data(), count_of(own), library().byte,
                             communicator),
        "reach the other ranks");
  return map_to_vector(indices(0, count), [&](int rank) { return all.substr(rank * own.size(), own.size()); });
}

}  // namespace normrun::mpi
