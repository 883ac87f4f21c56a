// A decision tree on the sizes leads to a leaf: a few candidates, each with a formula for its
// cost. The arithmetic is in integers that cannot overflow, so no compiler flag changes a pick.
namespace detail {

using Size = std::int64_t;

inline constexpr Size kMaxSide = Size{1} << 20, kMaxK = Size{1} << 24;
inline constexpr Size kMaxArea = Size{1} << 32, kMaxTerm = Size{1} << 33, kInfinite = INT64_MAX;

enum Feature { kM, kN, kK, kBatch, kArea, kWork, kInputs, kAlignM, kAlignN, kAlignK, kFeatures };

struct Tile {
  Size m, n, k;
};

struct Branch {
  Feature feature;
  Size threshold;
  std::int16_t at_most, above;  // a branch, or -1 - leaf
};

struct Candidate {
  std::int32_t kernel, split_k;  // a split of 0 pads a short leaf
  Size fixed, per_step, per_output, per_input;
};

struct Winner {
  Size m, n, k, batch;
  int kernel, split_k;
};

struct Pick {
  int kernel, split_k;
};

constexpr Size smaller(Size a, Size b) { return a < b ? a : b; }

constexpr Size alignment(Size size) { return (size | 256) & -(size | 256); }

// A fraction in fixed point: multiplying is several times quicker than dividing.
class Ratio {
 public:
  constexpr Ratio() = default;
  constexpr Ratio(Size times, Size over) : factor_(smaller((times << 24) / over, Size{1} << 30)) {}
  constexpr Size of(Size count) const { return (count * factor_ + 0xFFFFFF) >> 24; }  // rounded up

 private:
  Size factor_ = 0;
};

// A policy's tables, rearranged at compile time for speed.
template <std::size_t Branches, std::size_t Leaves, std::size_t Width, std::size_t Winners>
class Policy {
 public:
  constexpr Policy(Size cu_count, Size max_workgroups, const Tile* tiles,
                   const Branch (&branches)[Branches], const Candidate (&leaves)[Leaves][Width],
                   const Winner (&winners)[Winners]) {
    for (std::size_t i = 0; i < Branches; ++i) forks_[i] = fork_at(branches, i);
    for (std::size_t i = 0; i < Leaves; ++i)
      for (std::size_t j = 0; j < Width; ++j)
        if (const Candidate& c = leaves[i][j]; c.split_k > 0)
          leaves_[i][j] = prepare(c, tiles[c.kernel], cu_count, max_workgroups);
    for (std::size_t i = 0; i < Winners; ++i) {
      const Winner& winner = winners_[i + 1] = winners[i];
      if (winner.m > 0)
        slots_[slot_of(winner.m, winner.n, winner.k, winner.batch)] = std::uint8_t(i + 1);
    }
  }

  // The usual batch of 1 gets a copy of the code in which it is a constant.
  constexpr Pick pick(Size m, Size n, Size k, Size batch) const {
    m = m < 1 ? 1 : m;
    n = n < 1 ? 1 : n;
    k = k < 1 ? 1 : k;
    return batch > 1 ? search(m, n, k, batch) : search(m, n, k, 1);
  }

 private:
  static constexpr std::size_t kSlots = 4096;

  // A branch and its two children, tested together to halve the chain of dependent loads.
  struct alignas(64) Fork {
    Size thresholds[3] = {};
    std::uint8_t features[3] = {};
    std::int16_t next[8] = {};  // indexed by the results of the three tests
  };

  static constexpr Fork fork_at(const Branch (&branches)[Branches], std::size_t index) {
    const auto child = [&](std::int16_t node) {
      return node >= 0 ? branches[node] : Branch{kM, 0, node, node};
    };
    const Branch& top = branches[index];
    const Branch three[] = {top, child(top.at_most), child(top.above)};
    Fork fork;
    for (int i = 0; i < 3; ++i) {
      fork.thresholds[i] = three[i].threshold;
      fork.features[i] = std::uint8_t(three[i].feature);
    }
    for (int answers = 0; answers < 8; ++answers) {
      const Branch& second = three[answers & 4 ? 2 : 1];
      fork.next[answers] = answers & (answers & 4 ? 1 : 2) ? second.above : second.at_most;
    }
    return fork;
  }

