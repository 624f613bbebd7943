#include "session/inputs.hpp"

#include <set>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "graph/symbols.hpp"
#include "session/draw.hpp"
#include "session/settings.hpp"

namespace normrun {
namespace {

bool exists(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored);
}

/// Names and paths may hold the separator too, so the cut is the first one that leaves a fitting start.
template <class Fits>
std::size_t find_cut(const std::string& text, char separator, Fits fits) {
  std::size_t at = text.find(separator);
  while (at != std::string::npos && !fits(text.substr(0, at))) at = text.find(separator, at + 1);
  return at;
}

std::vector<std::string> names_in(const std::vector<StoredTensor>& tensors) {
  return map_to_vector(tensors, [](const StoredTensor& tensor) { return tensor.name; });
}

std::string some_of(std::vector<std::string> names) {
  constexpr std::size_t most_named = 5;
  const bool is_cut = names.size() > most_named;
  names.resize(std::min(names.size(), most_named));
  return join(map_to_vector(names, quote)) + (is_cut ? ", ..." : "");
}

Extents without_ones(Extents shape) {
  std::erase(shape, 1);
  return shape;
}

bool may_have_shape(const std::vector<Dim>& declared, const Extents& shape) {
  return std::ranges::equal(declared, shape, [](const Dim& dim, std::int64_t size) {
    return std::holds_alternative<std::string>(dim) || dim == Dim(size);
  });
}

}  // namespace

Inputs::Inputs(const Model& model, const InputSources& sources) : model_(model), seed_(sources.seed) {
  const std::vector<std::string>& specs = sources.specs;
  std::vector<std::pair<std::string, std::string>> named;
  for (const std::string& spec : specs) {
    if (exists(spec) || spec.find('=') == std::string::npos) {
      add_file(spec);
      continue;
    }
    const std::size_t cut = find_cut(spec, '=', [&](const std::string& name) { return model.inputs.contains(name); });
    if (cut == std::string::npos)
      refuse("--input " + printable(spec), "{}",
             unknown("input", spec.substr(0, spec.find('=')), keys_of(model.inputs)));
    named.emplace_back(spec.substr(0, cut), spec.substr(cut + 1));
  }
  if (!sources.tensors.empty()) files_[whole_files_.emplace_back()] = sources.tensors;
  for (const StoredTensor& tensor : sources.tensors) {
    if (model.takes(tensor.name)) stored_.insert_or_assign(tensor.name, tensor);
  }
  for (const auto& [name, location] : named) add_named(name, location);
  std::vector<std::string> given_by_name = keys_of(named);
  for (const std::string& setting : sources.settings) given_by_name.push_back(add_setting(setting));
  if (!sources.resume.empty()) add_state(sources.resume, given_by_name);
  if (!sources.checkpoint.empty()) add_checkpoint(sources.checkpoint, given_by_name);
  if (!sources.batches.empty()) add_batches(sources.batches, given_by_name);
  for (auto& [name, tensor] : stored_) tensor = tensor.viewed_as(*model.inputs.at(name).dtype);

  // With no file at all, the run is a trial on drawn values. Otherwise a drawn weight would be a silent mistake.
  const bool has_files = !specs.empty() || !sources.tensors.empty();
  const bool resumes = checkpoint_ && !checkpoint_->tensors().empty();
  for (const auto& [name, input] : model.inputs) {
    if (input.init || is_given(name) || !(has_files || (resumes && model_.updates(name)))) continue;
    refuse(input.place, R"(no {} gives {}, and it has no "init" to be drawn from{})",
           sources.tensors.empty() ? "--input" : "tensor", input.comes_from_call ? quote(name) : "it",
           suggestion(name, unused_names()));
  }
}

bool Inputs::is_given(const std::string& input) const {
  return model_.inputs.at(input).value || stored_.contains(input) || constants_.contains(input) ||
         batches_.tensors().contains(input);
}

std::string Inputs::add_setting(const std::string& setting) {
  const std::size_t cut = setting.rfind('=');
  std::string name = setting.substr(0, cut);
  const std::string place = "--set " + printable(name);
  if (cut == std::string::npos) refuse(place, "expected NAME=VALUE");
  if (!model_.inputs.contains(name)) refuse(place, "{}", unknown("input", name, keys_of(model_.inputs)));
  if (model_.inputs.at(name).value) refuse(place, "the input is a constant, which cannot be set");
  HostTensor value = read_setting(setting.substr(cut + 1), place, model_.inputs.at(name), model_);
  stored_.erase(name);
  if (value.shape.empty()) {
    constants_[name] = value.exactly_at(0);
  } else {
    stored_.emplace(name, StoredTensor::in_memory(name, std::move(value)));
  }
  return name;
}

