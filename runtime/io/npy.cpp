#include "base/algorithms.hpp"
#include "base/field.hpp"
#include "base/little_endian.hpp"
#include "base/text.hpp"
#include "io/formats.hpp"
#include "io/zip.hpp"

namespace normrun {
namespace {

constexpr std::int64_t longest_npy_header = 1 << 20;
constexpr int version_end = 8;
constexpr std::string_view npy_ending = ".npy";

constexpr std::array<std::pair<std::string_view, DType>, 7> codes{{{"f2", DType::float16},
                                                                   {"f4", DType::float32},
                                                                   {"f8", DType::float64},
                                                                   {"b1", DType::boolean},
                                                                   {"i1", DType::int8},
                                                                   {"i4", DType::int32},
                                                                   {"i8", DType::int64}}};

/// The header is a Python literal, which differs from JSON in a few spellings.
std::string as_json(std::string_view literal) {
  std::string text;
  bool in_string = false;
  for (const char letter : literal) {
    const bool closes = letter == ')' || letter == '}' || letter == ']';
    if (letter == '\'' || letter == '"') {
      in_string = !in_string;
      text += '"';
    } else if (in_string) {
      text += letter;
    } else if (letter != ' ' && letter != 'L') {
      if (closes && text.ends_with(',')) text.pop_back();
      text += letter == '(' ? '[' : letter == ')' ? ']' : letter == 'T' ? 't' : letter == 'F' ? 'f' : letter;
    }
  }
  return text;
}

void read_descr(StoredTensor& tensor) {
  const std::string& descr = tensor.dtype_name;
  if (descr.size() != 3) return;
  tensor.big_endian = descr[0] == '>';
  const auto* code = std::ranges::find(codes, descr.substr(1), [](const auto& entry) { return entry.first; });
  if (code != codes.end()) {
    tensor.dtype = code->second;
  } else if (descr.ends_with("V2") || descr.ends_with("f1")) {
    // As the ml_dtypes package saves them.
    tensor.dtype = descr[2] == '2' ? DType::bfloat16 : DType::float8_e5m2;
  } else if (descr.ends_with("V1")) {
    tensor.dtype = DType::float8_e4m3fn;
    tensor.dtype_is_a_guess = true;
  } else if ((descr[1] == 'i' || descr[1] == 'u') && contains(std::string_view("1248"), descr[2])) {
    tensor.dtype = DType::int64;
    tensor.other_integer = (descr[2] - '0') * (descr[1] == 'i' ? -1 : 1);
  }
}

/// Calls `write` with the header and the elements.
template <class Write>
void encode_npy(const HostTensor& tensor, Write write) {
  const auto* code = std::ranges::find(codes, tensor.dtype, [](const auto& entry) { return entry.second; });
  if (code == codes.end())
    return encode_npy(converted(tensor, tensor.dtype == DType::bit ? DType::boolean : DType::float32), write);
  constexpr int prefix = version_end + 2;
  std::string header = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                                   bytes_of(tensor.dtype) == 1 ? '|' : '<', code->first, fmt::join(tensor.shape, ", "),
                                   tensor.shape.size() == 1 ? "," : "");
  header.resize(round_up(prefix + std::ssize(header) + 1, 64) - prefix - 1, ' ');
  header += '\n';
  write(std::string(npy_magic) + to_little_endian(1, 2) + to_little_endian(header.size(), 2) + header, tensor.view());
}

}  // namespace

StoredTensor open_npy(const FilePart& part, const std::string& name) {
  const std::shared_ptr<const InputFile>& file = part.file;
  PartReader reader(part);
  const std::string start = reader.read(version_end);
  if (!start.starts_with(npy_magic)) refuse(file->name(), "its member {} is not in the .npy format", quote(name));
  const int version = static_cast<unsigned char>(start[npy_magic.size()]);
  if (version < 1 || version > 3)
    refuse(file->name(), "it is a .npy file of version {}, and normrun reads 1 to 3", version);
  const int length_bytes = version == 1 ? 2 : 4;
  const auto length = static_cast<std::int64_t>(from_little_endian(reader.read(length_bytes)));
  if (length > longest_npy_header)
    refuse(file->name(), "its header claims {} bytes, over the limit of {}", length, longest_npy_header);

  const std::string place = file->name() + ", header";
  const Json parsed = parse_json(as_json(reader.read(length)), place);
  const Field header(parsed, place);
  StoredTensor tensor{
      part, name, map_to_vector(header.at("shape").elements(), [](const Field& size) { return size.integer_from(0); })};
  tensor.dtype_name = header.at("descr").json().is_string() ? header.at("descr").text() : "a record of several fields";
  tensor.column_major = header.at("fortran_order").boolean();
  tensor.header_bytes = reader.position();
  read_descr(tensor);
  return tensor;
}

std::vector<StoredTensor> open_npz(const std::shared_ptr<const InputFile>& file) {
  const std::vector<ZipMember> members = list_zip(file);
  std::vector<StoredTensor> tensors;
  for (const auto& [name, part] : members) {
    // Archives made on a Mac hold a shadow of each file.
    if (!name.ends_with(npy_ending) || name.starts_with("__MACOSX/")) continue;
    StoredTensor& tensor = tensors.emplace_back(StoredTensor{part, name.substr(0, name.size() - npy_ending.size())});
    try {
      tensor = open_npy(part, tensor.name);
    } catch (const Error&) {
      tensor.fault = std::current_exception();
    }
  }
  if (tensors.empty() && !members.empty())
    refuse(file->name(),
           "is a zip archive with no .npy file in it, such as a PyTorch checkpoint; save the tensors as .safetensors "
           "or .npz");
  return tensors;
}

void write_npy(OutputFile& file, const HostTensor& tensor) {
  encode_npy(tensor, [&](std::string_view header, std::string_view elements) {
    file.write(header);
    file.write(elements);
  });
}

void write_npz(OutputFile& file, const HostTensors& tensors) {
  ZipWriter archive(file);
  for (const auto& tensor : tensors) {
    encode_npy(tensor.second, [&](std::string_view header, std::string_view elements) {
      archive.add(tensor.first + std::string(npy_ending), header, elements);
    });
  }
  archive.finish();
}

}  // namespace normrun
