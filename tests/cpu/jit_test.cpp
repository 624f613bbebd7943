// Generated microkernels against the catalog's, on random statements.
#include "cpu/jit/jit.hpp"

#include <bit>
#include <cstring>
#include <random>

#include "base/algorithms.hpp"
#include "cpu/selection.hpp"
#include "cpu/support.hpp"

using namespace normrun;
using namespace testing;

namespace {

/// A loop body in which each memory operand has a stream of its own, so a long one runs out of registers.
class RandomLoop {
 public:
  using Opcode = cpu::Opcode;
  static constexpr int lines = 3;

  /// With `only_exact`, all values are small integers, so that the order of a sum does not matter.
  RandomLoop(unsigned seed, int length, bool only_exact) : random_(seed), length_(length), only_exact_(only_exact) {
    for (int count = 1 + pick(60); count > 0; --count) add_statement();
    for (const int result : results_) {
      if (!is_read(result)) append_statement(statements_, {Opcode::store, {result_of(result)}, add_tensor(4, false)});
    }
  }

  cpu::Chain chain(bool generates) const {
    return cpu::select_microkernels(statements_, count_of(streams_), cpu::microkernels_for(false), generates);
  }

  /// All memory after the run, with one NaN for all. Which payload survives depends on the order of operands.
  std::vector<std::vector<std::uint32_t>> run(const cpu::Chain& chain) const {
    std::vector<std::vector<std::uint32_t>> memory = memory_;
    std::vector<cpu::Stream> streams = streams_;
    for (int index = 0; index < count_of(streams); ++index) {
      streams[index].line = reinterpret_cast<std::byte*>(memory[index].data());
      streams[index].end = streams[index].line + lines * streams[index].line_stride;
    }
    std::vector<cpu::Cursor> cursors(streams.size() + chain.slots);
    std::vector<std::byte> slots(cursors.size() * cpu::slot_bytes);
    cpu::run_chain(chain, {streams, cursors.data(), slots.data()}, lines, length_);

    for (const cpu::Statement& statement : statements_) {
      if (role_of(statement.opcode) != cpu::Role::store) continue;
      std::vector<std::uint32_t>& words = memory[statement.target];
      if (statement.opcode == Opcode::store) merge_nans<std::uint32_t>(words, 0x7f800000);
      if (statement.opcode == Opcode::store_float16) merge_nans<std::uint16_t>(words, 0x7c00);
      if (statement.opcode == Opcode::store_bfloat16) merge_nans<std::uint16_t>(words, 0x7f80);
    }
    return memory;
  }

 private:
  template <class Bits>
  static void merge_nans(std::vector<std::uint32_t>& words, Bits infinity) {
    constexpr Bits magnitude = std::numeric_limits<Bits>::max() >> 1;
    std::vector<Bits> elements(words.size() * 4 / sizeof(Bits));
    std::memcpy(elements.data(), words.data(), words.size() * 4);
    std::ranges::replace_if(
        elements, [&](Bits bits) { return (bits & magnitude) > infinity; }, magnitude);
    std::memcpy(words.data(), elements.data(), words.size() * 4);
  }

  int pick(int count) { return static_cast<int>(random_() % count); }
  Opcode pick(Opcode first, Opcode last) {
    return static_cast<Opcode>(static_cast<int>(first) + pick(static_cast<int>(last) - static_cast<int>(first) + 1));
  }

  float random_value() {
    constexpr std::array special{0.0F, -0.0F, INFINITY, -INFINITY, NAN, 1e-40F, 65520.0F, 3.4e38F};
    if (only_exact_ || pick(4) == 0) return static_cast<float>(pick(5) - 2);
    return pick(10) == 0 ? special[pick(count_of(special))] : std::normal_distribution<float>()(random_);
  }

  int add_stream(cpu::Stream stream, bool is_zeroed = false) {
    std::vector<std::uint32_t> words((lines * stream.line_stride + cpu::max_group_bytes) / 4 + 1);
    if (!is_zeroed) std::ranges::generate(words, [&] { return std::bit_cast<std::uint32_t>(random_value()); });
    memory_.push_back(words);
    streams_.push_back(stream);
    return count_of(streams_) - 1;
  }

