// Slices, lookups, dropout and the narrow dtypes, against values and bytes that were worked out from their definitions.
#include <cmath>
#include <cstring>

#include "base/blocked_layout.hpp"
#include "harness/paranoid.hpp"
#include "ops/support.hpp"
#include "tune/touched_bytes.hpp"
#include "twin/gpu.hpp"

using namespace normrun;
using namespace testing;

namespace {

using Codes = std::vector<int>;

Codes codes_in(const HostTensor& tensor) {
  return map_to_vector(tensor.bytes, [](std::byte byte) { return static_cast<int>(byte); });
}

void check_moves(const Where& where) {
  const HostTensors got = outputs_of(where.job(graph_of(R"(
      'inputs': {'x': {'shape': [3, 4], 'dtype': 'float32', 'init': {'sequence': [0, 1]}},
                 'at': {'shape': [3], 'dtype': 'int32', 'init': {'sequence': [2, -2]}},
                 'cos': {'shape': [1], 'dtype': 'float32', 'value': 2}, 'sin': {'shape': [1], 'dtype': 'float32', 'value': 10}},
      'nodes': [{'op': 'slice', 'inputs': ['x'], 'outputs': ['odd'], 'axis': -1, 'start': -3, 'step': 2},
                {'op': 'gather', 'inputs': ['x', 'at'], 'outputs': ['taken'], 'axis': 1},
                {'op': 'neg', 'inputs': ['taken'], 'outputs': ['negated']},
                {'op': 'concat', 'inputs': ['odd', 'negated'], 'outputs': ['joined'], 'axis': 1},
                {'op': 'rope', 'inputs': ['x', 'cos', 'sin'], 'outputs': ['turned']}],
      'outputs': {'joined': {'dtype': 'float32'}, 'turned': {'dtype': 'float32'}})")));
  CHECK(numbers_in(got.at("joined")) == Numbers{1, 3, -2, 0, 0, 5, 7, -6, -4, 0, 9, 11, -10, -8, 0});
  CHECK(numbers_in(got.at("turned")) == Numbers{-10, 2, 2, 3, -42, 50, 6, 7, -74, 98, 10, 11});
}

/// Neither 2^32 + 1 nor 2^53 + 1 may be taken for a smaller number.
void check_wide_integers(const Where& where) {
  constexpr std::int64_t large = (std::int64_t{1} << 53) + 1;
  const Job job = where.job(graph_of(R"(
      'inputs': {'table': {'shape': [3], 'dtype': 'int64'}, 'at': {'shape': [3], 'dtype': 'int64'}},
      'nodes': [{'op': 'gather', 'inputs': ['table', 'at'], 'outputs': ['taken']},
                {'op': 'gt', 'inputs': ['taken', 'table'], 'outputs': ['above']},
                {'op': 'where', 'inputs': ['above', 'taken', -1], 'outputs': ['chosen']}],
      'outputs': {'taken': {'dtype': 'int64'}, 'chosen': {'dtype': 'int64'}})"));
  const HostTensors got = run_with(job, {{"table", int64_tensor({3}, {large - 1, large, INT64_MIN})},
                                         {"at", int64_tensor({3}, {1, (std::int64_t{1} << 32) + 1, 2})}});
  CHECK(got.at("taken").view() == int64_tensor({3}, {large, 0, INT64_MIN}).view());
  CHECK(got.at("chosen").view() == int64_tensor({3}, {large, -1, -1}).view());
}

void check_narrow_bytes(const Where& where) {
  const Job job = where.job(graph_of(R"(
      'inputs': {'x': {'shape': [11], 'dtype': 'float32',
                       'value': [0.25, 0.75, 1.25, 2.5, 3.5, 5, -200, {'number': 'nan'}, 0, {'number': 'inf'}, -0.5]}},
      'nodes': [{'op': 'identity', 'inputs': ['x'], 'outputs': ['nibbles']}, {'op': 'identity', 'inputs': ['x'], 'outputs': ['bytes']},
                {'op': 'gt', 'inputs': ['x', 1], 'outputs': ['bits']}],
      'outputs': {'nibbles': {'dtype': 'float4_e2m1fn'}, 'bytes': {'dtype': 'int8'}, 'bits': {'dtype': 'bit'}})"));
  const HostTensors got = outputs_of(job);
  CHECK(codes_in(got.at("nibbles")) == Codes{0x20, 0x42, 0x66, 0x0f, 0x70, 0x09});
  CHECK(numbers_in(got.at("bytes")) == Numbers{0, 1, 1, 2, 4, 5, -128, 0, 0, 127, 0});
  CHECK(codes_in(got.at("bits")) == Codes{0b00111100, 0b010});
}

/// Each tie between its two neighbours in float32, then the signs of a zero, a NaN and an infinity.
void check_float4_edges(const Where& where) {
  std::vector<float> values;
  for (const float tie : {0.25F, 0.75F, 1.25F, 1.75F, 2.5F, 3.5F, 5.0F})
    append_all(values, std::vector{std::nextafter(tie, 0.0F), tie, std::nextafter(tie, 6.0F)});
  append_all(values, std::vector{-0.0F, -NAN, -INFINITY});
  HostTensor x(DType::float32, {24});
  std::memcpy(x.bytes.data(), values.data(), x.bytes.size());
  const Job job = where.job(graph_of(R"(
      'inputs': {'x': {'shape': [24], 'dtype': 'float32'}}, 'nodes': [{'op': 'identity', 'inputs': ['x'], 'outputs': ['y']}],
      'outputs': {'y': {'dtype': 'float4_e2m1fn'}})"));
  CHECK(codes_in(run_with(job, {{"x", x}}).at("y")) ==
        Codes{0x00, 0x11, 0x22, 0x22, 0x33, 0x44, 0x44, 0x55, 0x66, 0x66, 0x87, 0xf0});
}

void check_block_scales(const Where& where) {
  const Job job = where.job(graph_of(R"(
      'inputs': {'x': {'shape': [1, 10], 'dtype': 'float32',
                       'value': [6, -1, 6.5, 3, 0, 0, {'number': 'nan'}, 1, {'number': 'inf'}, 1]}},
      'nodes': [{'op': 'quantize', 'inputs': ['x'], 'outputs': ['y', 'scale'], 'dtype': 'float4_e2m1fn', 'block': 2,
                 'scale_dtype': 'float8_e8m0fnu'}],
      'outputs': {'y': {'dtype': 'float4_e2m1fn'}, 'scale': {'dtype': 'float8_e8m0fnu', 'layout': 'blocked_128x4'}})"));
  const HostTensors got = outputs_of(job);
  CHECK(numbers_in(got.at("y")) == Numbers{6, -1, 3, 1.5, 0, 0, 0, 0, 6, 0});
  CHECK(codes_in(got.at("scale")) == Codes{127, 128, 0, 255, 254});
  CHECK(job.plan().tensor(job.plan().slot("scale")).bytes == 1024);
  CHECK(job.plan().is_blocked(job.plan().slot("scale")));
  CHECK(find_memory_fault(job, 1) == no_mismatch);
}

/// Scales of float8 leave many quotients on ties, and every device must round those alike.
void check_ties(const Where& where) {
  CHECK(mismatch(where.job(graph_of(R"(
      'inputs': {'x': {'shape': [40, 256], 'dtype': 'float8_e4m3fn'}},
      'nodes': [{'op': 'quantize', 'inputs': ['x'], 'outputs': ['y'], 'dtype': 'float4_e2m1fn', 'block': 16,
                 'scale_dtype': 'float8_e4m3fn'}],
      'outputs': {'y': {'dtype': 'float4_e2m1fn'}})"))) == no_mismatch);
}

/// Dropout between an input and a norm, as in a transformer.
Graph dropout_graph(double p) {
  Graph graph;
  const Tensor offset = graph.input("offset", {1}, DType::int64);
  const Tensor x = graph.input("x", {70, 64}, DType::float32);
  const DropoutResult result = graph.dropout(x, graph.input("seed", {1}, DType::int64), offset, p);
  graph.output("y", graph.layernorm(result.y).y, DType::float32);
  graph.output("mask", result.mask, DType::bit);
  graph.output("next", result.next_offset, DType::int64, {.updates = offset});
  return graph;
}

void check_dropout(const Where& where) {
  constexpr std::int64_t seed = -0x123456789abcdef;
  constexpr std::int64_t offset = (std::int64_t{1} << 60) + 0xffffffff;
  const HostTensors got = run_with(where.job(dropout_graph(0.25)),
                                   {{"seed", int64_tensor({1}, {seed})}, {"offset", int64_tensor({1}, {offset})}}, 2);
  CHECK(got.at("next").view() == int64_tensor({1}, {offset + 2}).view());
  const auto is_kept = [&](int index) -> double {
    return philox(index / 4, offset + 1, seed).word[index % 4] >= 1U << 30 ? 1 : 0;
  };
  CHECK(numbers_in(got.at("mask")) == map_to_vector(indices(0, 70 * 64), is_kept));
}

/// q and k are normalized and turned inside their projection, and k and v go to caches. One slot is padding.
Graph attention_prologue(bool interleaved) {
  Graph graph;
  const Dim tokens = graph.symbol("tokens", 5);
  const Tensor qkv = graph.input("qkv", {tokens, 256}, DType::bfloat16);
  const Tensor slots =
      graph.slice(graph.input("slots", {6}, DType::int64, {.value = Numbers{7, -1, 0, 3, 9, 2}}), 0, {.stop = tokens});
  const Tensor angles =
      graph.reshape(graph.gather(graph.input("table", {8, 32}, DType::bfloat16), slots), {tokens, 1, 32});
  const auto turned = [&](std::int64_t start, std::int64_t heads) {
    const Tensor x = graph.reshape(graph.slice(qkv, 1, {start, start + heads * 32}), {tokens, heads, 32});
    return graph.reshape(
        graph.rope(graph.rmsnorm(x).y, graph.slice(angles, 2, {0, 16}), graph.slice(angles, 2, {16}), {interleaved}),
        {tokens, heads * 32});
  };
  const Tensor k = turned(128, 2);
  const Tensor v = graph.slice(qkv, 1, {192});
  graph.output("next_qkv", graph.concat({turned(0, 4), k, v}, 1), DType::bfloat16, {.updates = qkv});
  for (const auto& [name, rows] : {std::pair("k", k), std::pair("v", v)}) {
    const Tensor cache = graph.input(fmt::format("{}_cache", name), {9, 64}, DType::bfloat16);
    graph.output(fmt::format("next_{}", name), graph.scatter(cache, slots, rows), DType::bfloat16, {.updates = cache});
  }
  return graph;
}

void check_attention_prologue(const Where& where) {
  CHECK(mismatch(where.job(attention_prologue(false))) == no_mismatch);
  CHECK(mismatch(where.job(attention_prologue(true)), 1) == no_mismatch);
}

/// A norm before RoPE's `rotate_half` as models write it, or after its gradient as autograd writes that.
Graph written_rotation(bool is_gradient, DType dtype) {
  Graph graph;
  const auto normed = [&](Tensor x) { return graph.declare(graph.rmsnorm(x).y, dtype); };
  const auto halves = [&](Tensor x) { return std::pair(graph.slice(x, -1, {0, 32}), graph.slice(x, -1, {32})); };
  const Tensor x = graph.input("x", {5, 3, 64}, dtype);
  const auto [front, back] = halves(is_gradient ? graph.declare(graph.mul(x, 3), dtype) : normed(x));
  const Tensor zeros = graph.input("zeros", {5, 3, 32}, dtype, {.value = {{0.0}}});
  const Tensor y = is_gradient ? normed(graph.add(graph.concat({zeros, graph.declare(graph.neg(front), dtype)}, -1),
                                                  graph.concat({back, zeros}, -1)))
                               : graph.add(graph.concat({graph.neg(back), front}, -1), x);
  graph.output("y", y, dtype);
  return graph;
}

void check_written_rotations(const Where& where) {
  for (const DType dtype : {DType::bfloat16, DType::float32}) {
    for (const bool is_gradient : {false, true})
      CHECK(mismatch(where.job(written_rotation(is_gradient, dtype))) == no_mismatch);
  }
}

/// The scale is one row of a table. A kernel may load that once for all rows, before it has read any other index.
void check_row_of_a_table(const Where& where) {
  const Graph graph = graph_of(R"(
      'inputs': {'x': {'shape': [40, 256], 'dtype': 'float32'}, 'table': {'shape': [5, 256], 'dtype': 'float32'},
                 'row': {'shape': [], 'dtype': 'int64', 'init': {'constant': 3}}},
      'nodes': [{'op': 'gather', 'inputs': ['table', 'row'], 'outputs': ['scale']},
                {'op': 'rmsnorm', 'inputs': ['x', 'scale'], 'outputs': ['y']}],
      'outputs': {'y': {'dtype': 'float32'}})");
  const ScheduleChooser persistent = where.overrides.backend ? with_words({"persistent"}) : ScheduleChooser();
  CHECK(mismatch(job_on(where.overrides, graph, {.device = where.device}, persistent)) == no_mismatch);
}

/// A row of 2 at its index and -1 elsewhere, plus that row's sum. An index outside the row is nowhere.
void check_one_hot_sums(const Where& where) {
  for (const std::int64_t width : {5, 2048, 2051}) {
    const Job job = where.job(graph_of(fmt::format(R"(
        'inputs': {{'at': {{'shape': [5, 1], 'dtype': 'int64'}}}},
        'nodes': [{{'op': 'iota', 'outputs': ['places'], 'shape': [{}]}}, {{'op': 'eq', 'inputs': ['at', 'places'], 'outputs': ['hot']}},
                  {{'op': 'where', 'inputs': ['hot', 2, -1], 'outputs': ['row']}},
                  {{'op': 'reduce_sum', 'inputs': ['row'], 'outputs': ['total'], 'axes': [1]}},
                  {{'op': 'add', 'inputs': ['row', 'total'], 'outputs': ['y']}}],
        'outputs': {{'y': {{'dtype': 'float32'}}}})",
                                                   width)));
    const Extents at{0, width - 1, width, -1, (std::int64_t{1} << 32) + 1};
    Numbers wanted;
    for (int row = 0; row < count_of(at); ++row) {
      const auto total = static_cast<double>(row < 2 ? 3 - width : -width);
      for (std::int64_t place = 0; place < width; ++place) wanted.push_back(total + (place == at[row] ? 2 : -1));
    }
    CHECK(numbers_in(run_with(job, {{"at", int64_tensor({5, 1}, at)}}).at("y")) == wanted);
    for (const PlanSummary::Kernel& kernel : summary_of(job.plan()).kernels)
      CHECK((where.device == "reference" || kernel.name.ends_with("_map")));
  }
}

void check_all(const Where& where) {
  INFO(where.device);
  for (const auto check :
       {check_moves, check_wide_integers, check_narrow_bytes, check_float4_edges, check_block_scales, check_ties,
        check_dropout, check_attention_prologue, check_written_rotations, check_row_of_a_table, check_one_hot_sums})
    check(where);
}

const PlanSummary& outline_of(const Job& job) { return summary_of(job.plan()); }

std::string refusal_for(const std::string& node, const std::string& output = "{'dtype': 'float32'}",
                        const Ranges& dims = {}) {
  const std::string text = fmt::format(
      R"('symbols': {{'n': 3}}, 'inputs': {{'x': {{'shape': ['n', 10], 'dtype': 'float32'}}, 'w': {{'shape': [7, 6], 'dtype': 'float32'}},
         'i': {{'shape': [1], 'dtype': 'int64'}}}}, 'nodes': [{{'name': 'here', 'outputs': ['y'], {}}}], 'outputs': {{'y': {}}})",
      node, output);
  return refusal_of([&] { Where{{}, "reference"}.job(graph_of(text), dims); });
}

}  // namespace

TEST_CASE("indexing on the host", "[cpu]") {
  check_all({{}, "reference"});
  check_all({{}, "cpu"});
}
TEST_CASE("indexing on the twin", "[twin-forms]") { check_all({twin::pretend_gpu()}); }
TEST_CASE("indexing on a GPU", "[gpu-indexing]") { check_all({gpu()}); }

TEST_CASE("a rotation that is written out is a swap among threads", "[compiler]") {
  for (const bool is_gradient : {false, true}) {
    const Job job = Where{twin::idle_gpu()}.job(written_rotation(is_gradient, DType::bfloat16));
    REQUIRE(outline_of(job).kernels.size() == 1);
    CHECK(outline_of(job).kernels[0].sources.at(0).find("tile.swap<32>") != std::string::npos);
  }
}

TEST_CASE("a norm's kernel writes all repeats of its result", "[twin-forms]") {
  Graph graph;
  Tensor y = graph.rmsnorm(graph.input("x", {5, 1, 64}, DType::float32)).y;
  for (int step = 0; step < 20; ++step) y = graph.declare(graph.add(y, 1), DType::float32);
  graph.output("y", graph.concat(std::vector(8, y), 1), DType::float32);
  const Job job = Where{twin::pretend_gpu()}.job(graph);
  CHECK(outline_of(job).kernels.size() == 1);
  CHECK(mismatch(job) == no_mismatch);
}

TEST_CASE("Philox gives Random123's known answers", "[base]") {
  const auto words = [](const PhiloxWords& drawn) { return std::vector(std::begin(drawn.word), std::end(drawn.word)); };
  CHECK(words(philox(0, 0, 0)) == std::vector<unsigned>{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8});
  CHECK(words(philox(0x85a308d3243f6a88, 0x0370734413198a2e, 0x299f31d0a4093822)) ==
        std::vector<unsigned>{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1});
}

TEST_CASE("blocked scales lie in tiles of 128 by 4", "[base]") {
  const auto place = [](int row, int column) { return blocked_offset(row * 12 + column, 12); };
  CHECK(Codes{place(0, 3), place(1, 0), place(32, 0), place(0, 4), place(127, 11), place(128, 0)} ==
        Codes{3, 16, 4, 512, 1535, 1536});
}

TEST_CASE("a stride can be rounded up at each size", "[cpu]") {
  const Graph graph = graph_of(R"('symbols': {'rows': 5}, 'inputs': {'x': {'shape': ['rows', 3], 'dtype': 'float32'}},
      'nodes': [{'op': 'neg', 'inputs': ['x'], 'outputs': ['y']}],
      'outputs': {'y': {'dtype': 'float32', 'strides': [1, {'round_up': 'rows', 'multiple': 4}]}})");
  const Job job = Where{{}, "cpu"}.job(graph, {{"rows", {1, 64}}});
  CHECK(mismatch(job) == no_mismatch);
  Executor executor(job.plan());
  for (const auto& [rows, stride] : {std::pair(1, 4), {8, 8}, {9, 12}}) {
    executor.resize("rows", rows);
    CHECK(executor.tensor(job.plan().slot("y")).strides == Extents{1, stride});
  }
}

TEST_CASE("serving and training blocks are one kernel, and updates touch only what changes", "[compiler]") {
  const Where idle{twin::idle_gpu()};
  CHECK(outline_of(idle.job(dropout_graph(0.1))).kernels.size() == 1);
  for (const bool interleaved : {false, true}) {
    const Job job = idle.job(attention_prologue(interleaved), {{"tokens", {1, 6}}});
    REQUIRE(outline_of(job).kernels.size() == 1);
    CHECK(outline_of(job).workspace_bytes == 0);
    // For each token: all of qkv is read; q, k and two rows of caches are written; q and k each read the angles.
    const std::int64_t tensors = 6 * 2 * (256 + 192 + 2 * 64 + 2 * 32);
    const std::int64_t indices = 6 * 8 * 3;
    CHECK(outline_of(job).kernels[0].bytes == tensors + indices);
    const Internals::PlanState& state = Internals::state_of(job.plan());
    CHECK(touched_bytes(state.program(), Extents{6}) == 6 * 2 * (256 + 192 + 2 * 64) + 8 * 32 * 2);
  }
}

TEST_CASE("bad indexing is refused by node and rule", "[graph]") {
  const std::vector<std::pair<std::string, std::string>> faults{
      {"'op': 'slice', 'inputs': ['x'], 'axis': 1, 'start': -11", "-11 lies outside"},
      {"'op': 'slice', 'inputs': ['x'], 'axis': 2", "axis 2 is out of range"},
      {"'op': 'slice', 'inputs': ['x'], 'axis': 1, 'step': 0", "step"},
      {"'op': 'slice', 'inputs': ['x'], 'axis': 1, 'stop': 'm'", "unknown symbol"},
      {"'op': 'concat', 'inputs': [], 'axis': 0", "one or more"},
      {"'op': 'concat', 'inputs': ['x', 'w'], 'axis': 0", "only along axis 0"},
      {"'op': 'expand', 'inputs': ['w'], 'shape': [7, 12]", "does not broadcast"},
      {"'op': 'gather', 'inputs': ['x', 'w']", "int32 or int64"},
      {"'op': 'gather', 'inputs': ['x', -1], 'axis': 1", "do not count from the end"},
      {"'op': 'scatter_add', 'inputs': ['w', 7, 1]", "the constant index 7 lies outside"},
      {"'op': 'iota', 'shape': [2, -1]", "nothing gives its size"},
      {"'op': 'scatter', 'inputs': ['x', 'i', 'w']", "a row of x for each index"},
      {"'op': 'rope', 'inputs': ['x', 'w', 'w']", "turn 12 elements"},
      {"'op': 'dequantize', 'inputs': ['x', 'x'], 'block': 4", "for each block of 4"},
      {"'op': 'take_along', 'inputs': ['x', 'i']", "must have the rank"},
      {"'op': 'pad', 'inputs': ['w'], 'axis': 1, 'before': -5, 'after': -2", "cut off more"},
      {"'op': 'max_pool', 'inputs': ['x'], 'kernel': [2]", "[N, C, ...]"},
      {"'op': 'quantize', 'inputs': ['x'], 'dtype': 'float16'", "float4_e2m1fn"},
      {"'op': 'dequantize', 'inputs': ['x', 'w']", "does not fit"},
      {"'op': 'dropout', 'inputs': ['x', 'i', 'i'], 'p': 1", "less than 1"},
      {"'op': 'dropout', 'inputs': ['x', 5, 'i'], 'p': 0.5", "int64 tensor"},
  };
  for (const auto& [node, cause] : faults) {
    INFO(node << ": " << refusal_for(node));
    CHECK(mentions(refusal_for(node), {"here", cause}));
  }
  const std::string negation = "'op': 'neg', 'inputs': ['x']";
  CHECK(mentions(refusal_for(negation, "{'dtype': 'int32'}"), {"int32 is for integers"}));
  CHECK(mentions(refusal_for(negation, "{'dtype': 'float8_e8m0fnu'}"), {"quantize"}));
  CHECK(mentions(refusal_for(negation, "{'dtype': 'bit', 'strides': [12, 1]}"), {"gaps inside bytes"}));
  CHECK(mentions(
      refusal_for("'op': 'slice', 'inputs': ['x'], 'axis': 0, 'stop': 2", "{'dtype': 'float32'}", {{"n", {1, 4}}}),
      {"may be 1"}));
}
