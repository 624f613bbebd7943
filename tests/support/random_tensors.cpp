#include "support/random_tensors.hpp"

#include "base/dtype.hpp"

namespace testing {

using namespace normrun;

Dims Tracked::dims() const {
  Dims all(shape.begin(), shape.end());
  if (batched) all[0] = shape[0] == 1 ? "batch" : "batch*" + std::to_string(shape[0]);
  return all;
}

Tracked Tracked::resized(int axis, std::int64_t size) const {
  Tracked other = *this;
  other.shape[axis] = size;
  other.batched = batched && axis != 0;
  return other;
}

RandomTensors::RandomTensors(unsigned seed)
    : RandomChoices(seed),
      is_differentiated_(chance(3)),
      dtype_(is_differentiated_ ? DType::float32 : pick({DType::bfloat16, DType::float16, DType::float32})) {
  graph_.symbol("batch", 2);
}

Tensor RandomTensors::declare(const Tracked& like, DType dtype, const InputOptions& options) {
  const std::string name = fresh("in");
  if (dtype == DType::float32) float_inputs_.push_back(name);
  return graph_.input(name, like.dims(), dtype, options);
}

Tracked RandomTensors::plain_input(const Tracked& like) {
  const Layout layout = chance(4) ? Layout::channels_last : Layout::contiguous;
  return {declare(like, dtype_, {.layout = layout}), like.shape, like.batched};
}

Tracked RandomTensors::input(const Tracked& like) {
  if (!like.batched && like.rank() < 4 && chance(5)) {
    Tracked table = like;
    table.shape.insert(table.shape.begin(), 3);
    return {graph_.gather(input(table).tensor, integers({}, 0.5, 3.2)), like.shape, false};
  }
  if (!chance(3)) return plain_input(like);
  const DType dtype = pick({DType::float32, DType::float32, DType::int8, DType::float4_e2m1fn, DType::bit});
  const bool is_blocked = !is_packed(dtype) && like.rank() > 1 && chance(3);
  return {declare(like, dtype, {.layout = is_blocked ? Layout::blocked_128x4 : Layout::contiguous}), like.shape,
          like.batched};
}

Tensor RandomTensors::integers(const Tracked& like, double least, double most) {
  const std::string name = fresh("whole");
  draws_[name] = {{"uniform", {least, most}}};
  return graph_.input(name, like.dims(), pick({DType::int32, DType::int64}), {.host = like.rank() == 0 && chance(4)});
}

Tensor RandomTensors::indices_into(std::int64_t extent, const Tracked& like) {
  const auto end = static_cast<double>(extent);
  if (like.rank() == 0 || !chance(4)) return integers(like, chance(2) ? -1.5 : 0, end + 0.5);
  return graph_.mod(graph_.add(graph_.mul(graph_.iota(like.dims()), pick({1, 3, -5})), integers({}, 0, end)),
                    extent + 1);
}

Tracked RandomTensors::broadcastable(Tracked like) {
  for (int axis = 0; axis < like.rank(); ++axis) like = chance(2) ? like.resized(axis, 1) : like;
  return like;
}

void RandomTensors::output(const Tracked& x) {
  const DType dtype = is_differentiated_ || chance(2) ? DType::float32
                      : x.is_exact && chance(2)
                          ? pick({DType::int8, DType::float4_e2m1fn, DType::bit, DType::float8_e4m3fn})
                          : dtype_;
  const Layout layout = !is_packed(dtype) && x.rank() > 1 && !is_differentiated_ && chance(8) ? Layout::blocked_128x4
                        : chance(5)                                                           ? Layout::channels_last
                                                                                              : Layout::contiguous;
  graph_.output(outputs_.emplace_back(fresh("out")), graph_.identity(x.tensor), dtype, {.layout = layout});
}

Graph RandomTensors::finished() {
  Json document = Json::parse(graph_.to_json());
  for (const auto& draw : draws_.items()) document["inputs"][draw.key()]["init"] = draw.value();
  const Graph graph = Graph::parse(document.dump());
  if (!is_differentiated_) return graph;
  std::vector<std::string> wrt{float_inputs_.front()};
  std::copy_if(float_inputs_.begin() + 1, float_inputs_.end(), std::back_inserter(wrt),
               [&](const std::string& /*name*/) { return !chance(3); });
  return graph.grad(outputs_, wrt, {.backward_only = chance(2)});
}

}  // namespace testing