  int add_tensor(int bytes, bool reads) {
    return add_stream({cpu::Stream::Kind::tensor, reads, !reads, false, bytes, nullptr, (length_ + 1L) * bytes});
  }

  int add_array(bool is_uniform, bool writes = false) {
    const int stride = is_uniform ? sizeof(cpu::Accumulator) : 4 * length_ + cpu::max_group_bytes;
    const auto kind = is_uniform ? cpu::Stream::Kind::uniform : cpu::Stream::Kind::array;
    return add_stream({kind, true, writes, false, 4, nullptr, stride}, writes);
  }

  static cpu::Argument result_of(int statement) { return {cpu::Argument::Kind::result, statement}; }

  bool is_read(int result) const {
    return std::ranges::any_of(statements_, [&](const cpu::Statement& statement) {
      return std::ranges::count(statement.arguments, result_of(result)) != 0;
    });
  }

  cpu::Argument random_argument() {
    if (!results_.empty() && pick(3) != 0) return result_of(results_[pick(count_of(results_))]);
    const bool is_uniform = pick(2) == 0;
    return {is_uniform ? cpu::Argument::Kind::uniform : cpu::Argument::Kind::vector, add_array(is_uniform)};
  }

  void add_statement() {
    constexpr std::array exact{Opcode::abs,
                               Opcode::min,
                               Opcode::ge,
                               Opcode::select,
                               Opcode::vertical_sum,
                               Opcode::vertical_dot,
                               Opcode::horizontal_sum,
                               Opcode::horizontal_dot};
    cpu::Statement statement{only_exact_ ? exact[pick(count_of(exact))] : pick(Opcode::load, Opcode::select)};
    const cpu::Role role = role_of(statement.opcode);
    if (!cpu::jit::supports(statement.opcode) && pick(4) != 0) return;
    if (cpu::is_between(statement.opcode, Opcode::store_boolean, Opcode::store_float8_e5m2)) return;

    const bool is_whole = statement.opcode == Opcode::load || statement.opcode == Opcode::store;
    const int bytes = is_whole ? 4 : statement.opcode == Opcode::load_boolean ? 1 : 2;
    for (int operand = 0; operand < operand_count(statement.opcode); ++operand) {
      statement.arguments[operand] = role == cpu::Role::load
                                         ? cpu::Argument{cpu::Argument::Kind::vector, add_tensor(bytes, true)}
                                         : random_argument();
    }
    if (role == cpu::Role::store) statement.target = add_tensor(bytes, false);
    if (role >= cpu::Role::horizontal) statement.target = add_array(role == cpu::Role::horizontal, true);
    const int index = append_statement(statements_, statement).index;
    if (statement.target < 0) results_.push_back(index);
  }

  std::mt19937 random_;
  const int length_;
  const bool only_exact_;
  std::vector<cpu::Statement> statements_;
  std::vector<int> results_;
  std::vector<cpu::Stream> streams_;
  /// By stream.
  std::vector<std::vector<std::uint32_t>> memory_;
};

}  // namespace

TEST_CASE("generated microkernels give the bits of the catalog's", "[cpu]") {
  for_each_instruction_set([] {
    if (!cpu::jit::is_available(cpu::microkernels_for(false))) return;
    const int group = cpu::microkernels_for(false).group;
    const std::array lengths{1, group - 1, group, group + 1, 3 * group, 4 * group - 1};
    std::size_t generated_links = 0;
    std::size_t compiled_links = 0;
    for (const unsigned seed : seeds(600)) {
      INFO("seed " << seed);
      const RandomLoop loop(seed, lengths[seed / 2 % lengths.size()], seed % 2 == 0);
      const cpu::Chain generated = loop.chain(true);
      const cpu::Chain compiled = loop.chain(false);
      CHECK((loop.run(generated) == loop.run(compiled)));
      generated_links += generated.links.size();
      compiled_links += compiled.links.size();
    }
    CHECK(2 * generated_links < compiled_links);
  });
}
