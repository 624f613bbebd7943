#include "ranks/nccl.hpp"

#include "base/error.hpp"
#include "base/python_packages.hpp"

namespace normrun::nccl {
namespace {

struct Id {
  std::array<char, id_bytes> bytes;
};

constexpr int float32 = 7;
constexpr int float64 = 8;
constexpr int sum = 0;

std::vector<std::string> library_files() {
  std::vector<std::string> files = python_package_files("nvidia/nccl/lib", "libnccl.so.2");
  files.insert(files.begin(), "libnccl.so.2");
  return files;
}

struct Library {
  SharedLibrary library{"NCCL", library_files(),
                        "several ranks on GPUs need it, so install libnccl2, or in Python nvidia-nccl-cu12 or -cu13"};

  SharedFunction<int(int*)> version{library, "ncclGetVersion"};
  SharedFunction<const char*(int)> error_text{library, "ncclGetErrorString"};
  SharedFunction<int(Id*)> new_id{library, "ncclGetUniqueId"};
  SharedFunction<int(void**, int, Id, int)> init{library, "ncclCommInitRank"};
  SharedFunction<int(void*)> destroy{library, "ncclCommDestroy"};
  SharedFunction<int(void*, int*)> count{library, "ncclCommCount"};
  SharedFunction<int(const void*, void*, std::size_t, int, int, void*, void*)> all_reduce{library, "ncclAllReduce"};
  SharedFunction<int(const void*, void*, std::size_t, int, void*, void*)> all_gather{library, "ncclAllGather"};
};

const Library& library() {
  static const Library instance;
  return instance;
}

void check(int result, const char* action) {
  if (result != 0) fail("NCCL", "could not {}: {}", action, library().error_text(result));
}

class NcclRanks final : public Ranks {
 public:
  explicit NcclRanks(void* communicator) : communicator_(communicator) {
    check(library().count(communicator, &count_), "count the ranks");
  }

  int count() const override { return count_; }

  void exchange(Collective collective, DType dtype, const void* from, void* to, std::int64_t elements,
                void* stream) const override {
    const int type = dtype == DType::float64 ? float64 : float32;
    check(collective == Collective::sum ? library().all_reduce(from, to, elements, type, sum, communicator_, stream)
                                        : library().all_gather(from, to, elements, type, communicator_, stream),
          "reach the other ranks");
  }

 private:
  void* communicator_;
  int count_ = 0;
};

}  // namespace

LibraryInfo library_info() {
  int version = 0;
  check(library().version(&version), "tell its version");
  return {fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100), library().library.file()};
}

std::shared_ptr<const Ranks> ranks_of(void* communicator) { return std::make_shared<NcclRanks>(communicator); }

std::string new_id() {
  Id id{};
  check(library().new_id(&id), "start");
  return {id.bytes.begin(), id.bytes.end()};
}

void* join(const std::string& id, int count, int rank) {
  Id copied{};
  id.copy(copied.bytes.data(), copied.bytes.size());
  void* communicator = nullptr;
  check(library().init(&communicator, count, copied, rank), "join the other ranks");
  return communicator;
}

void leave(void* communicator) { check(library().destroy(communicator), "finish"); }

}  // namespace normrun::nccl
