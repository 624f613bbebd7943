#include <unistd.h>

#include <CLI/CLI.hpp>
#include <charconv>
#include <csignal>
#include <normrun/log.hpp>
#include <sstream>

#include "base/algorithms.hpp"
#include "base/error.hpp"
#include "base/parallel.hpp"
#include "base/python_packages.hpp"
#include "base/text.hpp"
#include "commands.hpp"

namespace normrun::tool {
namespace {

/// What needs a second look before it goes into `Arguments`.
struct RawOptions {
  std::vector<std::string> dims;
  int threads = 0;
  bool verbose = false;
  bool sweep = false;
  int sweep_limit = 24;
};

void add_dim(Options& options, const std::string& text) {
  const std::string place = "--dim " + printable(text);
  const auto number = [&](std::string_view digits) {
    std::int64_t value = 0;
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value);
    if (error != std::errc() || end != digits.end()) refuse(place, "expected NAME=SIZE or NAME=LEAST..MOST");
    return value;
  };
  const std::size_t equals = text.rfind('=');
  const std::string size = equals == std::string::npos ? "" : text.substr(equals + 1);
  const std::size_t dots = size.find("..");
  const Range range(number(size.substr(0, dots)), number(dots == std::string::npos ? size : size.substr(dots + 2)));
  const Range first = options.dims.emplace(text.substr(0, equals), range).first->second;
  if (first.least != range.least || first.most != range.most)
    refuse(place, "an earlier --dim gives this symbol another size");
}

void add_shared_options(CLI::App& command, Arguments& arguments, RawOptions& raw) {
  Options& options = arguments.options;
  CLI::App& group = *command.add_option_group("Shared options");
  group.add_option("--device", options.device, "auto, cuda, cuda:N, cpu or reference");
  group.add_option("--dim", raw.dims, "NAME=SIZE or NAME=LEAST..MOST, for a symbol")->allow_extra_args(false);
  group.add_option("--cache-dir", options.cache_dir, "Default: $NORMRUN_CACHE_DIR, or normrun in the XDG cache folder");
  group.add_flag_callback(
      "--no-cache", [&] { options.cache = false; }, "Neither read nor write the cache");
  group.add_flag_callback(
      "--no-fuse", [&] { options.fuse = false; }, "Keep each node in kernels of its own");
  group.add_flag_callback(
      "--no-reuse", [&] { options.reuse = false; }, "Give each temporary its own workspace bytes");
  group.add_flag("--tune", options.tune, "Use the tuned plan from the cache, or tune now");
  group.add_option("--streams", options.streams, "The most CUDA streams to use (default 8)");
  group.add_option("--sms", options.sms, "Plan for at most this many of the GPU's SMs (default: all)")
      ->check(CLI::Range(1, 4096));
  group.add_option("--threads", raw.threads, "The most CPU threads to use (default: all)")->check(CLI::Range(1, 4096));
  group.add_flag("--json", arguments.json, "Print JSON");
  group.add_flag("-v,--verbose", raw.verbose, "Log cache misses, and each kernel's registers");
}

void add_checks(CLI::App& command, Arguments& arguments) {
  command.add_flag("--paranoid", arguments.paranoid,
                   "Also run in poisoned, guarded and misaligned memory, and compare the bits");
  command.add_flag("--check-finite", arguments.check_finite, "Name the first node that makes a NaN or an infinity");
}

void add_corpus_options(CLI::App& command, Arguments& arguments) {
  CorpusArguments& corpus = arguments.corpus;
  const auto choose_shard = [&](const std::string& text) {
    const char* const end = text.data() + text.size();
    const char* const slash = std::from_chars(text.data(), end, corpus.shard).ptr;
    if (slash == text.data() || *slash != '/' || slash + 1 == end ||
        std::from_chars(slash + 1, end, corpus.shards).ptr != end || corpus.shard < 1 || corpus.shard > corpus.shards)
      refuse("--shard " + printable(text), "expected K/N, with K from 1 to N");
  };
  command.add_option("DIR", arguments.paths, "Folders")->required();
  command.add_option("--filter", corpus.filters, "Only cases whose name holds this pattern")->allow_extra_args(false);
  command.add_option("--exclude", corpus.excluded, "No cases whose name holds this pattern")->allow_extra_args(false);
  command.add_option_function<std::string>("--shard", choose_shard, "K/N: the Kth of N equal parts");
  command.add_option("-j,--jobs", corpus.jobs, "Cases to run at once")->check(CLI::Range(1, 256));
  command.add_option("--timeout", corpus.most_seconds, "Seconds for one case; 0 for no limit (default 300)")
      ->check(CLI::NonNegativeNumber);
  command.add_option("--junit", corpus.junit, "Write a JUnit XML report");
  command.add_option("--report", corpus.report, "Write a JSON report, with timings");
  command.add_option("--baseline", corpus.baseline, "Flag the cases that are slower than in this JSON report");
  command.add_flag("--record", corpus.record, "Write each case's expected file, from the reference device");
  add_checks(command, arguments);
}

void add_run_options(CLI::App& command, Arguments& arguments) {
  command
      .add_option("--input", arguments.inputs.specs, "FILE, NAME=FILE or NAME=FILE:KEY (.safetensors, .npy or .npz)")
      ->allow_extra_args(false);
  command.add_option("--set", arguments.inputs.settings, "NAME=VALUE: one number for an input, or a list with commas")
      ->allow_extra_args(false);
  command.add_option("--batches", arguments.inputs.batches, "Each step takes the next rows of this file's tensors");
  CLI::Option* const checkpoint = command.add_option(
      "--checkpoint", arguments.inputs.checkpoint, "Continue from this file if it exists, and save the state into it");
  command.add_option("--checkpoint-every", arguments.checkpoint_every, "Also save after every Nth step")
      ->check(CLI::Range(std::int64_t{1}, INT64_MAX))
      ->needs(checkpoint);
  command.add_option("--output", arguments.output, "Write the outputs here");
  command.add_option("--expect", arguments.expect, "Compare the outputs with this file");
  command.add_flag("--verify", arguments.verify, "Compare the outputs with the reference device's");
  command.add_option("--rtol", arguments.tolerance.rtol, "Relative tolerance, in place of the dtype's")
      ->check(CLI::NonNegativeNumber);
  command.add_option("--atol", arguments.tolerance.atol, "Absolute tolerance, in place of the dtype's")
      ->check(CLI::NonNegativeNumber);
  command.add_option("--steps", arguments.steps, "Repeat the run, carrying updates")
      ->check(CLI::Range(std::int64_t{1}, INT64_MAX));
  command.add_option("--resume", arguments.inputs.resume,
                     "Take the trained and updated inputs from an earlier run's --output");
  command.add_option("--watch", arguments.watched, "Print this scalar output as the steps go")->allow_extra_args(false);
  command.add_option("--watch-every", arguments.watch_every, "Steps between two such lines (default 1)")
      ->check(CLI::Range(std::int64_t{1}, INT64_MAX));
  command.add_option("--seed", arguments.inputs.seed, "For the inputs that are drawn");
  add_checks(command, arguments);
  command.add_option("--trace", arguments.trace, "Write a timeline of the last step, for Perfetto");
}

void add_grad_options(CLI::App& command, Arguments& arguments) {
  GradOptions& options = arguments.grad;
  command.add_option("--of", arguments.of, "Outputs, with commas between")->required()->allow_extra_args(false);
  command.add_option("--wrt", arguments.wrt, "Inputs, with commas between; * stands for any text")
      ->required()
      ->allow_extra_args(false);
  command.add_option("--output", arguments.output, "The new graph file")->required();
  command.add_flag("--backward-only", options.backward_only, "Drop the graph's own outputs");
  command.add_option("--clip-norm", options.clip_norm, "Scale the gradients down to this norm, taken over all of them");
  const auto choose = [&](const std::string& name) {
    options.optimizer = name == "sgd" ? Optimizer::sgd : Optimizer::adamw;
  };
  CLI::Option* const optimizer = command
                                     .add_option_function<std::string>(
                                         "--optimizer", choose, "Update the inputs, in place of giving their gradients")
                                     ->transform(CLI::IsMember({"sgd", "adamw"}, CLI::ignore_case));
  for (const auto& [name, value] : {std::pair("--learning-rate", &options.learning_rate),
                                    {"--weight-decay", &options.weight_decay},
                                    {"--momentum", &options.momentum},
                                    {"--beta1", &options.beta1},
                                    {"--beta2", &options.beta2},
                                    {"--epsilon", &options.epsilon}}) {
    command.add_option(name, *value)->capture_default_str()->needs(optimizer);
  }
}

using Command = ExitStatus (*)(const Arguments&);

void declare_commands(CLI::App& app, Arguments& arguments, RawOptions& raw, Command& chosen) {
  const auto add = [&](const char* name, const char* summary, Command command) -> CLI::App& {
    CLI::App& subcommand = *app.add_subcommand(name, summary);
    subcommand.callback([&chosen, command] { chosen = command; });
    add_shared_options(subcommand, arguments, raw);
    return subcommand;
  };
  const auto with_defines = [&](CLI::App& command) -> CLI::App& {
    command.add_option("--define", arguments.defines, "NAME=VALUE, for one of the graph's defines")
        ->allow_extra_args(false);
    return command;
  };
  const auto with_graph = [&](CLI::App& command) -> CLI::App& {
    with_defines(command)
        .add_option("GRAPH", arguments.paths, "A graph file or a plan file")
        ->required()
        ->expected(1)
        ->allow_extra_args(false);
    return command;
  };
  const char* const arch_help = "Compile for a typical card of this kind, such as sm_90, with no GPU";

  add_run_options(with_graph(add("run", "Run a graph and summarize its outputs", run)), arguments);
  with_graph(add("check", "Validate a graph and print every tensor's shape and dtype", check));

  CLI::App& planning = with_graph(add("plan", "Show a graph's kernels, streams and memory", plan));
  planning.add_option("--arch", arguments.options.arch, arch_help);
  planning.add_option("--source", arguments.source_folder,
                      "Write the generated CUDA source and its headers into this folder");
  planning.add_option("--ranks", arguments.ranks, "Plan for this many ranks")->check(CLI::Range(1, 1 << 16));
  planning.add_option("--dot", arguments.dot, "Draw nodes, kernels and streams for Graphviz");

  CLI::App& timing = with_defines(add("bench", "Time graphs beside a copy of the same bytes", bench));
  timing.add_option("GRAPH", arguments.paths, "Graph files or plan files")->required();
  timing
      .add_option("--schedule", arguments.schedules,
                  "As plan prints it, for the largest kernel; or K:TEXT for kernel K")
      ->allow_extra_args(false);
  timing.add_flag("--sweep", raw.sweep, "Also time the other schedules of the largest kernel");
  timing.add_option("--sweep-limit", raw.sweep_limit, "How many of them, the most promising first (default 24)")
      ->check(CLI::PositiveNumber);

  CLI::App& tuning =
      with_defines(add("tune", "Time the likeliest schedules and cuts, and keep the fastest for --tune", tune));
  tuning.add_option("GRAPH", arguments.paths, "Graph files or plan files")->required();
  tuning.add_option("--candidates", arguments.candidates, "Schedules to time for each large kernel (default 16)")
      ->check(CLI::Range(1, 10000));
  tuning.add_option("--output", arguments.output, "Also write the tuned plan file");

  add_corpus_options(add("corpus", "Run every case folder below each DIR", corpus), arguments);

  CLI::App& compiling = with_graph(add("compile", "Write a plan file, which runs with the driver alone", compile));
  compiling.add_option("--arch", arguments.options.arch, arch_help);
  compiling.add_option("--output", arguments.output, "The plan file")->required();

  add_grad_options(with_graph(add("grad", "Write a graph that also gives gradients", grad)), arguments);
  CLI::App& importing = add("import", "Turn the JSON of cuDNN's frontend into a graph file", import_graph);
  importing.add_option("FILE", arguments.paths, "What graph.print() wrote")
      ->required()
      ->expected(1)
      ->allow_extra_args(false);
  importing.add_option("--output", arguments.output, "The graph file")->required();

  add("cache", "List or clear the cache", cache)
      .add_option("ACTION", arguments.action)
      ->required()
      ->check(CLI::IsMember({"list", "clear"}));
  add("doctor", "Show the devices and libraries that would be used, and try each device", doctor);
  CLI::App& op_list = add("ops", "List the ops with their ports and attributes", ops);
  op_list.add_flag("--schema", arguments.schema, "Print the JSON Schema of graph files");
  op_list.add_flag("--signatures", arguments.signatures, "Print the op table as JSON, to generate bindings from");
  app.require_subcommand(1);
}

void print_log(LogLevel level, std::string_view message) {
  fmt::print(stderr, "{}{}\n", level == LogLevel::warning ? "warning: " : "", message);
}

/// A file that goes to standard output must be all that its reader gets, so the report then goes to standard error.
void reserve_standard_output(Arguments& arguments) {
  std::vector files{&arguments.output, &arguments.trace, &arguments.dot, &arguments.corpus.junit,
                    &arguments.corpus.report};
  std::erase_if(files, [](const Path* file) { return *file != "/dev/stdout"; });
  if (files.empty() || arguments.json) return;
  const int reserved = dup(STDOUT_FILENO);
  if (reserved < 0 || dup2(STDERR_FILENO, STDOUT_FILENO) < 0) fail("standard output", "cannot be written");
  for (Path* file : files) *file = fmt::format("/dev/fd/{}", reserved);
}

/// The wheel's launcher sets this to Python's `sys.path`.
void use_python_packages() {
  const char* const path = std::getenv("NORMRUN_PYTHON_PATH");  // NOLINT(concurrency-mt-unsafe)
  std::istringstream text(path != nullptr ? path : "");
  std::vector<std::string> folders;
  for (std::string folder; std::getline(text, folder, ':');) folders.push_back(folder);
  set_python_path(folders);
}

int run_command_line(int count, char** words) {
  CLI::App app("Runs normalization graphs as fused CUDA kernels.", "normrun");
  app.set_version_flag("--version", NORMRUN_VERSION);
  Arguments arguments;
  arguments.program = words[0];
  RawOptions raw;
  Command command = nullptr;
  declare_commands(app, arguments, raw, command);
  const auto names =
      map_to_vector(app.get_subcommands({}), [](const CLI::App* subcommand) { return subcommand->get_name(); });
  if (count > 1 && words[1][0] != '-' && !contains(names, words[1]))
    refuse("", "{}", unknown("command", words[1], names));
  try {
    app.parse(count, words);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? done : bad_input;
  }
  set_log_handler(raw.verbose ? LogLevel::debug : LogLevel::info, print_log);
  if (raw.threads != 0) limit_threads(raw.threads);
  arguments.options.threads = raw.threads;
  for (const std::string& dim : raw.dims) add_dim(arguments.options, dim);
  arguments.sweep = raw.sweep ? raw.sweep_limit : 0;
  use_python_packages();
  reserve_standard_output(arguments);
  const ExitStatus status = command(arguments);
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) fail("standard output", "cannot be written");
  return status;
}

int report(const char* message, ExitStatus status) {
  static_cast<void>(std::fprintf(stderr, "error: %s\n", message));
  return status;
}

}  // namespace
}  // namespace normrun::tool

normrun::tool::ExitStatus normrun::tool::status_for(const std::exception& error) {
  const auto* own = dynamic_cast<const Error*>(&error);
  return own != nullptr && own->kind() == ErrorKind::bad_input ? bad_input : resource_failed;
}

int main(int count, char** words) {
  using namespace normrun::tool;
  // A limit on the size of files then fails the write, as a full disk does.
  static_cast<void>(std::signal(SIGXFSZ, SIG_IGN));
  try {
    return run_command_line(count, words);
  } catch (const std::bad_alloc&) {
    return report("out of memory", resource_failed);
  } catch (const std::exception& error) {
    return report(error.what(), status_for(error));
  }
}