void Inputs::add_checkpoint(const Path& path, const std::vector<std::string>& given_by_name) {
  const Checkpoint& checkpoint = checkpoint_.emplace(path);
  bool is_used = false;
  for (const StoredTensor& tensor : files_[path] = checkpoint.tensors()) {
    if (!model_.takes(tensor.name)) continue;
    is_used = true;
    if (model_.updates(tensor.name) || !contains(given_by_name, tensor.name))
      stored_.insert_or_assign(tensor.name, tensor);
  }
  const bool has_state = model_.has_state();
  if (!is_used && !checkpoint.tensors().empty()) {
    refuse(printable(path.string()), "none of its tensors is named like an input{}",
           has_state ? "; to continue from an --output, use --resume" : "");
  }
  if (!is_used && !has_state)
    refuse(printable(path.string()), R"(there is no checkpoint to read, and no output has "updates" to save)");
  // A graph without state, such as an evaluation, only reads the weights.
  if (has_state) start_ = checkpoint.position();
}

void Inputs::add_batches(const Path& path, const std::vector<std::string>& given_by_name) {
  batches_ = Batches(model_, path, files_[path] = open_tensor_file(path));
  append_once(whole_files_, path);
  start_ = batches_.resume(start_);
  for (const auto& [name, tensor] : batches_.tensors()) {
    if (contains(given_by_name, name)) refuse(tensor.place(), "--set or --input NAME=FILE gives this input too");
    stored_.erase(name);
  }
}

void Inputs::add_file(const std::string& path) {
  const std::vector<StoredTensor>& tensors = files_[path] = open_tensor_file(path);
  append_once(whole_files_, Path(path));
  bool is_used = false;
  for (const StoredTensor& tensor : tensors) {
    if (!model_.takes(tensor.name)) continue;
    stored_.insert_or_assign(tensor.name, tensor);
    is_used = true;
  }
  if (is_used || std::ranges::all_of(model_.inputs, [](const auto& input) { return input.second.value.has_value(); }))
    return;
  const bool is_nameless = is_npy(path);
  if (is_nameless && model_.inputs.size() == 1) return add_named(model_.inputs.begin()->first, path);
  const std::string cause =
      fmt::format("none of its tensors is named like an input ({}); use --input NAME=FILE or NAME=FILE:KEY",
                  printable(join(keys_of(model_.inputs))));
  if (is_nameless) refuse(printable(path), "{}", cause);
  log(LogLevel::warning, printable(path) + ": " + cause);
}

void Inputs::add_state(const Path& path, const std::vector<std::string>& given_by_name) {
  const std::vector<StoredTensor>& tensors = files_[path] = open_tensor_file(path);
  resumed_.file = path;
  if (!is_npy(path)) append_once(whole_files_, path);
  for (const StoredTensor& tensor : tensors) {
    if (is_npy(path) || model_.outputs.contains(tensor.name)) continue;
    resumed_.unwritten.push_back(tensor);
    // An optimizer's output next_NAME updates the input NAME.
    constexpr std::string_view prefix = "next_";
    const auto input = model_.inputs.find(tensor.name.starts_with(prefix) ? tensor.name.substr(prefix.size()) : "");
    if (input == model_.inputs.end() || input->second.value || contains(given_by_name, input->first)) continue;
    stored_.insert_or_assign(input->first, tensor);
    resumed_.frozen.push_back(tensor.name);
  }
  if (resumed_.frozen.empty() && !model_.has_state())
    refuse("--resume", R"(no output of {} has "updates", so there is nothing to resume)", model_.source);
  for (const auto& [name, output] : model_.outputs) {
    if (!output.updates) continue;
    const auto found = is_npy(path) && model_.outputs.size() == 1
                           ? tensors.begin()
                           : std::ranges::find(tensors, name, &StoredTensor::name);
    if (found == tensors.end())
      refuse(printable(path.string()), "it lacks the output {}, which updates {}", quote(name), quote(*output.updates));
    stored_.insert_or_assign(*output.updates, *found);
  }
}

