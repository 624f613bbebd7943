// The vectorized conversions and line functions against their scalar definitions, under each instruction set.
#include "cpu/line_functions.hpp"

#include <cfloat>

#include "base/algorithms.hpp"
#include "base/dtype.hpp"
#include "cpu/conversions.hpp"
#include "cpu/support.hpp"
#include "cuda/indexing.cuh"
#include "ops/support.hpp"
#include "program/evaluation.hpp"

using namespace normrun;
using namespace testing;

namespace {

/// Both signs of the special values, and of each multiple of 1/32 of every power of two, with its nearest neighbours.
template <class Real>
std::vector<Real> hard_values(int least_exponent, int most_exponent) {
  std::vector<Real> values{0, INFINITY, NAN, FLT_MAX, FLT_TRUE_MIN, 1e-30F, 1e30F, 39001};
  for (int exponent = least_exponent; exponent <= most_exponent; ++exponent) {
    for (int part = 32; part < 64; ++part) {
      const Real value = std::ldexp(static_cast<Real>(part), exponent - 5);
      values.insert(values.end(), {value, std::nextafter(value, Real{0}), std::nextafter(value, Real{INFINITY})});
    }
  }
  for (const Real value : std::vector(values)) values.push_back(-value);
  return values;
}

bool is_same(double got, double wanted) {
  return std::isnan(wanted) ? std::isnan(got) : got == wanted && std::signbit(got) == std::signbit(wanted);
}

template <class Real>
void check_roundings() {
  std::vector<Real> values = hard_values<Real>(-26, 17);
  for (const int exponent : {-128, -127, -126, 127}) append_all(values, hard_values<Real>(exponent, exponent));
  values.push_back(1 + 0x1p-8 + 0x1p-40);  // Through the nearest float32, this would round to the wrong bfloat16.
  for (const DType dtype : {DType::float16, DType::bfloat16, DType::float8_e4m3fn, DType::float8_e5m2,
                            DType::float8_e8m0fnu, DType::float4_e2m1fn, DType::int8, DType::boolean, DType::bit}) {
    std::vector<Real> got(values.size());
    cpu::rounding_line(dtype,
                       sizeof(Real) == 8)({values.data(), values.data(), values.data(), got.data(), std::ssize(got)});
    const auto wrong = std::ranges::mismatch(
        values, got, [&](Real value, Real result) { return is_same(result, round_to(dtype, value)); });
    INFO(name_of(dtype) << " of " << (wrong.in1 != values.end() ? *wrong.in1 : 0));
    CHECK(wrong.in1 == values.end());
  }
}

template <class Real>
std::vector<float> results_of(Pointwise function, const std::vector<float>& a, const std::vector<float>& b) {
  const std::vector<Real> first(a.begin(), a.end());
  const std::vector<Real> second(b.begin(), b.end());
  std::vector<Real> results(a.size());
  cpu::pointwise_line(function, DType::float32,
                      sizeof(Real) == 8)({first.data(), second.data(), first.data(), results.data(), std::ssize(a)});
  return {results.begin(), results.end()};
}

}  // namespace

TEST_CASE("lines round to each narrow dtype as single elements do", "[cpu]") {
  for_each_instruction_set([] {
    check_roundings<float>();
    check_roundings<double>();
  });
}

TEST_CASE("bits are packed and unpacked in order", "[cpu]") {
  for_each_instruction_set([] {
    std::vector<float> values(600);
    for (std::size_t index = 0; index < values.size(); ++index) values[index] = index * index % 7 < 2 ? 1 : 0;
    std::vector<std::uint8_t> packed(75);
    std::vector<float> back(600);
    cpu::convert(DType::float32, values.data(), DType::bit, packed.data(), 600);
    cpu::convert(DType::bit, packed.data(), DType::float32, back.data(), 600);
    CHECK((packed[0] == 0b11000011 && back == values));
  });
}

TEST_CASE("vectorized functions are within a few units in the last place, in lanes of either width", "[cpu]") {
  std::vector<float> a = hard_values<float>(-12, 24);
  a.push_back(0.7F);
  std::vector<float> b = hard_values<float>(-3, 4);
  while (b.size() < a.size()) append_all(b, std::vector(b));
  for_each_instruction_set([&] {
    for (const Pointwise function :
         {Pointwise::log, Pointwise::log2, Pointwise::exp2, Pointwise::pow, Pointwise::sin, Pointwise::cos,
          Pointwise::softplus, Pointwise::round, Pointwise::floor, Pointwise::ceil}) {
      const std::vector<float> got = results_of<float>(function, a, b);
      CHECK(std::ranges::equal(got, results_of<double>(function, a, b), is_same));
      for (std::size_t index = 0; index < a.size(); ++index) {
        const double exact = apply(function, a[index], b[index]);
        const auto wanted = static_cast<float>(exact);
        const bool is_periodic = function == Pointwise::sin || function == Pointwise::cos;
        const bool must_be_exact = exact == wanted && !is_periodic && function != Pointwise::softplus;
        const double allowed = must_be_exact ? -1 : 6e-7 * std::max(std::fabs(wanted), is_periodic ? 1 : FLT_MIN);
        if (!is_same(got[index], wanted) && !(std::fabs(got[index] - wanted) <= allowed))
          FAIL(fmt::format("{}({}, {}) gave {}, not {}", info_of(function).name, a[index], b[index], got[index],
                           wanted));
      }
    }
  });
}

TEST_CASE("random words are Philox's from any element on", "[cpu]") {
  for_each_instruction_set([] {
    const std::int64_t first = (std::int64_t{1} << 34) - 101;
    std::vector<std::uint32_t> words(303);
    cpu::draw_words(7, 9, first, std::ssize(words), words.data());
    for (std::int64_t index = 0; index < std::ssize(words); ++index)
      REQUIRE(words[index] == philox((first + index) / 4, 9, 7).word[(first + index) % 4]);
  });
}

TEST_CASE("integers that float32 cannot tell apart are compared exactly", "[cpu]") {
  constexpr std::int64_t edge = 1 << 24;
  const Graph graph = graph_of(R"('inputs': {'x': {'shape': [4], 'dtype': 'int64'}},
      'nodes': [{'op': 'eq', 'inputs': ['x', 16777215], 'outputs': ['below']},
                {'op': 'eq', 'inputs': ['x', 16777216], 'outputs': ['at']},
                {'op': 'where', 'inputs': ['at', 'x', 3], 'outputs': ['picked']},
                {'op': 'max', 'inputs': ['x', 3], 'outputs': ['larger']}],
      'outputs': {'below': {'dtype': 'int64'}, 'picked': {'dtype': 'int64'}, 'larger': {'dtype': 'int64'}})");
  const HostTensors got = run_with(on_cpu(graph), {{"x", int64_tensor({4}, {edge - 1, edge, edge + 1, INT64_MIN})}});
  CHECK(integers_in(got.at("below")) == Extents{1, 0, 0, 0});
  CHECK(integers_in(got.at("picked")) == Extents{3, edge, 3, 3});
  CHECK(integers_in(got.at("larger")) == Extents{edge - 1, edge, edge + 1, 3});
}
