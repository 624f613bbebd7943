#pragma once

#include "base/files.hpp"
#include "io/file_part.hpp"
#include "io/host_tensor.hpp"

namespace normrun {

/// A tensor in a file, of which only the header has been read, or one in host memory.
struct StoredTensor {
  FilePart part;
  std::string name;
  Extents shape{};
  /// As the file spells it, and what that is here. A tensor of another dtype is an error only if it is read.
  std::string dtype_name{};
  std::optional<DType> dtype{};
  /// For an integer type that graphs do not have, which is widened to int64: its size, negative if it is signed.
  int other_integer = 0;
  /// The bytes of `part` that come before the elements. With none, the elements must fill it.
  std::int64_t header_bytes = 0;
  bool big_endian = false;
  bool column_major = false;
  /// The file says only that elements are one byte long, as for several kinds of float8.
  bool dtype_is_a_guess = false;
  /// The file calls it bytes, and so gives its last axis half the size that `shape` has.
  bool holds_pairs = false;
  /// Why its header cannot be read, which matters only if the tensor is used.
  std::exception_ptr fault{};
  /// The elements, if no file holds them.
  std::shared_ptr<const HostTensor> values{};

  static StoredTensor in_memory(const std::string& name, HostTensor values);

  std::string place() const;
  /// Whether reading and writing the tensor keeps its dtype. Bytes that hold float8 codes would become int64 numbers.
  bool can_be_written_back() const { return other_integer == 0 && !dtype_is_a_guess; }
  /// The tensor as a source for one of dtype `wanted`, or a refusal if it cannot be one. Unsigned bytes are taken as
  /// the codes of a float8 or of two float4, which is how checkpoints store those.
  StoredTensor viewed_as(DType wanted) const;
  HostTensor read() const;
  void for_each_piece(const TakePiece& take) const;

  /// Prepares the tensor for `read_rows`. A compressed, column-major or packed tensor is read into memory for that.
  StoredTensor seekable() const;
  /// `count` rows from `first` on. Row 0 follows the last.
  HostTensor read_rows(std::int64_t first, std::int64_t count) const;
};

/// By its ending. Such a file holds one tensor, with no name of its own.
bool is_npy(const Path& path);

/// The tensors of a .safetensors, .npy or .npz file, told apart by content. That of a .npy file is named after the
/// file. A sharded checkpoint's .index.json gives those of all its shards.
std::vector<StoredTensor> open_tensor_file(const Path& path);

/// Refuses a path whose format, told by its ending, cannot hold these tensors.
void check_tensor_path(const Path& path, const std::vector<std::string>& names);
void write_tensor_file(const Path& path, const HostTensors& tensors);

}  // namespace normrun