  struct Prepared {
    Candidate candidate{};
    Ratio tiles_m, tiles_n, rounds, steps;
    Size max_tiles = 0, min_k = INT32_MAX;
  };

  static constexpr Prepared prepare(Candidate c, Tile tile, Size cu_count, Size max_workgroups) {
    const Size split = c.split_k;
    return {c,
            Ratio(1, tile.m),
            Ratio(1, tile.n),
            Ratio(split, cu_count),
            Ratio(1, tile.k * split),
            split > 1 ? max_workgroups / split : kInfinite,
            smaller((split - 1) * tile.k + 1, INT32_MAX)};
  }

  [[gnu::always_inline]] constexpr Pick search(Size m, Size n, Size k, Size batch) const {
    if (const int found = slots_[slot_of(m, n, k, batch)])
      return {winners_[found].kernel, winners_[found].split_k};

    const Size align_m = alignment(m), align_n = alignment(n), align_k = alignment(k);
    // Clamp the sizes so that the costs fit in 64 bits.
    if ((m | n) >> 16 | k >> 24 | batch >> 1) {
      m = smaller(m, kMaxSide);
      n = smaller(n, kMaxSide);
      k = smaller(k, kMaxK);
      batch = smaller(batch, kMaxSide);
      while (m * n * batch > kMaxArea) {
        if (batch > 1) batch /= 2;
        else if (m >= n) m /= 2;
        else n /= 2;
      }
    }
    const Size area = m * n * batch, inputs = (m + n) * k * batch;
    const Size values[] = {m, n, k, batch, area, area * k, inputs, align_m, align_n, align_k};
    int node = 0;
    while (node >= 0) {
      const Fork& fork = forks_[node];
      const auto above = [&](int i) { return int(values[fork.features[i]] > fork.thresholds[i]); };
      node = fork.next[4 * above(0) + 2 * above(1) + above(2)];
    }
    return cheapest(leaves_[-1 - node], m, n, k, batch, area >> 8,
                    smaller(inputs >> 12, kMaxTerm));
  }

  // Returns the slot of the hash table that holds these sizes, or else an empty slot.
  constexpr std::size_t slot_of(Size m, Size n, Size k, Size batch) const {
    using Bits = std::uint64_t;
    const Bits hash = Bits(m) * 0x9E3779B97F4A7C15u + Bits(n) * 0xC2B2AE3D27D4EB4Fu +
                      Bits(k) * 0x165667B19E3779F9u + Bits(batch) * 0x27D4EB2F165667C5u;
    for (auto slot = std::size_t(hash >> 52);; slot = (slot + 1) % kSlots) {
      const Winner& winner = winners_[slots_[slot]];
      if (slots_[slot] == 0 ||
          (winner.m == m && winner.n == n && winner.k == k && winner.batch == batch))
        return slot;
    }
  }

  [[gnu::always_inline]] static constexpr Pick cheapest(
      const Prepared (&leaf)[Width], Size m, Size n, Size k, Size batch, Size outputs, Size inputs) {
    const Candidate* best = &leaf[0].candidate;
    Size best_cost = kInfinite;
#ifdef __GNUC__
#pragma GCC unroll 8
#endif
    for (const Prepared& p : leaf) {
      const Candidate& c = p.candidate;
      const Size tiles = p.tiles_m.of(m) * p.tiles_n.of(n) * batch;
      const Size steps = smaller(p.rounds.of(tiles) * p.steps.of(k), kMaxTerm);
      Size cost = c.fixed + c.per_step * steps + c.per_output * outputs + c.per_input * inputs;
      // Legality is read from the sign bit: a mispredicted branch costs more than the formula.
      const Size illegal = Size(std::uint64_t((k - p.min_k) | (p.max_tiles - tiles)) >> 63);
      cost |= kInfinite & -illegal;
      best = cost < best_cost ? &c : best;
      best_cost = smaller(cost, best_cost);
    }
    return {best->kernel, best_cost < kInfinite ? best->split_k : 1};
  }

  Fork forks_[Branches] = {};
  Prepared leaves_[Leaves][Width] = {};
  Winner winners_[Winners + 1] = {};
  std::uint8_t slots_[kSlots] = {};  // indices into winners_, whose first entry is unused
};

}  // namespace detail
