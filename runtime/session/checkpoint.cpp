#include "session/checkpoint.hpp"

#include "base/algorithms.hpp"
#include "base/field.hpp"
#include "base/text.hpp"

namespace normrun {
namespace {

constexpr const char* position_key = "normrun.position";

Position read_position(const std::string& text, const std::string& place) {
  const Json document = parse_json(text, place);
  const Field root(document, place);
  Position position{root.at("steps").integer_from(0)};
  if (position.steps > INT64_MAX / 2) root.at("steps").expected("fewer than 2^62 steps");
  for (const auto& [name, entry] : root.at("batches").members())
    position.batches[name] = {entry.at("next_row").integer_from(0), entry.at("rows").integer_from(1)};
  return position;
}

std::string write_position(const Position& position) {
  Json batches = Json::object();
  for (const auto& [name, entry] : position.batches)
    batches[name] = {{"next_row", entry.next_row}, {"rows", entry.rows}};
  return to_text({{"steps", position.steps}, {"batches", batches}});
}

}  // namespace

Checkpoint::Checkpoint(Path path) : path_(std::move(path)) {
  const std::string place = printable(path_.string());
  if (contains(std::array{".npy", ".npz", ".json"}, lowercase(path_.extension().string())))
    refuse(place, "a checkpoint is one safetensors file; name it .safetensors, and give other files with --input");
  if (std::error_code ignored; !std::filesystem::exists(path_, ignored)) return;
  if (!std::filesystem::is_regular_file(path_)) refuse(place, "a checkpoint must be a regular file");
  tensors_ = open_tensor_file(path_);
  // Reading the metadata refuses the other formats, whose tensors could not be copied as they are.
  metadata_ = read_safetensors_metadata(InputFile(path_));
  for (const StoredTensor& tensor : tensors_) tensor.part.file->require(tensor.part.offset, tensor.part.bytes);
  if (metadata_.contains(position_key))
    position_ = read_position(metadata_.at(position_key), place + ", " + position_key);
}

void Checkpoint::save(const HostTensors& state, const Position& position) const {
  std::vector<StoredTensor> kept = tensors_;
  std::erase_if(kept, [&](const StoredTensor& tensor) { return state.contains(tensor.name); });
  Metadata metadata = metadata_;
  // transformers refuses a file whose metadata names no format.
  metadata.emplace("format", "pt");
  metadata[position_key] = write_position(position);
  OutputFile file(path_);
  write_safetensors(file, state, kept, metadata);
  file.commit();
}

}  // namespace normrun
