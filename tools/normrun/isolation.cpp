#include "isolation.hpp"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <cstring>
#include <list>
#include <system_error>

#include "base/algorithms.hpp"
#include "base/error.hpp"

namespace normrun::tool {
namespace {

using Work = std::function<Reply(int)>;

[[noreturn]] void fail_to(const char* action) {
  fail("", "could not {}: {}", action, std::generic_category().message(errno));
}

/// A reply travels as one line that begins with '+', or with '-' if it is the last.
[[noreturn]] void serve(int socket, const Work& work) noexcept {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  for (int task = 0; recv(socket, &task, sizeof(task), MSG_WAITALL) == sizeof(task);) {
    const Reply reply = work(task);
    const std::string line = (reply.is_last ? '-' : '+') + reply.text + '\n';
    if (send(socket, line.data(), line.size(), MSG_NOSIGNAL) != std::ssize(line)) break;
  }
  _exit(0);
}

class Child {
 public:
  explicit Child(const Work& work) {
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) fail_to("open a socket");
    static_cast<void>(std::fflush(nullptr));
    process_ = fork();
    if (process_ < 0) fail_to("start a process");
    close(ends[process_ == 0 ? 0 : 1]);
    if (process_ == 0) serve(ends[1], work);
    socket_ = ends[0];
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() {
    stop();
    close(socket_);
  }

  int socket() const { return socket_; }
  int task() const { return task_; }
  bool is_alive() const { return process_ > 0; }
  double seconds() const { return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count(); }

  void begin(int task) {
    task_ = task;
    start_ = std::chrono::steady_clock::now();
    received_.clear();
    send(socket_, &task, sizeof(task), MSG_NOSIGNAL);
  }

  /// Nothing while the task goes on.
  std::optional<Outcome> check(double most_seconds) {
    std::array<char, 4096> bytes{};
    ssize_t length = 0;
    while ((length = recv(socket_, bytes.data(), bytes.size(), MSG_DONTWAIT)) > 0)
      received_.append(bytes.data(), length);
    if (received_.ends_with('\n')) {
      if (received_[0] == '-') stop();
      return Outcome{Outcome::End::replied, received_.substr(1), seconds()};
    }
    if (length == 0 || (errno != EAGAIN && errno != EINTR)) {
      const int status = stop();
      return Outcome{Outcome::End::crashed,
                     WIFSIGNALED(status) ? fmt::format("its process ended by signal {} ({})", WTERMSIG(status),
                                                       strsignal(WTERMSIG(status)))  // NOLINT(concurrency-mt-unsafe)
                                         : fmt::format("its process ended with status {}", WEXITSTATUS(status)),
                     seconds()};
    }
    if (most_seconds == 0 || seconds() < most_seconds) return std::nullopt;
    stop();
    return Outcome{Outcome::End::timed_out, fmt::format("it took over {} s", most_seconds), seconds()};
  }

 private:
  int stop() {
    int status = 0;
    if (!is_alive()) return status;
    kill(process_, SIGKILL);
    waitpid(std::exchange(process_, -1), &status, 0);
    return status;
  }

  pid_t process_;
  int socket_;
  int task_ = -1;
  std::chrono::steady_clock::time_point start_;
  std::string received_;
};

}  // namespace

void run_isolated(int count, const Isolation& isolation, const Work& work,
                  const std::function<void(int, const Outcome&)>& finished) {
  constexpr int milliseconds_between_checks = 20;
  std::list<Child> children;
  for (int next = 0; next < count || !children.empty();) {
    while (next < count && count_of(children) < isolation.processes) children.emplace_back(work).begin(next++);
    auto sockets = map_to_vector(children, [](const Child& child) { return pollfd{child.socket(), POLLIN, 0}; });
    poll(sockets.data(), sockets.size(), milliseconds_between_checks);
    for (auto child = children.begin(); child != children.end();) {
      const std::optional<Outcome> outcome = child->check(isolation.most_seconds);
      if (outcome) finished(child->task(), *outcome);
      const bool is_done = outcome && (next == count || !child->is_alive());
      if (outcome && !is_done) child->begin(next++);
      child = is_done ? children.erase(child) : std::next(child);
    }
  }
}

}  // namespace normrun::tool
