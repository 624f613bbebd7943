#include "support/catch.hpp"
#include "support/checks.hpp"

using namespace normrun;
using namespace testing;

namespace {

constexpr std::string_view sample =
    "'symbols': {'rows': 4}, 'inputs': {'x': {'shape': ['rows', 8], 'dtype': 'float16'}, 'g': {'shape': [8], 'dtype': "
    "'float32', 'value': 2}},"
    "'nodes': [{'op': 'relu', 'inputs': ['x'], 'outputs': ['h']},"
    "          {'op': 'layernorm', 'name': 'ln', 'inputs': {'x': 'h', 'scale': 'g', 'epsilon': 0.001}, 'outputs': "
    "['y']}],"
    "'outputs': {'y': {'dtype': 'float16'}}";

Graph edited(std::string_view from, std::string_view to) {
  std::string text(sample);
  return graph_of(text.replace(text.find(from), from.size(), to));
}

std::string hash_after(std::string_view from, std::string_view to) { return edited(from, to).hash(); }

std::string refusal_after(std::string_view from, std::string_view to) {
  return refusal_of([&] { edited(from, to).validate(); });
}

}  // namespace

TEST_CASE("the hash ignores how a graph is written", "[graph]") {
  const std::string hash = hash_after("", "");
  CHECK(hash_after("'name': 'ln'", "'doc': 'anything'") == hash);
  CHECK(hash_after("'layernorm'", "'LayerNorm'") == hash);
  CHECK(hash_after("8], 'dtype': 'float16'", "8.0], /* wide */ 'dtype': 'HALF'") == hash);
  CHECK(hash_after("{'x': 'h', 'scale': 'g', 'epsilon': 0.001}", "['h', 'g', null, 1e-3]") == hash);
  CHECK(Graph::parse(edited("", "").to_json()).hash() == hash);

  constexpr std::string_view first = "{'op': 'relu', 'inputs': ['x'], 'outputs': ['h']}";
  std::string reordered(sample);
  reordered.erase(reordered.find(first), first.size() + 1);
  CHECK(graph_of(reordered.insert(reordered.find("}],") + 1, "," + std::string(first))).hash() == hash);
}

TEST_CASE("the hash sees all that changes a result", "[graph]") {
  const std::string hash = hash_after("", "");
  CHECK(hash_after("0.001", "0.002") != hash);
  CHECK(hash_after("float16", "bfloat16") != hash);
  CHECK(hash_after("'float16'}", "'float16', 'strides': [9, 1]}") != hash);
  CHECK(hash_after("'value': 2", "'value': 3") != hash);
  CHECK(hash_after("'name': 'ln'", "'axes': [0]") != hash);
  CHECK(hash_after("'name': 'ln'", "'compute_dtype': 'float64'") != hash);
}

TEST_CASE("text is read as people save it", "[graph]") {
  const Graph graph = edited("'ln'", "'\u03b3 \U0001f600'");
  const std::string clean = graph.to_json();
  CHECK(Graph::parse("\xef\xbb\xbf// a note\r" + clean).to_json() == clean);

  const std::u16string wide =
      u"\ufeff{\"version\": 1, \"inputs\": {\"\U0001f600\": {\"shape\": [], \"dtype\": \"bool\"}},\r\n"
      u"\"nodes\": [{\"op\": \"neg\", \"inputs\": [\"\U0001f600\"], \"outputs\": [\"y\"]}], \"outputs\": {\"y\": "
      u"{\"dtype\": \"bool\"}}}";
  for (const bool big_endian : {false, true}) {
    std::string bytes;
    for (const char16_t unit : wide)
      bytes += {static_cast<char>(unit >> (big_endian ? 8 : 0)), static_cast<char>(unit >> (big_endian ? 0 : 8))};
    CHECK(mentions(Graph::parse(bytes).to_json(), {"\U0001f600"}));
    CHECK(mentions(Graph::parse(bytes.substr(2)).to_json(), {"\U0001f600"}));
  }
}

TEST_CASE("a refusal names the place, the value and the rule", "[graph]") {
  CHECK(mentions(refusal_after("'layernorm'", "'layernrom'"), {"\"ln\"", "layernrom", "did you mean \"layernorm\""}));
  CHECK(mentions(refusal_after("'scale'", "'gamma'"), {"\"ln\"", "gamma", "x, scale, bias, epsilon"}));
  CHECK(mentions(refusal_after("'name': 'ln'", "'axis': 1"), {"#1", "axis", "axes"}));
  CHECK(mentions(refusal_after("'name': 'ln'", "'epsilon': 1"), {"epsilon", "is a port"}));
  CHECK(mentions(refusal_after("'name': 'ln'", "'axes': [2]"), {"axes", "2", "rank 2"}));
  CHECK(mentions(refusal_after("'name': 'ln'", "'axes': []"), {"axes", "empty"}));
  CHECK(mentions(refusal_after("0.001", "-1"), {"\"ln\"", "epsilon", "-1"}));
  CHECK(mentions(refusal_after("[8]", "[7]"), {"\"ln\"", "scale", "[7]", "[4, 8]"}));
  CHECK(mentions(refusal_after("['x']", "['y']"), {"cycle", "\"h\"", "\"y\""}));
  CHECK(mentions(refusal_after("['h']", "['y']"), {"\"y\"", "one producer"}));
  CHECK(mentions(refusal_after("'value': 2", "'value': [1, 2]"), {"\"g\"", "[2]", "[8]"}));
  CHECK(mentions(refusal_after("'value': 2", "'host': true"), {"\"g\"", "one element"}));
  CHECK(mentions(refusal_after("'rows': 4", "'rows': 4,\n'rows': 5"), {"line 2", "duplicate", "rows"}));
  CHECK(mentions(refusal_after("'rows': 4", "'rows': 1e12"), {"\"x\"", "2^40"}));
  CHECK(mentions(refusal_after("'rows': 4", "'rows': 4.5"), {"rows", "whole number", "4.5"}));
  CHECK(mentions(refusal_after("'rows': 4", "\n\n'rows' 4"), {"line 3", "broken JSON"}));
  CHECK(mentions(refusal_after("'rows': 4", "'rows': 4,\n"), {"line 1", "comma"}));
  CHECK(mentions(refusal_after("0.001", "NaN"), {"broken JSON at \"NaN"}));
  CHECK(mentions(refusal_after("'ln'", "'caf\xe9'"), {"UTF-8"}));
  CHECK(mentions(refusal_after("{'y': {'dtype': 'float16'", "{'y': {'dtype': 'float16', 'strides': [4, 1]"),
                 {"\"y\"", "overlap"}));
  CHECK(mentions(refusal_after("{'y': {'dtype': 'float16'", "{'y': {'dtype': 'float32', 'updates': 'x'"),
                 {"\"y\"", "updates", "float16"}));
  CHECK(mentions(refusal_of([] { Graph::parse(std::string(65, '[')); }), {"64"}));
  CHECK(mentions(refusal_of([] { Graph::parse(R"({"version": 2, "novel": 1})"); }), {"version 2", "newer"}));
  CHECK(mentions(refusal_of([] { Graph::parse(" \n", "blank.json"); }), {"blank.json", "empty"}));
}

TEST_CASE("a symbol that meets an equal number is fixed, and cannot be a range", "[graph]") {
  const Graph graph = edited("[8]", "[4, 8]");
  CHECK_NOTHROW(graph.validate());
  CHECK(mentions(refusal_of([&] {
                   Plan::compile(graph, {.device = "reference", .dims = {{"rows", {1, 4}}}});
                 }),
                 {"[4, 8]", "[rows, 8]"}));
}
