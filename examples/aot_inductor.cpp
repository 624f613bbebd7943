// Runs an AOTInductor package that has normrun's regions, without Python. Usage: aot_inductor PACKAGE DEVICE ROWS WIDTH
#include <ATen/ops/arange.h>
#include <normrun/normrun.h>
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>

#include <iostream>

int main(int count, char** words) {
  if (count != 5) return 2;
  if (normrun_register_torch_operators() != NORMRUN_OK) {
    std::cerr << normrun_last_error() << '\n';
    return 1;
  }
  torch::inductor::AOTIModelPackageLoader package(words[1]);
  const std::int64_t rows = std::stoll(words[3]);
  const std::int64_t width = std::stoll(words[4]);
  const at::Tensor x =
      at::arange(rows * width, at::device(at::Device(words[2])).dtype(at::kFloat)).sin().view({rows, width});
  std::cout << package.run({x}).at(0).square().sum().item<float>() << '\n';
}
