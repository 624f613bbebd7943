#pragma once

#include "api/internals.hpp"

namespace twin {

struct Hooks {
  /// Called before each compilation and each call to the GPU that could fail. It may throw.
  std::function<void()> before_call = [] {};
  std::function<void(std::span<std::uint64_t> arguments)> after_launch = [](std::span<std::uint64_t> /*arguments*/) {};
  /// Each allocation, kernel, stream and event holds a copy of this while it lives.
  std::shared_ptr<int> token = std::make_shared<int>();
};

/// The same GPU and compiler, behind hooks that must outlive them.
normrun::CompileOverrides wrapped(const normrun::CompileOverrides& inner, const Hooks& hooks);

}  // namespace twin
