#include "grad/grad.hpp"

#include "base/algorithms.hpp"
#include "base/dtype.hpp"
#include "base/error.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "grad/backward_pass.hpp"
#include "grad/optimizers.hpp"
#include "grad/update_rules.hpp"
#include "ops/lower.hpp"

namespace normrun {
namespace {

bool matches(std::string_view pattern, std::string_view name) {
  const std::size_t star = pattern.find('*');
  if (star == std::string_view::npos) return pattern == name;
  const std::size_t last_star = pattern.rfind('*');
  const std::string_view end = pattern.substr(last_star + 1);
  if (name.size() < star + end.size() || !name.starts_with(pattern.substr(0, star)) || !name.ends_with(end))
    return false;
  name = name.substr(star, name.size() - star - end.size());
  for (std::size_t start = star + 1, stop = 0; start <= last_star; start = stop + 1) {
    stop = pattern.find('*', start);
    const std::size_t found = name.find(pattern.substr(start, stop - start));
    if (found == std::string_view::npos) return false;
    name.remove_prefix(found + stop - start);
  }
  return true;
}

/// Replaces each word with a * by the tensors that it matches and that can have a gradient. A tensor's own name may
/// hold a *, and then means that tensor.
std::vector<std::string> resolve_patterns(const Model& model, const std::vector<std::string>& words,
                                          const TensorSpecs& specs, const char* role) {
  std::vector<std::string> names;
  for (const std::string& word : words) {
    if (specs.contains(word) || !contains(word, '*')) {
      names.push_back(word);
      continue;
    }
    bool has_matched = false;
    for (const auto& [name, spec] : specs) {
      if (!matches(word, name) || !is_float(*spec.dtype) || spec.value || spec.host) continue;
      has_matched = true;
      if (!contains(words, name)) append_once(names, name);
    }
    if (!has_matched) refuse(model.source, "{} matches no {} that can have a gradient", quote(word), role);
  }
  return names;
}

void check_names(const Model& model, const std::vector<std::string>& names, const TensorSpecs& specs,
                 const char* role) {
  if (names.empty()) refuse(model.source, "a gradient needs at least one {}", role);
  for (const std::string& name : names) {
    if (!specs.contains(name)) refuse(model.source, "{}", unknown(role, name, keys_of(specs)));
    const TensorSpec& spec = specs.at(name);
    if (std::ranges::count(names, name) > 1) refuse(spec.place, "it is named twice");
    if (!is_float(*spec.dtype)) refuse(spec.place, "it is {}, and only floats have gradients", name_of(*spec.dtype));
    if (spec.value) refuse(spec.place, "it is a constant, which has no gradient");
  }
}

/// Their declarations stay, since they round what other nodes read.
void drop_outputs(Json& document) {
  for (const auto& output : document["outputs"].items()) {
    Json& spec = document["intermediates"][output.key()] = output.value();
    for (const char* key : {"strides", "uid", "updates"}) spec.erase(key);
  }
  document["outputs"] = Json::object();
}

class Differentiator {
 public:
  Differentiator(Json& document, const Model& model)
      : document_(document),
        model_(model),
        program_(lower_in_general(model)),
        writer_(document, tensor_names()),
        forward_(program_, writer_) {}

  void write(const std::vector<std::string>& of, const std::vector<std::string>& wrt, const GradOptions& options) {
    const bool updates = options.optimizer != Optimizer::none;
    const bool is_loss =
        of.size() == 1 && !options.backward_only && element_count(program_[tensor(of[0]).value].shape) == 1;
    for (const std::string& name : of) claim_gradient(name, !is_loss);
    for (const std::string& name : wrt) claim_gradient(name, !updates);

    BackwardPass pass(model_, program_, writer_, forward_,
                      map_to_vector(wrt, [&](const std::string& name) { return tensor(name).value; }));
    for (const std::string& name : of) {
      const Shape& shape = program_[tensor(name).value].shape;
      if (!is_loss) (document_["inputs"]["grad_" + name] = gradient_spec(name))["shape"] = forward_.dims(shape);
      pass.add_gradient(tensor(name).value, is_loss ? forward_.ones(shape) : Json("grad_" + name));
    }
    pass.run();
    for (const Symbol& symbol : program_.symbols) {
      if (!symbol.is_free) hold_at_its_size(symbol);
    }

    auto gradients = map_to_vector(wrt, [&](const std::string& name) {
      return std::pair(name, or_zeros(name, pass.take_gradient(tensor(name).value)));
    });
    if (options.clip_norm != HUGE_VAL) clip(gradients, options.clip_norm);
    if (updates) return write_optimizer(writer_, gradients, options, model_, program_);
    for (const auto& [name, gradient] : gradients) {
      // A tensor that serves twice must not be rounded for its second reader.
      const bool is_shared = std::ranges::count(gradients, gradient, &std::pair<std::string, Json>::second) > 1;
      writer_.name_as(is_shared ? writer_.apply("identity", {gradient}) : gradient, "grad_" + name);
      document_["outputs"]["grad_" + name] = gradient_spec(name);
    }
  }

