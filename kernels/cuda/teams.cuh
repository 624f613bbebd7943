// How the blocks of a team merge their partial results. Rounds alternate between two buffers: a block can only
// begin round n + 2 after every other has sent round n + 1, and so has finished reading round n.
#pragma once

#include "accumulators.cuh"
#include "elements.cuh"
#include "position.cuh"

namespace normrun {

template <class Config>
class ClusterTeam {
 public:
  NORMRUN_INLINE explicit ClusterTeam(const Geometry& /*geometry*/) {}

  NORMRUN_INLINE void open(const Cursor<Config>& cursor) {
    if (cursor.thread < 2) install_doorbell(bells() + cursor.thread);
    cluster_arrive();
  }

  /// All threads of the block bring the block's result, and get the team's.
  template <class Accumulator>
  NORMRUN_INLINE Accumulator merge(const Cursor<Config>& cursor, const Accumulator& own) {
    Accumulator* const inbox = begin_round<Accumulator>(cursor);
    if (cursor.thread < Config::team_size) send(inbox + cursor.member, cursor.thread, own);
    end_round();
    return merge_list<Config::team_size>(inbox);
  }

  /// For columns: each of the first threads brings the block's result for its column, and gets the team's.
  template <class Accumulator>
  NORMRUN_INLINE Accumulator merge_columns(const Cursor<Config>& cursor, const Accumulator& own) {
    Accumulator* const inbox = begin_round<Accumulator>(cursor) + cursor.thread;
    const bool owns = cursor.thread < width;
#pragma unroll 4
    for (int block = 0; owns && block < Config::team_size; ++block) send(inbox + cursor.member * width, block, own);
    end_round();
    return owns ? merge_strided<Config::team_size, width>(inbox) : own;
  }

 private:
  static constexpr int width = Cursor<Config>::width;

  /// Returns this round's inbox, which has a place for each member and column.
  template <class Accumulator>
  NORMRUN_INLINE Accumulator* begin_round(const Cursor<Config>& cursor) const {
    if (round_ == 0) cluster_wait();
    if (cursor.thread == 0) expect_bytes(bells() + round_ % 2, Config::team_size * width * sizeof(Accumulator));
    return reinterpret_cast<Accumulator*>(shared_memory() + Config::team_offset + 16 +
                                          round_ % 2 * Config::team_size * width * Config::bundle_bytes);
  }

  template <class Accumulator>
  NORMRUN_INLINE void send(Accumulator* place, int block, const Accumulator& value) const {
    const auto words = bit_cast<WordsOf<Accumulator>>(value);
#pragma unroll
    for (int index = 0; index < words.count; ++index)
      send_word(reinterpret_cast<Word*>(place) + index, bells() + round_ % 2, block, words.word[index]);
  }

  NORMRUN_INLINE void end_round() {
    wait_doorbell(bells() + round_ % 2, round_ / 2);
    ++round_;
  }

  NORMRUN_INLINE static Doorbell* bells() { return reinterpret_cast<Doorbell*>(shared_memory() + Config::team_offset); }

  Word round_ = 0;
};

/// Results travel in packets that carry their round's number, so that a reader needs no fence and no counter:
/// it reads until the number is right. Each block first clears its mailboxes, whatever the workspace held.
template <class Config>
class GridTeam {
 public:
  NORMRUN_INLINE explicit GridTeam(const Geometry& geometry) : boxes_(static_cast<Packet*>(geometry.mailboxes)) {}

  NORMRUN_INLINE void open(const Cursor<Config>& cursor) {
    boxes_ += cursor.team * (cursor.team_size + 1) * box_packets;
    const Packet empty{};
    for (int index = cursor.thread; index < box_packets; index += Config::threads) {
      post_packet(boxes_ + cursor.member * box_packets + index, empty.word);
      if (cursor.member == 0) post_packet(boxes_ + cursor.team_size * box_packets + index, empty.word);
    }
    sync_block();
    if (cursor.thread == 0) arrival_ = grid_arrive();
  }

  /// For a row: all threads of the block bring the block's result, and get the team's.
  template <class Accumulator>
  NORMRUN_INLINE Accumulator merge(const Cursor<Config>& cursor, const Accumulator& own) {
    begin_round(cursor);
    auto* const total = reinterpret_cast<Accumulator*>(shared_memory() + Config::team_offset);
    if (cursor.thread == 0) post(cursor.member, 0, own);
    if (cursor.thread < 32) {
      const Accumulator merged = merge_lanes<32>(collect<Accumulator>(0, cursor.thread, 32, cursor.team_size));
      if (cursor.thread == 0) *total = merged;
    }
    sync_block();
    return *total;
  }

