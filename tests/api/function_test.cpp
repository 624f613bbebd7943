#include <normrun/normrun.h>

#include <future>

#include "support/catch.hpp"
#include "support/checks.hpp"

using namespace normrun;
using namespace testing;

namespace {

/// y = x * step - the sum of each column. Unfused, its plan needs a workspace.
Graph centered_columns() {
  return graph_of(R"('symbols': {'rows': 2},
      'inputs': {'x': {'shape': ['rows', 3], 'dtype': 'float32'}, 'step': {'shape': [], 'dtype': 'int64', 'host': true},
                 'calls': {'shape': [1], 'dtype': 'int64'}},
      'nodes': [{'op': 'mul', 'inputs': ['x', 'step'], 'outputs': ['scaled']},
                {'op': 'reduce_sum', 'inputs': ['x'], 'outputs': ['total'], 'axes': [0]},
                {'op': 'sub', 'inputs': ['scaled', 'total'], 'outputs': ['y']},
                {'op': 'add', 'inputs': ['calls', 1], 'outputs': ['next_calls']}],
      'outputs': {'y': {'dtype': 'float32'}, 'next_calls': {'dtype': 'int64', 'updates': 'calls'}})");
}

/// Calls the function on `rows` rows of ones with gaps between them, and returns whether all results are right.
bool gives_right_values(const Function& function, std::int64_t rows) {
  const std::vector<float> x(rows * 4, 1);
  std::vector<float> y(rows * 3);
  const std::int64_t step = 5;
  std::int64_t calls = 7;
  const Extents shape{rows, 3};
  function({{"y", y.data()}, {"x", x.data(), shape, Extents{4, 1}}, {"step", &step}, {"calls", &calls}});
  return calls == 8 && std::ranges::count(y, static_cast<float>(5 - rows)) == rows * 3;
}

Function::Call prepared_for(const Function& function, std::int64_t rows) {
  const Extents shape{rows, 3};
  return function.prepare(std::vector<ArrayView>{{"x", nullptr, shape}, {"step"}, {"calls"}});
}

}  // namespace

TEST_CASE("a function takes any sizes and strides, from many threads", "[api]") {
  for (const bool fuse : {true, false}) {
    const Function function(centered_columns(), {.device = "cpu", .fuse = fuse}, 2);
    auto threads = map_to_vector(indices(0, 4), [&](int /*thread*/) {
      return std::async(std::launch::async, [&] {
        return std::ranges::all_of(indices(1, 40), [&](int rows) { return gives_right_values(function, rows); });
      });
    });
    for (auto& thread : threads) CHECK(thread.get());
  }
}

TEST_CASE("a function's later sizes share a plan for each power of 2", "[api]") {
  const Function function(centered_columns(), {.device = "cpu"}, 2);
  const auto most_rows = [&](std::int64_t rows) {
    const Plan plan = prepared_for(function, rows).plan();
    return plan.tensor(plan.slot("x")).shape[0];
  };
  CHECK(map_to_vector(Extents{5, 100, 6, 65, 128, 100, 1}, most_rows) == Extents{5, 100, 8, 128, 128, 100, 1});
  const Function::Call call = prepared_for(function, 70);
  REQUIRE(call.results().size() == 1);
  CHECK(call.results()[0].shape == Extents{70, 3});
  const Function held(centered_columns(), {.device = "cpu", .dims = {{"rows", {1, 8}}}});
  CHECK(mentions(refusal_of([&] { prepared_for(held, 9); }), {"rows 9", "1..8"}));
}

TEST_CASE("a function refuses arrays that do not fit, by name", "[api]") {
  const Function function(centered_columns(), {.device = "cpu"});
  const Extents shape{2, 3};
  const Extents other{3, 3};
  const Extents backwards{-3, 1};
  const std::vector<std::pair<std::vector<ArrayView>, std::string>> faults{
      {{}, R"(input "x": it was not given)"},
      {{{"x", nullptr, shape}}, R"(output "y": it has no array)"},
      {{{"x", nullptr, shape}, {"x", nullptr, shape}}, "given twice"},
      {{{"x", nullptr, shape}, {"next_calls"}}, "unknown array"},
      {{{"x", nullptr, backwards}}, "neither may be negative"},
      {{{"x", nullptr, shape, backwards}}, "neither may be negative"},
      {{{"x", nullptr, shape}, {"y", nullptr, other}}, "the result has [2, 3]"},
      {{{"x", nullptr, shape}, {"y"}}, R"("step": its value's address is null)"}};
  for (auto [arrays, cause] : faults) {
    append_all(arrays, std::vector<ArrayView>{{"step"}, {"calls"}});
    const std::string refusal = refusal_of([&function, &given = arrays] { function(given); });
    INFO(refusal);
    CHECK(mentions(refusal, {cause}));
  }
}

TEST_CASE("a function from C", "[api]") {
  normrun_options* options = nullptr;
  normrun_function* function = nullptr;
  REQUIRE(normrun_options_create(&options) == NORMRUN_OK);
  REQUIRE(normrun_options_set(options, "device", "cpu") == NORMRUN_OK);
  REQUIRE(normrun_function_compile(centered_columns().to_json().c_str(), options, &function) == NORMRUN_OK);
  std::array<float, 3> row{1, 2, 3};
  std::array<float, 12> y{};
  const std::array<std::int64_t, 2> shape{4, 3};
  const std::array<std::int64_t, 2> repeated{0, 1};
  std::int64_t calls = 0;
  const std::int64_t step = 5;
  const std::array<normrun_array, 4> arrays{{{"x", row.data(), 2, shape.data(), repeated.data()},
                                             {"step", &step, 0, nullptr, nullptr},
                                             {"calls", &calls, 0, nullptr, nullptr},
                                             {"y", y.data(), 0, nullptr, nullptr}}};
  std::int64_t bytes = 0;
  CHECK(normrun_function_tensor(function, arrays.data(), 3, "y", nullptr, nullptr, nullptr, &bytes) == NORMRUN_OK);
  CHECK(bytes == sizeof y);
  CHECK(normrun_function_call(function, arrays.data(), 3, nullptr) == NORMRUN_BAD_INPUT);
  CHECK(normrun_function_call(function, arrays.data(), 4, nullptr) == NORMRUN_OK);
  CHECK(y == std::array<float, 12>{1, 2, 3, 1, 2, 3, 1, 2, 3, 1, 2, 3});
  CHECK(normrun_register_torch_operators() == NORMRUN_RESOURCE_FAILED);
  normrun_function_destroy(function);
  normrun_options_destroy(options);
}
