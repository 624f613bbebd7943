// Each thing that can fail is made to fail in turn. A token counts the card's resources that are left alive.

#include <sys/resource.h>

#include <atomic>
#include <csignal>

#include "base/error.hpp"
#include "support/catch.hpp"
#include "support/checks.hpp"
#include "twin/gpu.hpp"
#include "twin/wrapped_gpu.hpp"

using namespace normrun;
using namespace testing;

namespace {

/// Two streams, a constant, a library call and a workspace.
Graph graph_with_everything() {
  Graph graph;
  const Tensor x = graph.input("x", {8, 2}, DType::float32);
  const Tensor weight = graph.input("weight", {2, 2}, DType::float32, {.value = std::vector<double>{1, 2, 3, 4}});
  graph.output("y", graph.tanh(graph.matmul(x, weight)), DType::float32);
  graph.output("z", graph.rmsnorm(graph.input("other", {64, 256}, DType::float32)).y, DType::float32);
  return graph;
}

/// Makes the first call fail, then the second, and so on until `action` gets through. Returns how many failed.
int fail_each_call(twin::Hooks& hooks, const std::function<void()>& action, const std::function<void()>& afterwards) {
  const auto resources = hooks.token.use_count();
  for (int failing = 0;; ++failing) {
    std::atomic<int> calls = 0;
    hooks.before_call = [&] {
      if (calls++ == failing) fail("the card", "call {} failed", failing);
    };
    std::string message;
    try {
      action();
    } catch (const Error& error) {
      CHECK(error.kind() == ErrorKind::resource);
      message = error.what();
    }
    hooks.before_call = [] {};
    CHECK(hooks.token.use_count() == resources);
    if (calls <= failing) return failing;
    CHECK(mentions(message, {"the card", "failed"}));
    afterwards();
  }
}

/// While it lives, no file can grow past that size.
class SmallDisk {
 public:
  explicit SmallDisk(rlim_t bytes) : handler_(std::signal(SIGXFSZ, SIG_IGN)) {
    getrlimit(RLIMIT_FSIZE, &before_);
    const rlimit limit{bytes, before_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &limit);
  }
  SmallDisk(const SmallDisk&) = delete;
  SmallDisk& operator=(const SmallDisk&) = delete;
  ~SmallDisk() {
    setrlimit(RLIMIT_FSIZE, &before_);
    static_cast<void>(std::signal(SIGXFSZ, handler_));
  }

 private:
  void (*handler_)(int);
  rlimit before_{};
};

}  // namespace

TEST_CASE("a failure while compiling leaves nothing behind", "[faults]") {
  twin::Hooks hooks;
  const CompileOverrides overrides = twin::wrapped(twin::idle_gpu(), hooks);
  const auto compile = [&] { Internals::compile(graph_with_everything(), {.cache = false}, overrides); };
  CHECK(fail_each_call(hooks, compile, compile) >= 6);
}

TEST_CASE("a failure while running leaves the plan and the executor usable", "[faults]") {
  twin::Hooks hooks;
  const Job job = job_on(twin::wrapped(twin::pretend_gpu(), hooks), graph_with_everything(), {.cache = false});
  REQUIRE(mismatch(job) == no_mismatch);
  const HostTensors wanted = job.run(1);
  CHECK(fail_each_call(
            hooks, [&] { job.run(1); }, [&] { CHECK(same_bits(job.run(1), wanted)); }) >= 12);

  BoundExecutor bound(job.plan(), job.sizes());
  bound.load(job.inputs());
  const auto execute = [&] { bound.executor().execute(); };
  CHECK(fail_each_call(hooks, execute, [&] {
          execute();
          CHECK(same_bits(bound.outputs(), wanted));
        }) >= 3);
}

TEST_CASE("a full disk leaves the old file whole", "[faults]") {
  const Job job = job_on(twin::idle_gpu(), graph_with_everything(), {.cache = false});
  const HostTensors one{{"y", HostTensor(DType::float32, {9000})}};
  const auto write_tensors = [&](const Path& file) { write_tensor_file(file, one); };
  const std::map<std::string, std::function<void(const Path&)>> writers{
      {"a.safetensors", write_tensors},
      {"a.npy", write_tensors},
      {"a.npz", write_tensors},
      {"a.plan", [&](const Path& file) { job.plan().save(file); }},
      {"a.json", [&](const Path& file) { job.source().graph.save(file); }}};
  for (const auto& [name, write] : writers) {
    const Folder folder;
    write(folder / name);
    const std::uintmax_t whole = std::filesystem::file_size(folder / name);
    write_file(folder / name, "old");
    for (const std::uintmax_t room : {std::uintmax_t{0}, whole / 2, whole - 1}) {
      std::string message;
      try {
        const SmallDisk disk(room);
        write(folder / name);
      } catch (const Error& error) {
        message = error.what();
      }
      CHECK(mentions(message, {name, "cannot be written"}));
      CHECK(read_file(folder / name, 100) == "old");
      CHECK(std::distance(std::filesystem::directory_iterator(folder.path()), {}) == 1);
    }
  }
}

TEST_CASE("a full disk does not stop a plan from being compiled", "[faults]") {
  const Folder folder;
  std::int64_t compiled = 0;
  {
    const SmallDisk disk(100);
    compiled =
        Internals::state_of(Internals::compile(graph_with_everything(), {.cache_dir = folder.path()}, twin::idle_gpu()))
            .compiled;
  }
  CHECK(compiled > 0);
}
