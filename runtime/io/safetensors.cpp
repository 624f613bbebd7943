#include "base/algorithms.hpp"
#include "base/field.hpp"
#include "base/little_endian.hpp"
#include "base/text.hpp"
#include "io/formats.hpp"

namespace normrun {
namespace {

constexpr int length_bytes = 8;
/// The format's own limit.
constexpr std::uint64_t longest_header = 100'000'000;

struct Spelling {
  std::string_view name;
  DType dtype;
  int other_integer = 0;
};

constexpr std::array<Spelling, 17> spellings{{
    {"F16", DType::float16},
    {"BF16", DType::bfloat16},
    {"F32", DType::float32},
    {"F64", DType::float64},
    {"F8_E4M3", DType::float8_e4m3fn},
    {"F8_E5M2", DType::float8_e5m2},
    {"BOOL", DType::boolean},
    {"I32", DType::int32},
    {"I64", DType::int64},
    {"I8", DType::int8},
    {"F4", DType::float4_e2m1fn},
    {"F8_E8M0", DType::float8_e8m0fnu},
    {"I16", DType::int64, -2},
    {"U8", DType::int64, 1},
    {"U16", DType::int64, 2},
    {"U32", DType::int64, 4},
    {"U64", DType::int64, 8},
}};

std::int64_t find_data_start(const InputFile& file) {
  const std::uint64_t header_length = from_little_endian(file.read(0, length_bytes));
  if (header_length > longest_header)
    refuse(file.name(), "its header claims {} bytes, over the limit of {}", header_length, longest_header);
  return static_cast<std::int64_t>(length_bytes + header_length);
}

Json read_header(const InputFile& file) {
  return parse_json(file.read(length_bytes, find_data_start(file) - length_bytes), file.name() + ", header");
}

/// A tensor that is being written: either `elements`, or `part` of another file.
struct Entry {
  std::string name;
  std::string_view dtype;
  Extents shape;
  std::string_view elements{};
  FilePart part{};

  std::int64_t bytes() const { return part.file ? part.bytes : std::ssize(elements); }
  std::int64_t element_bytes() const { return bytes() / std::max<std::int64_t>(element_count(shape), 1); }

  void write_to(OutputFile& file) const {
    if (!part.file) return file.write(elements);
    constexpr std::int64_t bytes_a_piece = 1 << 22;
    for (PartReader reader(part); reader.position() < part.bytes;)
      file.write(reader.read(std::min(bytes_a_piece, part.bytes - reader.position())));
  }
};

}  // namespace

Metadata read_safetensors_metadata(const InputFile& file) {
  const Json header = read_header(file);
  Metadata metadata;
  if (const auto entries = Field(header, file.name()).find(std::string(safetensors_metadata))) {
    for (const auto& [key, value] : entries->members()) metadata[key] = value.text();
  }
  return metadata;
}

std::vector<StoredTensor> open_safetensors(const std::shared_ptr<const InputFile>& file) {
  const std::int64_t data_start = find_data_start(*file);
  const Json header = read_header(*file);

  std::vector<StoredTensor> tensors;
  for (const auto& [name, entry] : Field(header, file->name()).members()) {
    if (name == safetensors_metadata) continue;
    const auto numbers = [](const Field& list) {
      return map_to_vector(list.elements(), [](const Field& number) { return number.integer_from(0); });
    };
    const Extents range = numbers(entry.at("data_offsets"));
    if (range.size() != 2 || range[1] < range[0]) entry.at("data_offsets").expected("[begin, end]");
    StoredTensor& tensor = tensors.emplace_back(
        StoredTensor{{file, data_start + std::min(range[0], INT64_MAX - data_start), range[1] - range[0]},
                     name,
                     numbers(entry.at("shape")),
                     entry.at("dtype").text()});

    if (const auto* spelling = std::ranges::find(spellings, tensor.dtype_name, &Spelling::name);
        spelling != spellings.end()) {
      tensor.dtype = spelling->dtype;
      tensor.other_integer = spelling->other_integer;
    }
  }
  return tensors;
}

std::vector<StoredTensor> open_shards(const Path& index) {
  const std::string place = printable(index.string());
  const Json document = parse_json(read_file(index, longest_header), place);
  if (!document.is_object() || !document.contains("weight_map"))
    refuse(place, R"(is neither a tensor file nor the index of a sharded checkpoint, which has a "weight_map")");
  std::map<std::string, std::vector<StoredTensor>> shards;
  std::vector<StoredTensor> tensors;
  for (const auto& [name, shard] : Field(document, place).at("weight_map").members()) {
    // A shard that was not downloaded matters only if one of its tensors is used.
    try {
      if (!shards.contains(shard.text()))
        shards[shard.text()] = open_safetensors(std::make_shared<InputFile>(index.parent_path() / shard.text()));
      const auto found = std::ranges::find(shards[shard.text()], name, &StoredTensor::name);
      if (found == shards[shard.text()].end()) shard.refuse("the shard {} lacks this tensor", quote(shard.text()));
      tensors.push_back(*found);
    } catch (const Error&) {
      StoredTensor& broken = tensors.emplace_back();
      broken.name = name;
      broken.fault = std::current_exception();
    }
  }
  return tensors;
}

void write_safetensors(OutputFile& file, const HostTensors& tensors, const std::vector<StoredTensor>& copied,
                       const Metadata& metadata) {
  HostTensors unpacked_tensors;
  std::vector<Entry> entries;
  for (const auto& [name, own] : tensors) {
    // The format has no bits, and other readers take F4 only with whole bytes in each row.
    const bool has_odd_rows = is_packed(own.dtype) && (own.shape.empty() || own.shape.back() % 2 != 0);
    const HostTensor& tensor = own.dtype != DType::bit && !has_odd_rows
                                   ? own
                                   : unpacked_tensors.emplace(name, converted(own, unpacked(own.dtype))).first->second;
    entries.push_back(
        {name, std::ranges::find(spellings, tensor.dtype, &Spelling::dtype)->name, tensor.shape, tensor.view()});
  }
  for (const StoredTensor& tensor : copied)
    entries.push_back({tensor.name, tensor.dtype_name, tensor.shape, {}, tensor.part});
  // With the widest dtypes first, every tensor is aligned.
  std::ranges::stable_sort(entries, std::greater{}, &Entry::element_bytes);

  Json header = Json::object();
  if (!metadata.empty()) header[std::string(safetensors_metadata)] = metadata;
  std::int64_t offset = 0;
  for (const Entry& entry : entries) {
    header[entry.name] = {
        {"dtype", entry.dtype}, {"shape", entry.shape}, {"data_offsets", {offset, offset + entry.bytes()}}};
    offset += entry.bytes();
  }
  std::string text = to_text(header);
  text.resize(round_up(std::ssize(text), 8), ' ');
  file.write(to_little_endian(text.size(), length_bytes) + text);
  for (const Entry& entry : entries) entry.write_to(file);
}

}  // namespace normrun