 private:
  std::set<std::string> tensor_names() const {
    std::set<std::string> names;
    for (const NamedValue& tensor : program_.tensors) names.insert(tensor.name);
    return names;
  }

  const NamedValue& tensor(const std::string& name) const {
    return *std::ranges::find(program_.tensors, name, &NamedValue::name);
  }

  /// The gradients were written with this symbol's size as a number, and would be wrong at any other. A reshape that
  /// nothing reads makes the graph refuse those.
  void hold_at_its_size(const Symbol& symbol) {
    const std::string reason = fmt::format("the gradients hold only for {} = {}", symbol.name, symbol.most);
    log(LogLevel::warning,
        fmt::format("{}: {}, since the graph's shapes do not fit at every size", model_.source, printable(reason)));
    // Nodes are checked in the order of their tensors' names, and this refusal is the clearest.
    const std::string probe = writer_.fresh_name("#size_check");
    document_["inputs"][probe] = {{"shape", {symbol.name}}, {"dtype", "float32"}, {"value", 1}};
    writer_.set_stem(probe);
    writer_.apply("reshape", {probe}, {{"name", reason}, {"shape", {symbol.most}}});
  }

  void clip(std::vector<std::pair<std::string, Json>>& gradients, double most) {
    if (!(most >= 0)) refuse("clip norm", "{} must be 0 or more", most);
    writer_.set_stem("gradient_norm");
    Json total;
    for (const auto& [name, gradient] : gradients) {
      const Json squares =
          writer_.apply("reduce_sum", {writer_.apply("mul", {gradient, gradient})}, {{"keepdims", false}});
      total = total.is_null() ? squares : writer_.apply("add", {total, squares});
    }
    const Json factor = write_clip_factor(writer_, writer_.apply("sqrt", {total}), most);
    for (auto& [name, gradient] : gradients) {
      writer_.set_stem("clipped_" + name);
      gradient = writer_.apply("mul", {gradient, factor});
    }
  }

  void claim_gradient(const std::string& name, bool is_needed) {
    if (is_needed && !writer_.claim("grad_" + name))
      refuse(model_.source, "the gradient of {} needs the name {}, which the graph uses", quote(name),
             quote("grad_" + name));
  }

  Json gradient_spec(const std::string& name) const {
    Json spec = {{"dtype", name_of(*(model_.inputs.contains(name) ? model_.inputs : model_.outputs).at(name).dtype)}};
    if (program_[tensor(name).value].shape.size() > 2)
      spec["layout"] = tensor(name).channels_last ? "channels_last" : "contiguous";
    return spec;
  }

  Json or_zeros(const std::string& name, const Json& gradient) {
    if (!gradient.is_null()) return gradient;
    log(LogLevel::warning, fmt::format("{}: no gradient reaches {}, so it gets zeros", model_.source, quote(name)));
    return writer_.apply("mul", {forward_.ones(program_[tensor(name).value].shape), 0});
  }

  Json& document_;
  const Model& model_;
  Program program_;
  NodeWriter writer_;
  ForwardValues forward_;
};

}  // namespace

Json differentiate(Json document, const Model& model, const std::vector<std::string>& of_words,
                   const std::vector<std::string>& wrt_words, const GradOptions& options) {
  const std::vector<std::string> of = resolve_patterns(model, of_words, model.outputs, "output");
  const std::vector<std::string> wrt = resolve_patterns(model, wrt_words, model.inputs, "input");
  check_names(model, of, model.outputs, "output");
  check_names(model, wrt, model.inputs, "input");
  // New inputs must not change it.
  document["compute_dtype"] = name_of(graph_precision(model));
  if (options.backward_only) drop_outputs(document);
  Differentiator(document, model).write(of, wrt, options);
  return document;
}

}  // namespace normrun
