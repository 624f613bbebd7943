#pragma once

#include "io/tensor_file.hpp"

namespace normrun {

constexpr std::string_view npy_magic = "\x93NUMPY";
constexpr std::string_view safetensors_metadata = "__metadata__";

std::vector<StoredTensor> open_safetensors(const std::shared_ptr<const InputFile>& file);
/// By a model.safetensors.index.json.
std::vector<StoredTensor> open_shards(const Path& index);
/// What the file has under `safetensors_metadata`.
using Metadata = std::map<std::string, std::string>;
Metadata read_safetensors_metadata(const InputFile& file);
/// `copied` are tensors of another safetensors file. They keep their bytes, whatever their dtype.
void write_safetensors(OutputFile& file, const HostTensors& tensors, const std::vector<StoredTensor>& copied = {},
                       const Metadata& metadata = {});

StoredTensor open_npy(const FilePart& part, const std::string& name);
std::vector<StoredTensor> open_npz(const std::shared_ptr<const InputFile>& file);

/// NumPy has no bfloat16, float8 or float4, so those are written as float32, which holds them exactly.
void write_npy(OutputFile& file, const HostTensor& tensor);
void write_npz(OutputFile& file, const HostTensors& tensors);

}  // namespace normrun
