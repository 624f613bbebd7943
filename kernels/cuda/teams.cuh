// How the blocks of a team merge their partial results. Rounds alternate between two buffers: a block can only
// begin round n + 2 after every other has sent round n + 1, and so has finished reading round n.
#pragma once

#include "accumulators.cuh"
#include "elements.cuh"
#include "thread_map.cuh"

namespace normrun {

template <class Config>
class ClusterTeam {
 public:
  NORMRUN_INLINE explicit ClusterTeam(const LaunchParams& /*params*/) {}

  NORMRUN_INLINE void open(const ThreadMap<Config>& map) {
    if (map.thread < 2) mbarrier_init(barriers() + map.thread);
    cluster_arrive();
  }

  /// All threads of the block pass in the block's result, and get the team's.
  template <class Accumulator>
  NORMRUN_INLINE Accumulator merge(const ThreadMap<Config>& map, const Accumulator& own) {
    Accumulator* const inbox = begin_round<Accumulator>(map);
    if (map.thread < Config::team_size) send(inbox + map.member, map.thread, own);
    end_round();
    return merge_list<Config::team_size>(inbox);
  }

  /// For columns: each column's owner passes in the block's result for it, and gets the team's.
  template <class Accumulator>
  NORMRUN_INLINE Accumulator merge_columns(const ThreadMap<Config>& map, const Accumulator& own) {
    Accumulator* const inbox = begin_round<Accumulator>(map) + map.thread;
    const bool owns = map.thread < width;
#pragma unroll 4
    for (int block = 0; owns && block < Config::team_size; ++block) send(inbox + map.member * width, block, own);
    end_round();
    return owns ? merge_strided<Config::team_size, width>(inbox) : own;
  }

 private:
  static constexpr int width = ThreadMap<Config>::width;

  /// Returns this round's inbox, which has a slot for each block of the team and each column.
  template <class Accumulator>
  NORMRUN_INLINE Accumulator* begin_round(const ThreadMap<Config>& map) const {
    if (round_ == 0) cluster_wait();
    if (map.thread == 0) mbarrier_expect_tx(barriers() + round_ % 2, Config::team_size * width * sizeof(Accumulator));
    return reinterpret_cast<Accumulator*>(shared_memory() + Config::team_offset + cluster_barrier_bytes +
                                          round_ % 2 * Config::team_size * width * Config::accumulator_bytes);
  }

  template <class Accumulator>
  NORMRUN_INLINE void send(Accumulator* place, int block, const Accumulator& value) const {
    const auto words = bit_cast<WordsOf<Accumulator>>(value);
#pragma unroll
    for (int index = 0; index < words.count; ++index)
      st_async(reinterpret_cast<Word*>(place) + index, barriers() + round_ % 2, block, words.word[index]);
  }

  NORMRUN_INLINE void end_round() {
    mbarrier_wait(barriers() + round_ % 2, round_ / 2);
    ++round_;
  }

  NORMRUN_INLINE static Mbarrier* barriers() {
    return reinterpret_cast<Mbarrier*>(shared_memory() + Config::team_offset);
  }

  Word round_ = 0;
};

/// Results travel in packets that carry their round's number, so a reader needs no fence and no counter: it polls until
/// the number is right. Each block first clears its mailboxes, since the workspace may hold anything.
template <class Config>
class GridTeam {
 public:
  NORMRUN_INLINE explicit GridTeam(const LaunchParams& params) : boxes_(static_cast<Packet*>(params.mailboxes)) {}

  NORMRUN_INLINE void open(const ThreadMap<Config>& map) {
    boxes_ += map.team * (map.team_size + 1) * box_packets;
    const Packet empty{};
    for (int index = map.thread; index < box_packets; index += Config::threads) {
      store_packet(boxes_ + map.member * box_packets + index, empty.word);
      if (map.member == 0) store_packet(boxes_ + map.team_size * box_packets + index, empty.word);
    }
    sync_block();
    if (map.thread == spokesman) arrival_ = grid_arrive();
  }

  /// For a row: all threads of the block pass in the block's result, and get the team's.
  template <class Accumulator>
  NORMRUN_INLINE Accumulator merge(const ThreadMap<Config>& map, const Accumulator& own) {
    auto* const total = reinterpret_cast<Accumulator*>(shared_memory() + Config::team_offset);
    begin_round(map, own);
    if (map.thread < 32) {
      const Accumulator merged = merge_lanes<32>(collect<Accumulator, in_flight>(0, map.thread, 32, map.team_size));
      if (map.thread == 0) *total = merged;
    }
    sync_block();
    return *total;
  }

  /// For columns: each column's owner passes in the block's result for it, and gets the team's.
  template <class Accumulator>
  NORMRUN_INLINE Accumulator merge_columns(const ThreadMap<Config>& map, const Accumulator& own) {
    begin_round(map, own);
    if constexpr (Config::merges_directly) {
      return collect_directly<Accumulator>(map);
    } else {
      return collect_by_relay<Accumulator>(map);
    }
  }

 private:
  struct alignas(packet_bytes) Packet {
    Word word[4];

    /// The last word is the round's number XORed with the data. A reader thus uses all four, and its load stays whole.
    NORMRUN_INLINE Word round() const { return word[0] ^ word[1] ^ word[2] ^ word[3]; }
  };
  static constexpr int width = ThreadMap<Config>::width;
  static constexpr int max_packets = packets_for(Config::accumulator_bytes);
  static constexpr int box_packets = packets_per_mailbox(Config::accumulator_bytes, width);
  static constexpr int in_flight = max_packets == 1 ? 5 : 2;
  /// The thread that speaks for its block at the grid's barrier. The first threads are busy with their columns.
  static constexpr int spokesman = Config::threads - 1;

