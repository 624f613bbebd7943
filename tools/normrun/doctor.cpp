#include "base/error.hpp"
#include "base/text.hpp"
#include "commands.hpp"
#include "cpu/blas.hpp"
#include "cpu/cpu.hpp"
#include "cuda/driver/gpu.hpp"
#include "cuda/driver/toolkit.hpp"
#include "harness/against_reference.hpp"
#include "ranks/mpi.hpp"
#include "ranks/nccl.hpp"
#include "table.hpp"

namespace normrun::tool {
namespace {

struct Finding {
  std::string name;
  LibraryInfo info{};
  /// Why it cannot be used, and what to do; empty if it can.
  std::string problem{};
};

struct DeviceTrial {
  std::string name;
  std::string description{};
  std::optional<cuda::Target> target{};
  ExitStatus status = done;
  std::string problem{};
};

Finding look_for(const std::string& name, const std::function<LibraryInfo()>& load) {
  try {
    return {name, load()};
  } catch (const Error& error) {
    return {name, {}, error.what()};
  }
}

Graph trial_graph() {
  Graph graph;
  const Tensor x = graph.input("x", {64, 768}, DType::float32);
  graph.output("y", graph.layernorm(x, graph.input("scale", {768}, DType::float32)).y, DType::float32);
  return graph;
}

/// Without the cache, which could hide a broken compiler. `ordinal` is a GPU's, or nothing for the cpu.
DeviceTrial try_device(std::optional<int> ordinal, const Options& given) {
  DeviceTrial trial{ordinal ? fmt::format("cuda:{}", *ordinal) : "cpu"};
  try {
    if (ordinal) trial.target = cuda::open_gpu(*ordinal)->target();
    trial.description = ordinal ? cuda::open_gpu(*ordinal)->description() : cpu::Processor(given.threads).description();
    const Job job({trial_graph(), {.device = trial.name, .cache = false, .threads = given.threads, .sms = given.sms}});
    for (const Comparison& comparison : compare_with_reference(job, job.run(1), 1, {})) {
      if (comparison.failure.empty()) continue;
      trial.status = comparison_failed;
      trial.problem = "a layernorm differs from the reference: " + comparison.failure;
    }
  } catch (const Error& error) {
    trial.status = resource_failed;
    trial.problem = error.what();
  }
  return trial;
}

struct Diagnosis {
  std::vector<Finding> libraries;
  std::vector<DeviceTrial> devices;
};

Diagnosis diagnose(const Options& options) {
  Finding driver = look_for("driver", cuda::driver_library);
  int gpus = 0;
  try {
    if (driver.problem.empty()) gpus = cuda::count_gpus();
  } catch (const Error& error) {
    driver.problem = std::string(error.what()) + "; see whether nvidia-smi lists a GPU, and CUDA_VISIBLE_DEVICES";
  }
  Diagnosis diagnosis{{driver}, {try_device(std::nullopt, options)}};
  std::map<int, cuda::Target> targets;
  for (int ordinal = 0; ordinal < gpus; ++ordinal) {
    const DeviceTrial& trial = diagnosis.devices.emplace_back(try_device(ordinal, options));
    if (trial.target) targets.emplace(trial.target->arch, *trial.target);
  }
  // With no GPU, NVRTC still serves --arch.
  if (targets.empty()) targets.emplace(90, cuda::typical_target("sm_90"));
  for (const auto& entry : targets) {
    diagnosis.libraries.push_back(look_for(targets.size() == 1 ? "NVRTC" : "NVRTC for " + entry.second.name(),
                                           [&] { return cuda::nvrtc_library(entry.second); }));
  }
  diagnosis.libraries.insert(diagnosis.libraries.end(),
                             {look_for("cuBLASLt", cuda::cublaslt_library), look_for("NCCL", nccl::library_info),
                              look_for("MPI", mpi::library_info), look_for("oneDNN", cpu::onednn_library),
                              look_for("BLAS", cpu::blas_library)});
  return diagnosis;
}

Json diagnosis_to_json(const Diagnosis& diagnosis) {
  const auto or_null = [](const std::string& text) { return text.empty() ? Json() : Json(text); };
  Json report = {{"version", NORMRUN_VERSION}};
  for (const Finding& library : diagnosis.libraries) {
    report["libraries"][library.name] = {{"version", or_null(library.info.version)},
                                         {"file", or_null(library.info.file)},
                                         {"problem", or_null(library.problem)}};
  }
  for (const DeviceTrial& device : diagnosis.devices) {
    Json& entry = report["devices"][device.name];
    entry = {{"description", or_null(device.description)},
             {"passed", device.status == done},
             {"problem", or_null(device.problem)}};
    if (device.target) entry.update({{"arch", device.target->name()}, {"sms", device.target->sm_count}});
  }
  return report;
}

void print_diagnosis(const Diagnosis& diagnosis) {
  std::vector<Row> libraries{{"normrun", NORMRUN_VERSION}};
  std::vector<Row> devices{{}};
  std::vector<Row> problems{{}};
  for (const Finding& library : diagnosis.libraries) {
    libraries.push_back(
        {library.name, library.info.file.empty() ? "missing" : library.info.version, library.info.file});
    if (!library.problem.empty()) problems.push_back({library.name + ":", library.problem});
  }
  for (const DeviceTrial& device : diagnosis.devices) {
    const std::string size =
        device.target ? fmt::format(", {}, {} SMs", device.target->name(), device.target->sm_count) : "";
    devices.push_back({(device.description.empty() ? device.name : device.description) + size,
                       device.status == done ? "ran a layernorm correctly" : "FAILED"});
    if (!device.problem.empty()) problems.push_back({device.name + ":", device.problem});
  }
  print_table(libraries);
  print_table(devices);
  if (problems.size() > 1) print_table(problems);
}

}  // namespace

ExitStatus doctor(const Arguments& arguments) {
  const Diagnosis diagnosis = diagnose(arguments.options);
  arguments.json ? print_json(diagnosis_to_json(diagnosis)) : print_diagnosis(diagnosis);
  return std::ranges::max(diagnosis.devices, {}, &DeviceTrial::status).status;
}

}  // namespace normrun::tool
