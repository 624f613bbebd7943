// What the tests of ops share. Each check is written once, and runs on the host, the twin and a GPU.
#pragma once

#include <spdlog/fmt/fmt.h>

#include <cstring>

#include "support/catch.hpp"
#include "support/checks.hpp"

namespace testing {

using Numbers = std::vector<double>;
using Ranges = decltype(normrun::Options::dims);

/// A device, and how to get it.
struct Where {
  normrun::CompileOverrides overrides;
  std::string device = "auto";

  normrun::Job job(const normrun::Graph& graph, const Ranges& dims = {}) const {
    return job_on(overrides, graph, {.device = device, .dims = dims});
  }
};

inline Numbers numbers_in(const normrun::HostTensor& tensor) {
  Numbers numbers(tensor.elements());
  for (std::int64_t index = 0; index < tensor.elements(); ++index) numbers[index] = tensor.at(index);
  return numbers;
}

inline normrun::Extents integers_in(const normrun::HostTensor& tensor) {
  normrun::Extents integers(tensor.elements());
  for (std::int64_t index = 0; index < tensor.elements(); ++index) integers[index] = tensor.exactly_at(index).integer();
  return integers;
}

inline normrun::HostTensor int64_tensor(const normrun::Extents& shape, const normrun::Extents& values) {
  normrun::HostTensor tensor(normrun::DType::int64, shape);
  std::memcpy(tensor.bytes.data(), values.data(), tensor.bytes.size());
  return tensor;
}

/// Inputs that are not `given` are drawn.
inline normrun::HostTensors run_with(const normrun::Job& job, const normrun::HostTensors& given, int steps = 1) {
  normrun::BoundExecutor bound(job.plan(), job.sizes());
  bound.load(job.inputs());
  for (const auto& [name, tensor] : given) bound.upload(job.plan().slot(name), tensor);
  while (steps-- > 0) bound.executor().execute();
  return bound.outputs();
}

}  // namespace testing
