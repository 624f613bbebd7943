#include "io/tensor_file.hpp"

#include "base/algorithms.hpp"
#include "base/error.hpp"
#include "base/little_endian.hpp"
#include "base/text.hpp"
#include "io/formats.hpp"

namespace normrun {
namespace {

HostTensor widened(const Extents& shape, std::string_view bytes, int signed_size) {
  const int size = std::abs(signed_size);
  const int unused_bits = 64 - 8 * size;
  HostTensor tensor(DType::int64, shape);
  for (std::int64_t index = 0; index < tensor.elements(); ++index) {
    const std::uint64_t code = from_little_endian(bytes.substr(index * size, size));
    tensor.set(index, signed_size < 0
                          ? static_cast<double>(static_cast<std::int64_t>(code << unused_bits) >> unused_bits)
                          : static_cast<double>(code));
  }
  return tensor;
}

template <class Bytes>
void swap_bytes(Bytes& bytes, int size) {
  for (auto element = bytes.begin(); element != bytes.end(); element += size) std::reverse(element, element + size);
}

HostTensor read_in_file_order(const StoredTensor& stored) {
  if (!stored.dtype) refuse(stored.place(), "its dtype {} is not one that normrun reads", quote(stored.dtype_name));
  const int size = stored.other_integer != 0 ? std::abs(stored.other_integer) : bytes_of(*stored.dtype);
  const std::int64_t length = saturating_product(element_count(stored.shape), size);
  if (stored.length.value_or(length) != length) {
    refuse(stored.place(), "it has {} bytes, but {} {} needs {}", *stored.length, printable(stored.dtype_name),
           format_list(stored.shape), length);
  }
  stored.file->require(stored.offset, length);
  if (stored.other_integer != 0) {
    std::string bytes = stored.file->read(stored.offset, length);
    if (stored.big_endian) swap_bytes(bytes, size);
    return widened(stored.shape, bytes, stored.other_integer);
  }
  HostTensor tensor(*stored.dtype, stored.shape);
  stored.file->read(stored.offset, length, tensor.bytes.data());
  if (stored.big_endian) swap_bytes(tensor.bytes, size);
  return tensor;
}

bool is_npy(const Path& path) { return lowercase(path.extension().string()) == ".npy"; }

}  // namespace

std::string StoredTensor::place() const { return file->name() + ", tensor " + quote(name); }

HostTensor StoredTensor::read() const {
  HostTensor stored = read_in_file_order(*this);
  if (!column_major) return stored;
  Extents strides = contiguous_strides(Extents(shape.rbegin(), shape.rend()));
  std::ranges::reverse(strides);
  HostTensor tensor(stored.dtype, shape);
  gather(tensor, stored.bytes.data(), strides);
  return tensor;
}

std::vector<StoredTensor> open_tensor_file(const Path& path) {
  const auto file = std::make_shared<InputFile>(path);
  if (file->size() == 0) refuse(file->name(), "is empty");
  const std::string start = file->read(0, std::min<std::int64_t>(file->size(), 24));
  if (start.starts_with(npy_magic)) return {open_npy(file, path.stem().string())};
  if (start.starts_with("PK\3\4"))
    refuse(file->name(), "is a zip archive (.npz or a PyTorch checkpoint); save the tensors as .safetensors or .npy");
  if (start.starts_with("version https://git-lfs"))
    refuse(file->name(), "is a Git LFS pointer, not the data; fetch it with git lfs pull");
  if (start.size() <= 8 || start[8] != '{') refuse(file->name(), "is neither a .safetensors nor a .npy file");
  return open_safetensors(file);
}

void check_tensor_path(const Path& path, const std::vector<std::string>& names) {
  const std::string place = printable(path.string());
  if (lowercase(path.extension().string()) == ".npz") refuse(place, ".npz files are not written; use .safetensors");
  if (is_npy(path) && names.size() != 1)
    refuse(place, "a .npy file holds one tensor, and the graph has {} outputs; use .safetensors", names.size());
  if (!is_npy(path) && contains(names, safetensors_metadata))
    refuse(place, "safetensors reserves the name {}", safetensors_metadata);
}

void write_tensor_file(const Path& path, const HostTensors& tensors) {
  check_tensor_path(path, keys_of(tensors));
  OutputFile file(path);
  if (is_npy(path)) {
    write_npy(file, tensors.begin()->second);
  } else {
    write_safetensors(file, tensors);
  }
  file.commit();
}

}  // namespace normrun
