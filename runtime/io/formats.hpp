#pragma once

#include "io/tensor_file.hpp"

namespace normrun {

constexpr std::string_view npy_magic = "\x93NUMPY";
constexpr std::string_view safetensors_metadata = "__metadata__";

std::vector<StoredTensor> open_safetensors(const std::shared_ptr<const InputFile>& file);
void write_safetensors(OutputFile& file, const HostTensors& tensors);

StoredTensor open_npy(const std::shared_ptr<const InputFile>& file, const std::string& name);
/// NumPy has no bfloat16 or float8, so those are written as float32, which holds them exactly.
void write_npy(OutputFile& file, const HostTensor& tensor);

}  // namespace normrun