  /// For columns: each of the first threads brings the block's result for its column, and gets the team's.
  template <class Accumulator>
  NORMRUN_INLINE Accumulator merge_columns(const Cursor<Config>& cursor, const Accumulator& own) {
    const int size = cursor.team_size;
    const bool owns = cursor.thread < width;
    begin_round(cursor);
    if (owns) post(cursor.member, cursor.thread, own);
    // In a large team, each column is merged once, by one warp, into a mailbox after the members' own.
    const bool delegates = size > 2 * in_flight;
    const int lane = cursor.thread % 32;
    for (int column = cursor.member + cursor.thread / 32 * size; delegates && column < width;
         column += Config::threads / 32 * size) {
      const Accumulator total = merge_lanes<32>(collect<Accumulator>(column, lane, 32, size));
      if (lane == 0) post(size, column, total);
    }
    return owns ? collect<Accumulator>(cursor.thread, delegates ? size : 0, 1, delegates ? size + 1 : size) : own;
  }

 private:
  struct alignas(16) Packet {
    Word word[4];

    /// The last word is the round's number folded with the others, so that a reader depends on all four.
    NORMRUN_INLINE Word round() const { return word[0] ^ word[1] ^ word[2] ^ word[3]; }
  };
  static constexpr int width = Cursor<Config>::width;
  static constexpr int most_packets = (Config::bundle_bytes + 11) / 12;
  static constexpr int box_packets = 2 * most_packets * width;
  static constexpr int in_flight = most_packets == 1 ? 5 : 2;

  NORMRUN_INLINE void begin_round(const Cursor<Config>& cursor) {
    if (round_++ != 0) return;
    if (cursor.thread == 0) grid_wait(arrival_);
    sync_block();
  }

  NORMRUN_INLINE Packet* address(int box, int column, int packet) const {
    return boxes_ + box * box_packets + (round_ % 2 * most_packets + packet) * width + column;
  }

  template <class Accumulator>
  NORMRUN_INLINE void post(int box, int column, const Accumulator& value) const {
    const auto words = bit_cast<WordsOf<Accumulator>>(value);
#pragma unroll
    for (int first = 0; first < words.count; first += 3) {
      Packet packet{
          {words.word[first], words.word[(first + 1) % words.count], words.word[(first + 2) % words.count], round_}};
      packet.word[3] = packet.round();
      post_packet(address(box, column, first / 3), packet.word);
    }
  }

  /// Merges the boxes `first`, `first + stride`, ... below `end`, reading several at a time.
  template <class Accumulator>
  NORMRUN_INLINE Accumulator collect(int column, int first, int stride, int end) const {
    constexpr int words = WordsOf<Accumulator>::count;
    constexpr int packets = (words + 2) / 3;
    Accumulator total{};
    for (; first < end; first += in_flight * stride) {
      Packet got[in_flight][packets];
      for (;; keep_waiting()) {
        bool complete = true;
#pragma unroll
        for (int index = 0; index < in_flight * packets; ++index) {
          Packet& packet = got[index / packets][index % packets];
          const int box = first + index / packets * stride;
          packet = {{0, 0, 0, round_}};
          if (box < end) peek_packet(packet.word, address(box, column, index % packets));
        }
#pragma unroll
        for (int index = 0; index < in_flight * packets; ++index)
          complete &= got[index / packets][index % packets].round() == round_;
        if (complete) break;
      }
#pragma unroll
      for (int index = 0; index < in_flight; ++index) {
        WordsOf<Accumulator> received;
#pragma unroll
        for (int word = 0; word < words; ++word) received.word[word] = got[index][word / 3].word[word % 3];
        if (first + index * stride < end) total.merge(bit_cast<Accumulator>(received));
      }
    }
    return total;
  }

  Packet* boxes_;
  Word round_ = 0;
  Word arrival_ = 0;
};

struct NoTeam {
  NORMRUN_INLINE explicit NoTeam(const Geometry& /*geometry*/) {}
  template <class Config>
  NORMRUN_INLINE void open(const Cursor<Config>& /*cursor*/) {}
};

template <class Config>
using TeamOf = typename Either<Config::team == Team::cluster, ClusterTeam<Config>,
                               typename Either<Config::team == Team::grid, GridTeam<Config>, NoTeam>::Type>::Type;

}  // namespace normrun