void Inputs::add_named(const std::string& name, const std::string& location) {
  if (model_.inputs.at(name).value) refuse(model_.inputs.at(name).place, "it is a constant, which no file can replace");
  const std::size_t cut = exists(location) ? std::string::npos : find_cut(location, ':', exists);
  const std::string path = location.substr(0, cut);
  const std::string key = cut == std::string::npos ? name : location.substr(cut + 1);
  const std::vector<StoredTensor>& tensors = files_[path] = open_tensor_file(path);
  const auto found = cut == std::string::npos && tensors.size() == 1
                         ? tensors.begin()
                         : std::ranges::find(tensors, key, &StoredTensor::name);
  if (found == tensors.end()) refuse(printable(path), "{}", unknown("tensor", key, names_in(tensors)));
  stored_.insert_or_assign(name, *found);
}

bool Inputs::reads(const Path& file) const {
  return std::ranges::any_of(files_, [&](const auto& entry) { return is_same_file(entry.first, file); });
}

std::vector<StoredTensor> Inputs::unused_tensors() const {
  std::set<std::string> used;
  for (const auto& [input, tensor] : stored_) used.insert({input, tensor.name});
  for (const auto& entry : batches_.tensors()) used.insert(entry.first);
  for (const auto& entry : constants_) used.insert(entry.first);
  std::vector<StoredTensor> unused;
  for (const Path& path : whole_files_) {
    std::ranges::copy_if(files_.at(path), std::back_inserter(unused),
                         [&](const StoredTensor& tensor) { return !used.contains(tensor.name); });
  }
  return unused;
}

std::vector<std::string> Inputs::unused_names() const { return names_in(unused_tensors()); }

std::vector<std::string> Inputs::drawn_names() const {
  std::vector<std::string> names = keys_of(model_.inputs);
  std::erase_if(names, [&](const std::string& name) { return is_given(name); });
  return names;
}

void Inputs::warn_of_unused_tensors() const {
  std::vector<StoredTensor> unused = unused_tensors();
  // An earlier run's results, such as its loss, are expected to lie unused.
  std::erase_if(unused, [&](const StoredTensor& tensor) { return model_.outputs.contains(tensor.name); });
  const std::vector<std::string> names = names_in(unused);
  // Too few rounds, or a bias that the graph lacks, would give wrong results with no other sign.
  if (!unused.empty() &&
      std::ranges::any_of(stored_, [&](const auto& entry) { return model_.inputs.at(entry.first).comes_from_call; }))
    log(LogLevel::warning,
        fmt::format("the graph leaves {} of the given tensors unused: {}", unused.size(), some_of(names)));
  for (const std::string& name : drawn_names()) {
    const auto fits = [&](const StoredTensor& tensor) {
      return may_have_shape(*model_.inputs.at(name).shape, tensor.shape);
    };
    std::string hint = suggestion(name, names);
    if (const auto alike = std::ranges::find_if(unused, fits); hint.empty() && alike != unused.end())
      hint = fmt::format("; {} has its shape", alike->place());
    if (!hint.empty())
      log(LogLevel::warning, fmt::format("the input {} is drawn, since no file has that name{}", quote(name), hint));
  }
}

bool Inputs::is_renewed_by_a_run(const StoredTensor& tensor) const {
  return std::ranges::any_of(model_.outputs, [&](const auto& output) {
    const auto updated = stored_.find(output.second.updates.value_or(output.first));
    return output.first == tensor.name ||
           (updated != stored_.end() && updated->second.name == tensor.name && updated->second.part.file &&
            is_same_file(updated->second.part.file->path(), tensor.part.file->path()));
  });
}

void Inputs::check_not_lost(const Path& file, bool takes_outputs) const {
  for (const auto& [path, tensors] : files_) {
    for (const StoredTensor& tensor : tensors) {
      // The tensors of a sharded checkpoint lie in other files than `path`, which is its index.
      const bool is_inside = tensor.part.file && is_same_file(tensor.part.file->path(), file);
      const bool survives =
          is_inside && takes_outputs && (is_same_file(resumed_.file, file) || is_renewed_by_a_run(tensor));
      if ((is_inside || is_same_file(path, file)) && !survives)
        refuse(printable(file.string()), "it is an input file, and writing it would lose {}", quote(tensor.name));
    }
  }
}

