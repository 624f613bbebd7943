#include "session/batches.hpp"

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/text.hpp"

namespace normrun {

Batches::Batches(const Model& model, const Path& file, const std::vector<StoredTensor>& tensors) {
  for (const StoredTensor& tensor : tensors) {
    if (!model.takes(tensor.name)) continue;
    const StoredTensor view = tensor.viewed_as(*model.inputs.at(tensor.name).dtype);
    if (view.shape.empty() || view.shape[0] == 0) refuse(view.place(), "it has no rows to take batches from");
    if (model.updates(tensor.name))
      refuse(view.place(), "the graph updates this input, and each batch would overwrite that");
    tensors_.emplace(tensor.name, view.seekable());
  }
  if (tensors_.empty()) {
    refuse(printable(file.string()), "none of its tensors is named like an input ({})",
           printable(join(keys_of(model.inputs))));
  }
}

void Batches::check(const std::map<std::string, Extents>& shapes) const {
  for (const auto& [name, tensor] : tensors_) {
    const Extents& shape = shapes.at(name);
    if (shape.empty() || !std::equal(shape.begin() + 1, shape.end(), tensor.shape.begin() + 1, tensor.shape.end())) {
      refuse(tensor.place(), "its shape is {}, but the input is {}; they may differ only in the first axis",
             format_list(tensor.shape), format_list(shape));
    }
    const auto& [first_name, first] = *tensors_.begin();
    if (saturating_product(tensor.shape[0], shapes.at(first_name)[0]) != saturating_product(first.shape[0], shape[0])) {
      refuse(tensor.place(), "its {} rows, {} a step, would fall out of step with the {} rows of {}, {} a step",
             tensor.shape[0], shape[0], first.shape[0], quote(first_name), shapes.at(first_name)[0]);
    }
  }
}

Position Batches::resume(Position earlier) const {
  const bool is_same_data = std::ranges::all_of(tensors_, [&](const auto& entry) {
    const auto place = earlier.batches.find(entry.first);
    return place != earlier.batches.end() && place->second.rows == entry.second.shape[0] &&
           place->second.next_row < place->second.rows;
  });
  if (is_same_data) return earlier;
  if (!earlier.batches.empty())
    log(LogLevel::info, "the checkpoint was trained on other batches, so these begin at row 0");
  earlier.batches.clear();
  for (const auto& [name, tensor] : tensors_) earlier.batches[name] = {0, tensor.shape[0]};
  return earlier;
}

}  // namespace normrun