  /// Posts the block's results. Other blocks' mailboxes are safe to read once all blocks have cleared theirs.
  template <class Accumulator>
  NORMRUN_INLINE void begin_round(const ThreadMap<Config>& map, const Accumulator& own) {
    ++round_;
    if (map.thread < width) post(map.member, map.thread, own);
    if (round_ == 1 && map.thread == spokesman) grid_wait(arrival_);
    sync_block();
  }

  NORMRUN_INLINE Packet* address(int box, int column, int packet) const {
    return boxes_ + box * box_packets + (round_ % 2 * max_packets + packet) * width + column;
  }

  template <class Accumulator>
  NORMRUN_INLINE Packet packet_of(const Accumulator& value, int number) const {
    const auto words = bit_cast<WordsOf<Accumulator>>(value);
    const int first = 3 * number;
    Packet packet{
        {words.word[first], words.word[(first + 1) % words.count], words.word[(first + 2) % words.count], round_}};
    packet.word[3] = packet.round();
    return packet;
  }

  template <class Accumulator>
  NORMRUN_INLINE void post(int box, int column, const Accumulator& value) const {
#pragma unroll
    for (int number = 0; number < packets_for(sizeof(Accumulator)); ++number)
      store_packet(address(box, column, number), packet_of(value, number).word);
  }

  /// In a small team, each block reads all mailboxes. Each group of `width` threads takes a share of them.
  template <class Accumulator>
  NORMRUN_INLINE Accumulator collect_directly(const ThreadMap<Config>& map) const {
    constexpr DirectMerge direct(width, Config::threads, Config::accumulator_bytes);
    constexpr int groups = direct.threads_per_column;
    auto* const shares = reinterpret_cast<Accumulator*>(shared_memory() + Config::scratch_offset);
    if (map.thread < groups * width) {
      shares[map.thread] = collect<Accumulator, direct.mailboxes_per_thread>(
          modulo(map.thread, width), quotient(map.thread, width), groups, map.team_size);
    }
    sync_block();
    return map.thread < width ? merge_strided<groups, width>(shares + map.thread) : Accumulator{};
  }

  /// In a large team, one warp merges each column for all, and posts it in an extra mailbox after the blocks' own.
  template <class Accumulator>
  NORMRUN_INLINE Accumulator collect_by_relay(const ThreadMap<Config>& map) const {
    const int size = map.team_size;
    const int lane = map.thread % 32;
    for (int column = map.member + map.thread / 32 * size; column < width; column += Config::threads / 32 * size) {
      const Accumulator total = merge_lanes<32>(collect<Accumulator, in_flight>(column, lane, 32, size));
      if (lane == 0) post(size, column, total);
    }
    return map.thread < width ? collect_batch<Accumulator, 1>(map.thread, size, 0, size + 1) : Accumulator{};
  }

  /// Merges the mailboxes `first`, `first + stride`, ... below `end`, reading `Count` at a time.
  template <class Accumulator, int Count>
  NORMRUN_INLINE Accumulator collect(int column, int first, int stride, int end) const {
    Accumulator total{};
#pragma unroll 1
    for (; first < end; first += Count * stride)
      total.merge(collect_batch<Accumulator, Count>(column, first, stride, end));
    return total;
  }

  /// Merges the first `Count` of those mailboxes.
  template <class Accumulator, int Count>
  NORMRUN_INLINE Accumulator collect_batch(int column, int first, int stride, int end) const {
    constexpr int packets = packets_for(sizeof(Accumulator));
    Packet got[Count][packets];
#pragma unroll
    for (int index = 0; index < Count * packets; ++index)
      got[index / packets][index % packets] = packet_of(Accumulator{}, index % packets);
    for (;; backoff()) {
      Word staleness = 0;
#pragma unroll
      for (int index = 0; index < Count * packets; ++index) {
        const int box = first + index / packets * stride;
        if (box < end) load_packet(got[index / packets][index % packets].word, address(box, column, index % packets));
      }
#pragma unroll
      for (int index = 0; index < Count * packets; ++index)
        staleness |= got[index / packets][index % packets].round() ^ round_;
      if (staleness == 0) break;
    }
    Accumulator received[Count];
#pragma unroll
    for (int index = 0; index < Count; ++index) {
      WordsOf<Accumulator> words;
#pragma unroll
      for (int word = 0; word < words.count; ++word) words.word[word] = got[index][word / 3].word[word % 3];
      received[index] = bit_cast<Accumulator>(words);
    }
    return merge_strided<Count, 1>(received);
  }

  Packet* boxes_;
  Word round_ = 0;
  Word arrival_ = 0;
};

struct NoTeam {
  NORMRUN_INLINE explicit NoTeam(const LaunchParams& /*params*/) {}
  template <class Config>
  NORMRUN_INLINE void open(const ThreadMap<Config>& /*map*/) {}
};

template <class Config>
using TeamOf =
    typename Conditional<Config::team == Team::cluster, ClusterTeam<Config>,
                         typename Conditional<Config::team == Team::grid, GridTeam<Config>, NoTeam>::Type>::Type;

}  // namespace normrun