Sizes Inputs::settle_sizes(Source& source) const {
  std::map<std::string, Range> allowed = source.asked;
  allowed.insert(source.options.dims.begin(), source.options.dims.end());
  std::map<std::string, StoredTensor> tensors = stored_;
  // The graph, and not the file, says how many rows a batch has.
  for (const auto& [name, tensor] : batches_.tensors()) (tensors[name] = tensor).shape[0] = -1;
  std::map<std::string, Extents> shapes;
  for (const auto& [name, tensor] : tensors) shapes[name] = tensor.shape;
  std::map<std::string, GivenSize> given = sizes_from_shapes(model_, shapes);
  Sizes sizes;
  for (const auto& [name, tensor] : tensors) {
    for (const auto& [symbol, own] : sizes_from_shapes(model_, {{name, tensor.shape}})) {
      const std::string claim =
          fmt::format("its shape {} makes {} {}", format_list(tensor.shape), quote(symbol), own.size);
      if (const auto range = allowed.find(symbol);
          range != allowed.end() && (own.size < range->second.least || own.size > range->second.most)) {
        const auto [least, most] = range->second;
        refuse(tensor.place(), "{}, but the plan or --dim says {}{}", claim, least,
               least == most ? "" : fmt::format("..{}", most));
      }
      if (const GivenSize& first = given.at(symbol); first.size != own.size)
        refuse(tensor.place(), "{}, but {} makes it {}", claim, tensors.at(first.input).place(), first.size);
    }
  }
  // A size that was asked for may settle another symbol, as in "heads*head_size".
  for (const auto& [symbol, range] : allowed) {
    if (range.least == range.most) given.try_emplace(symbol, GivenSize{range.least, ""});
  }
  given = sizes_from_shapes(model_, shapes, given);
  for (const auto& [symbol, fallback] : model_.symbols) {
    const std::int64_t size = given.contains(symbol) ? given.at(symbol).size : fallback;
    source.options.dims.try_emplace(symbol, size);
    const Range range = allowed.try_emplace(symbol, size).first->second;
    sizes[symbol] = std::min(std::max(size, range.least), range.most);
  }
  return sizes;
}

HostTensor Inputs::get(const Binding& input, const Extents& shape) const {
  HostTensor tensor(input.dtype, shape);
  feed(input, shape,
       [&](const TensorPiece& piece) { scatter(piece, shape, tensor.bytes.data(), contiguous_strides(shape)); });
  return tensor;
}

void Inputs::feed(const Binding& input, const Extents& shape, const TakePiece& take) const {
  if (const auto batch = batches_.tensors().find(input.name); batch != batches_.tensors().end()) {
    const HostTensor rows = batch->second.read_rows(start_.batches.at(input.name).next_row, shape[0]);
    return take({converted(rows, input.dtype)});
  }
  if (const auto stored = stored_.find(input.name); stored != stored_.end())
    return feed_stored(stored->second, input, shape, take);
  Binding drawn = input;
  if (constants_.contains(input.name)) drawn.init = {Draw::Kind::constant, constants_.at(input.name)};
  constexpr std::int64_t elements_a_draw = 1 << 22;
  for (std::int64_t first = 0; first < element_count(shape); first += elements_a_draw)
    take({draw_input(drawn, {std::min(elements_a_draw, element_count(shape) - first)}, seed_, first), first});
}

void feed_stored(const StoredTensor& stored, const Binding& input, const Extents& shape, const TakePiece& take) {
  if (without_ones(stored.shape) != without_ones(shape)) {
    refuse(stored.place(), "its shape is {}, but the input {} is {}; files hold the logical shape, whatever the layout",
           format_list(stored.shape), quote(input.name), format_list(shape));
  }
  bool lossy = false;
  stored.for_each_piece([&](const TensorPiece& piece) {
    if (piece.values.dtype == input.dtype) return take(piece);
    take({converted(piece.values, input.dtype, &lossy), piece.first, piece.column_major});
  });
  if (lossy) warn_of_conversion(stored, input.dtype);
}

void warn_of_conversion(const StoredTensor& stored, DType dtype) {
  log(LogLevel::warning,
      fmt::format("{}: converting {} to {} loses precision", stored.place(), name_of(*stored.dtype), name_of(dtype)));
}

}  // namespace normrun
