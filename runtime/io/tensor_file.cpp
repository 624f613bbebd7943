#include "io/tensor_file.hpp"

#include "base/algorithms.hpp"
#include "base/error.hpp"
#include "base/little_endian.hpp"
#include "base/text.hpp"
#include "io/formats.hpp"

namespace normrun {
namespace {

HostTensor widened(const StoredTensor& stored, std::int64_t count, std::string_view bytes) {
  const int signed_size = stored.other_integer;
  const int size = std::abs(signed_size);
  const int unused_bits = 64 - 8 * size;
  HostTensor tensor(DType::int64, {count});
  for (std::int64_t index = 0; index < tensor.elements(); ++index) {
    const std::uint64_t code = from_little_endian(bytes.substr(index * size, size));
    const std::int64_t number = signed_size < 0 ? static_cast<std::int64_t>(code << unused_bits) >> unused_bits
                                                : static_cast<std::int64_t>(code);
    if (signed_size > 0 && number < 0)
      refuse(stored.place(), "it holds {}, which is past the largest int64; to keep its bits, save it as int64", code);
    copy_element(DType::int64, tensor.bytes.data(), index, &number, 0);
  }
  return tensor;
}

template <class Bytes>
void swap_bytes(Bytes& bytes, int size) {
  for (auto element = bytes.begin(); element != bytes.end(); element += size) std::reverse(element, element + size);
}

std::int64_t bytes_in_file(const StoredTensor& stored, std::int64_t count) {
  return stored.other_integer != 0 ? saturating_product(count, std::abs(stored.other_integer))
                                   : bytes_of(*stored.dtype, count);
}

/// Refuses what cannot be read, and leaves the reader at the first element.
PartReader open_elements(const StoredTensor& stored) {
  if (stored.fault) std::rethrow_exception(stored.fault);
  if (!stored.dtype) refuse(stored.place(), "its dtype {} is not one that normrun reads", quote(stored.dtype_name));
  if (stored.shape.size() > highest_rank)
    refuse(stored.place(), "its rank {} is over the limit of {}", stored.shape.size(), highest_rank);
  const std::int64_t length = bytes_in_file(stored, element_count(stored.shape));
  if (stored.header_bytes == 0 && stored.part.bytes != length) {
    refuse(stored.place(), "it has {} bytes, but {} {} needs {}", stored.part.bytes, printable(stored.dtype_name),
           format_list(stored.shape), length);
  }
  PartReader reader(stored.part);
  reader.read(stored.header_bytes);
  reader.require(length);
  return reader;
}

HostTensor read_elements(const StoredTensor& stored, PartReader& reader, std::int64_t count) {
  const auto size = static_cast<int>(bytes_in_file(stored, 1));
  if (stored.other_integer != 0) {
    std::string bytes = reader.read(count * size);
    if (stored.big_endian) swap_bytes(bytes, size);
    return widened(stored, count, bytes);
  }
  HostTensor tensor(*stored.dtype, {count});
  reader.read(std::ssize(tensor.bytes), tensor.bytes.data());
  if (stored.big_endian) swap_bytes(tensor.bytes, size);
  return tensor;
}

bool is_npz(const Path& path) { return lowercase(path.extension().string()) == ".npz"; }

}  // namespace

bool is_npy(const Path& path) { return lowercase(path.extension().string()) == ".npy"; }

StoredTensor StoredTensor::in_memory(const std::string& name, HostTensor values) {
  StoredTensor tensor{{}, name, values.shape, name_of(values.dtype), values.dtype};
  tensor.values = std::make_shared<const HostTensor>(std::move(values));
  return tensor;
}

std::string StoredTensor::place() const {
  if (values) return "the given tensor " + quote(name);
  return part.file->name() + ", tensor " + quote(name) + (holds_pairs ? " (read as two float4 a byte)" : "");
}

StoredTensor StoredTensor::viewed_as(DType wanted) const {
  if (values) return *this;
  open_elements(*this);
  if (dtype_is_a_guess && dtype != wanted)
    refuse(place(), "its dtype {} names no format, and is read only as {}", quote(dtype_name), name_of(*dtype));
  if (dtype == DType::int8 && wanted == DType::float8_e8m0fnu)
    refuse(place(), "signed bytes may be numbers or codes of {}; save codes as unsigned bytes", name_of(wanted));
  StoredTensor view = *this;
  if (other_integer != 1 || !is_float(wanted) || bits_of(wanted) > 8) return view;
  view.dtype = wanted;
  view.other_integer = 0;
  if (is_packed(wanted)) {
    if (shape.empty() || (column_major && shape.size() > 1))
      refuse(place(), "bytes that hold pairs of {} need a last axis, and C order", name_of(wanted));
    view.shape.back() = saturating_product(shape.back(), elements_per_byte(wanted));
    view.holds_pairs = true;
  }
  return view;
}

void StoredTensor::for_each_piece(const TakePiece& take) const {
  if (values) return take({*values});
  constexpr std::int64_t elements_a_piece = 1 << 18;
  PartReader reader = open_elements(*this);
  for (std::int64_t first = 0; first < element_count(shape); first += elements_a_piece)
    take({read_elements(*this, reader, std::min(elements_a_piece, element_count(shape) - first)), first, column_major});
}

HostTensor StoredTensor::read() const {
  if (values) return *values;
  open_elements(*this);  // A damaged header must not cause an allocation.
  HostTensor tensor(*dtype, shape);
  for_each_piece(
      [&](const TensorPiece& piece) { scatter(piece, shape, tensor.bytes.data(), contiguous_strides(shape)); });
  return tensor;
}

StoredTensor StoredTensor::seekable() const {
  if (values) return *this;
  StoredTensor tensor = *this;
  if (part.deflated_bytes || column_major || is_packed(*dtype)) {
    tensor.values = std::make_shared<const HostTensor>(converted(read(), unpacked(*dtype)));
    tensor.dtype = tensor.values->dtype;
  } else if (part.checksum) {
    // Single rows cannot be checked, so one pass over all of them does it now.
    for_each_piece([](const TensorPiece& /*piece*/) {});
  }
  return tensor;
}

HostTensor StoredTensor::read_rows(std::int64_t first, std::int64_t count) const {
  Extents taken_shape = shape;
  taken_shape[0] = count;
  HostTensor taken(*dtype, taken_shape);
  const std::int64_t width = element_count(Extents(shape.begin() + 1, shape.end()));
  for (std::int64_t done = 0, rows = 0; done < count && width != 0; done += rows) {
    const std::int64_t row = (first + done) % shape[0];
    rows = std::min(count - done, shape[0] - row);
    std::byte* const to = &taken.bytes[bytes_of(*dtype, done * width)];
    if (values) {
      std::copy_n(&values->bytes[bytes_of(*dtype, row * width)], bytes_of(*dtype, rows * width), to);
      continue;
    }
    PartReader reader({part.file, part.offset + header_bytes + bytes_in_file(*this, row * width),
                       bytes_in_file(*this, rows * width)});
    std::ranges::copy(read_elements(*this, reader, rows * width).bytes, to);
  }
  return taken;
}

std::vector<StoredTensor> open_tensor_file(const Path& path) {
  const auto file = std::make_shared<InputFile>(path);
  if (file->size() == 0) refuse(file->name(), "is empty");
  const std::string start = file->read(0, std::min<std::int64_t>(file->size(), 24));
  if (start.starts_with(npy_magic)) return {open_npy({file, 0, file->size()}, path.stem().string())};
  if (start.starts_with("PK\3\4") || start.starts_with("PK\5\6")) return open_npz(file);
  if (start.starts_with("version https://git-lfs"))
    refuse(file->name(), "is a Git LFS pointer, not the data; fetch it with git lfs pull");
  const bool is_json = lowercase(path.extension().string()) == ".json";
  if (is_json && !(start.size() > 8 && start.substr(4, 5) == std::string_view("\0\0\0\0{", 5)))
    return open_shards(path);
  // A header's length has zeros in its high bytes, where text has none.
  if (start.size() <= 8 || start[7] != '\0' || !contains(std::string_view("{ \t\r\n"), start[8]))
    refuse(file->name(), "is not a .safetensors, .npy or .npz file");
  return open_safetensors(file);
}

void check_tensor_path(const Path& path, const std::vector<std::string>& names) {
  const std::string place = printable(path.string());
  for (const std::string& name : names) {
    constexpr std::size_t longest_zip_name = 65'000;
    if (is_npz(path) && (name.size() > longest_zip_name || contains(name, '\0')))
      refuse(place, "a .npz file cannot hold the name {}; use .safetensors", quote(name));
  }
  if (is_npy(path) && names.size() != 1)
    refuse(place, "a .npy file holds one tensor, and the graph has {} outputs; use .safetensors", names.size());
  if (!is_npy(path) && !is_npz(path) && contains(names, safetensors_metadata))
    refuse(place, "safetensors reserves the name {}", safetensors_metadata);
}

void write_tensor_file(const Path& path, const HostTensors& tensors) {
  check_tensor_path(path, keys_of(tensors));
  OutputFile file(path);
  if (is_npy(path)) {
    write_npy(file, tensors.begin()->second);
  } else if (is_npz(path)) {
    write_npz(file, tensors);
  } else {
    write_safetensors(file, tensors);
  }
  file.commit();
}

}  // namespace normrun
