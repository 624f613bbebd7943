#include "session/draw.hpp"

#include <cmath>
#include <numbers>

#include "base/hash.hpp"
#include "base/parallel.hpp"

namespace normrun {
namespace {

double draw_one(const Draw& draw, std::uint64_t bits, std::int64_t index) {
  const double start = draw.first.real();
  const double first = (static_cast<double>(bits >> 32) + 0.5) * 0x1p-32;
  const double second = static_cast<double>(bits & 0xffffffff) * 0x1p-32;
  switch (draw.kind) {
    case Draw::Kind::normal:
      return start + draw.second * std::sqrt(-2 * std::log(first)) * std::cos(2 * std::numbers::pi * second);
    case Draw::Kind::uniform: return start + (draw.second - start) * first;
    case Draw::Kind::sequence: return start + draw.second * static_cast<double>(index);
    case Draw::Kind::constant: break;
  }
  return start;
}

}  // namespace

std::uint64_t random_bits(std::uint64_t key, std::uint64_t counter) {
  std::uint64_t bits = key + counter * 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

HostTensor draw_input(const Binding& input, const Extents& shape, std::uint64_t seed, std::int64_t first_index) {
  const std::uint64_t key = std::stoull(hash_of(std::to_string(seed) + " " + input.name).substr(0, 16), nullptr, 16);
  const Draw draw = input.init.value_or(Draw{});
  HostTensor tensor(input.dtype, shape);
  parallel_for(tensor.elements(), element_grain, [&](std::int64_t first, std::int64_t end) {
    for (std::int64_t index = first; index < end; ++index) {
      double value = draw_one(draw, random_bits(key, first_index + index), first_index + index);
      if (input.non_negative && !input.init) value = std::fabs(value);
      const bool is_wide_integer = draw.kind == Draw::Kind::constant && !draw.first.is_real();
      tensor.set(index, is_wide_integer ? draw.first : drawn_as(input.dtype, value));
    }
  });
  return tensor;
}

}  // namespace normrun
