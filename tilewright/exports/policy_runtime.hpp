// A decision tree on the sizes leads to a leaf: a few candidates, each with a formula for its
// cost. The arithmetic is in integers that cannot overflow, so no compiler flag changes a pick.
#ifdef __GNUC__
#define TILEWRIGHT_UNROLL _Pragma("GCC unroll 16")
#else
#define TILEWRIGHT_UNROLL
#endif

namespace detail {

using Size = std::int64_t;

inline constexpr Size kMaxSide = Size{1} << 20, kMaxK = Size{1} << 24, kMaxProduct = Size{1} << 31;
inline constexpr Size kMaxArea = Size{1} << 32, kMaxTerm = Size{1} << 33, kInfinite = INT64_MAX;

struct Tile {
  Size m, n, k, slices = 0;  // with no slices, a choice's split gives them
};

struct Limit {
  int kernel;
  std::size_t size;
  Size low, high, multiple;  // a multiple of 0 marks a blank row
};

struct Branch {
  std::uint16_t feature;
  Size threshold;
  std::int16_t at_most, above;  // a branch, or -1 - leaf
};

struct Choice {
  int kernel, split_k;  // a split of 0 marks a blank row, here and in a candidate
};

struct Candidate {
  int kernel, split_k;
  std::int32_t fixed, per_step, per_first, per_second;
};

struct Term {
  std::size_t feature, shift;
};

struct Index {
  constexpr Index(std::int16_t index = -1) : value(index) {}
  std::int16_t value;
};

template <std::size_t Dims>
struct Winner {
  Size sizes[Dims ? Dims : 1];
  Choice choice;
};

// What top returns: up to Capacity configs, best first.
template <class Item, std::size_t Capacity>
struct Ranked {
  constexpr std::size_t size() const { return count; }
  constexpr const Item* begin() const { return items; }
  constexpr const Item* end() const { return items + count; }
  constexpr const Item& operator[](std::size_t i) const { return items[i]; }

  Item items[Capacity] = {};
  std::size_t count = 0;
};

template <class Row, std::size_t Count>
constexpr std::size_t length(const Row (&)[Count]) { return Count; }

constexpr Size smaller(Size a, Size b) { return a < b ? a : b; }

template <class... Factors>
constexpr Size product(Factors... factors) {
  Size value = 1;
  ((value = smaller(value * smaller(factors, kMaxProduct), kMaxProduct)), ...);
  return value;
}

// Rounds up. Dividing in 32 bits is several times quicker.
constexpr Size divide(Size value, Size by) {
  return std::uint32_t(value - 1) / std::uint32_t(smaller(by, kMaxProduct)) + 1;
}

constexpr Size square_root(Size value) {
  Size root = 0;
  while ((root + 1) * (root + 1) <= value) ++root;
  return root;
}

// A fraction in fixed point: multiplying is several times quicker than dividing.
class Ratio {
 public:
  constexpr Ratio() = default;
  constexpr Ratio(Size times, Size over) : factor_(smaller((times << 24) / over, Size{1} << 30)) {}
  constexpr Size times(Size count) const { return count * factor_; }
  // Rounds up. The offset is in fixed point.
  constexpr Size of(Size count, Size offset = 0) const {
    return (times(count) + 0xFFFFFF + offset) >> 24;
  }

 private:
  Size factor_ = 0;
};

// The tables of T, rearranged at compile time for speed.
template <class T>
class Policy {
  using Sizes = typename T::Sizes;

 public:
  constexpr Policy() {
    for (std::size_t i = 0; i < length(forks_); ++i) forks_[i] = fork_at(i);
    for (std::size_t i = 0; i < length(leaves_); ++i)
      for (std::size_t j = 0; j < kWidth; ++j) leaves_[i][j] = prepare(T::kLeaves[i][j]);
    for (std::size_t i = length(T::kLimits); i-- > 0;)
      if (T::kLimits[i].multiple) first_limit_[T::kLimits[i].kernel] = std::uint16_t(i + 1);
    for (std::size_t i = 0; i < length(T::kWinners); ++i) {
      Sizes sizes{};
      for (std::size_t d = 0; d < kDims; ++d) sizes[d] = T::kWinners[i].sizes[d];
      if (T::kWinners[i].choice.split_k) slots_[slot_of(sizes)] = std::uint8_t(i + 1);
    }
  }

  constexpr Choice pick(const Sizes& sizes) const {
    if constexpr (!T::kNamed)  // the usual batch of 1 gets a copy of the code with a constant
      if (sizes[3] <= 1) return search(positive({sizes[0], sizes[1], sizes[2], 1}));
    return search(positive(sizes));
  }

  // The pick, the cheapest candidate and its alternatives, and then all else that is legal.
  template <class Config, std::size_t Count>
  constexpr Ranked<Config, Count> top(const Sizes& given) const {
    const Problem problem = describe(positive(given));
    Ranked<Config, Count> ranked;
    Choice taken[Count] = {pick(given)};
    ranked.items[ranked.count++] = T::config(taken[0]);
    const auto offer = [&](Choice choice) {
      if (ranked.count == Count || !is_legal(choice, problem)) return;
      for (std::size_t i = 0; i < ranked.count; ++i)
        if (taken[i].kernel == choice.kernel && taken[i].split_k == choice.split_k) return;
      ranked.items[ranked.count] = T::config(taken[ranked.count] = choice);
      ++ranked.count;
    };
    const std::size_t leaf = find_leaf(problem);
    const auto offer_alternatives = [&](std::size_t position) {
      for (const Index index : T::kAlternatives[leaf][position])
        if (index.value >= 0) offer(T::kChoices[index.value]);
    };
    Size costs[kWidth] = {};
    for (std::size_t j = 0; j < kWidth; ++j) costs[j] = cost_of(leaves_[leaf][j], problem);
    for (std::size_t rank = 0; rank < kWidth; ++rank) {
      std::size_t best = 0;
      for (std::size_t j = 1; j < kWidth; ++j) best = costs[j] < costs[best] ? j : best;
      if (costs[best] == kInfinite) break;
      costs[best] = kInfinite;
      offer(leaves_[leaf][best].choice);
      if (rank == 0) offer_alternatives(best);
    }
    for (std::size_t j = 0; j < kWidth; ++j) offer_alternatives(j);
    for (const Choice choice : T::kChoices) offer(choice);
    return ranked;
  }

 private:
  static constexpr std::size_t kDims = Sizes{}.size(), kWidth = length(T::kLeaves[0]);
  static constexpr std::size_t kProducts = decltype(T::products({})){}.size(), kSlots = 4096;

  struct Problem {
    Sizes sizes;
    Size values[7 + kDims + (T::kNamed ? kDims + kProducts - 4 : 0)];  // what a branch may test
    Size first, second;  // the terms that all candidates share
  };

  // A branch and its two children, tested together to halve the chain of dependent loads.
  struct alignas(64) Fork {
    Size thresholds[3] = {};
    std::uint16_t features[3] = {};
    std::int16_t next[8] = {};  // indexed by the results of the three tests
  };

  struct Prepared {
    Choice choice{};
    Size fixed = kInfinite, per_step = 0, per_first = 0, per_second = 0;
    Ratio tiles_m, tiles_n, rounds, steps;
    Size max_tiles = 0;
    std::int32_t min_k = INT32_MAX, margin = 0;
  };

  static constexpr Fork fork_at(std::size_t index) {
    const auto child = [](std::int16_t node) {
      return node >= 0 ? T::kBranches[node] : Branch{0, 0, node, node};
    };
    const Branch& root = T::kBranches[index];
    const Branch three[] = {root, child(root.at_most), child(root.above)};
    Fork fork;
    for (int i = 0; i < 3; ++i) {
      fork.thresholds[i] = three[i].threshold;
      fork.features[i] = three[i].feature;
    }
    for (int answers = 0; answers < 8; ++answers) {
      const Branch& second = three[answers & 4 ? 2 : 1];
      fork.next[answers] = answers & (answers & 4 ? 1 : 2) ? second.above : second.at_most;
    }
    return fork;
  }

  static constexpr Prepared prepare(const Candidate& c) {
    if (!c.split_k) return {};
    const Tile& tile = T::kTiles[c.kernel];
    const Size split = c.split_k, slices = tile.slices ? tile.slices : split;
    return {{c.kernel, c.split_k}, c.fixed, c.per_step, c.per_first, c.per_second,
            Ratio(1, tile.m), Ratio(1, tile.n), Ratio(slices, T::kCuCount), Ratio(1, tile.k * slices),
            split > 1 ? T::kMaxWorkgroups / split : kInfinite,
            std::int32_t(smaller((split - 1) * tile.k + 1, INT32_MAX)),
            std::int32_t(T::kGroups < 0 ? 0 : Ratio(1, tile.m).times(square_root(tile.m)))};
  }

  [[gnu::always_inline]] static constexpr Sizes positive(Sizes sizes) {
    TILEWRIGHT_UNROLL for (Size& size : sizes) size = size < 1 ? 1 : size;
    return sizes;
  }

  [[gnu::always_inline]] static constexpr Problem describe(const Sizes& sizes) {
    const auto products = T::products(sizes);
    Size m = products[0], n = products[1], k = products[2], batch = products[3];
    if constexpr (T::kGroups >= 0) {  // m is shared among groups, some of which may stay empty
      const Size count = smaller(sizes[T::kGroups], kMaxProduct);
      batch *= smaller(smaller(m, count), (m + count + 2) / 3);
      m = divide(m, count);
    }
    if ((m | n) >> 16 | k >> 24 | batch >> 1) {  // clamp them, so that the costs fit in 64 bits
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
    const Size area = m * n * batch;
    Problem p{sizes, {m, n, k, batch, area, area * k, (m + n) * k * batch}, 0, 0};
    TILEWRIGHT_UNROLL for (std::size_t d = 0; d != kDims; ++d) {
      p.values[7 + d] = (sizes[d] | 256) & -(sizes[d] | 256);  // its alignment
      if constexpr (T::kNamed) p.values[7 + kDims + d] = sizes[d];
    }
    TILEWRIGHT_UNROLL for (std::size_t i = 4; i != kProducts; ++i)
      p.values[3 + 2 * kDims + i] = products[i];
    p.first = smaller(p.values[T::kTerms[0].feature] >> T::kTerms[0].shift, kMaxTerm);
    p.second = smaller(p.values[T::kTerms[1].feature] >> T::kTerms[1].shift, kMaxTerm);
    return p;
  }

  [[gnu::always_inline]] constexpr std::size_t find_leaf(const Problem& p) const {
    int node = 0;
    while (node >= 0) {
      const Fork& fork = forks_[node];
      const auto above = [&](int i) { return int(p.values[fork.features[i]] > fork.thresholds[i]); };
      node = fork.next[4 * above(0) + 2 * above(1) + above(2)];
    }
    return std::size_t(-1 - node);
  }

  // Returns kInfinite for a candidate that is not legal.
  constexpr Size cost_of(const Prepared& c, const Problem& p) const {
    return within_limits(c.choice.kernel, p.sizes) ? unlimited_cost(c, p) : kInfinite;
  }

  // The same, without a look at the kernel's limits on the sizes.
  [[gnu::always_inline]] static constexpr Size unlimited_cost(const Prepared& c, const Problem& p) {
    const Size m = p.values[0], k = p.values[2];
    Size tiles = c.tiles_n.of(p.values[1]) * p.values[3];
    if constexpr (T::kGroups >= 0) {  // half of the groups are taken as smaller, and half as larger
      const Size low = c.tiles_m.of(m, -c.margin), high = c.tiles_m.of(m, c.margin);
      tiles = (tiles * ((low ? low : 1) + high) + 1) >> 1;
    } else {
      tiles *= c.tiles_m.of(m);
    }
    const Size steps = smaller(c.rounds.of(tiles) * c.steps.of(k), kMaxTerm);
    const Size cost = c.fixed + c.per_step * steps + c.per_first * p.first + c.per_second * p.second;
    if constexpr (T::kNamed) return cost;  // only a GEMM has splits
    // Legality is read from the sign bit: a mispredicted branch costs more than the formula.
    const Size illegal = Size(std::uint64_t((k - c.min_k) | (c.max_tiles - tiles)) >> 63);
    return cost | (kInfinite & -illegal);
  }

  constexpr bool within_limits(int kernel, const Sizes& sizes) const {
    for (std::size_t i = first_limit_[kernel] - std::size_t{1};
         i < length(T::kLimits) && T::kLimits[i].kernel == kernel; ++i) {
      const Limit& limit = T::kLimits[i];
      const Size size = sizes[limit.size];
      if (size < limit.low || size > limit.high || (limit.multiple > 1 && size % limit.multiple))
        return false;
    }
    return true;
  }

  constexpr bool is_legal(Choice choice, const Problem& problem) const {
    return cost_of(prepare({choice.kernel, choice.split_k, 0, 0, 0, 0}), problem) < kInfinite;
  }

  // Returns the slot of the hash table that holds these sizes, or else an empty slot.
  [[gnu::always_inline]] constexpr std::size_t slot_of(const Sizes& sizes) const {
    std::uint64_t hash = 0, factor = 1;
    TILEWRIGHT_UNROLL for (const Size size : sizes)
      hash += std::uint64_t(size) * (factor *= 0x9E3779B97F4A7C15u);
    for (auto slot = std::size_t(hash >> 52);; slot = (slot + 1) % kSlots) {
      if (!slots_[slot]) return slot;
      bool same = true;
      TILEWRIGHT_UNROLL for (std::size_t d = 0; d != kDims; ++d)
        same &= T::kWinners[slots_[slot] - 1].sizes[d] == sizes[d];
      if (same) return slot;
    }
  }

  [[gnu::always_inline]] constexpr Choice search(const Sizes& sizes) const {
    if (const int found = slots_[slot_of(sizes)]) return T::kWinners[found - 1].choice;
    const Problem problem = describe(sizes);
    const auto& leaf = leaves_[find_leaf(problem)];
    const Prepared* best = leaf;
    Size best_cost = kInfinite;
    TILEWRIGHT_UNROLL for (const Prepared& candidate : leaf) {
      const Size cost = unlimited_cost(candidate, problem);
      best = cost < best_cost ? &candidate : best;
      best_cost = smaller(cost, best_cost);
    }
    if constexpr (T::kLimits[0].multiple > 0)  // the cheapest is nearly always within its limits
      if (!within_limits(best->choice.kernel, sizes)) return search_within_limits(leaf, sizes);
    return best_cost < kInfinite ? best->choice : Choice{best->choice.kernel, 1};
  }

  constexpr Choice search_within_limits(const Prepared (&leaf)[kWidth], const Sizes& sizes) const {
    const Problem problem = describe(sizes);
    const Prepared* best = leaf;
    Size best_cost = kInfinite;
    for (const Prepared& candidate : leaf) {
      const Size cost = cost_of(candidate, problem);
      best = cost < best_cost ? &candidate : best;
      best_cost = smaller(cost, best_cost);
    }
    if (best_cost < kInfinite) return best->choice;
    for (const Choice choice : T::kChoices)
      if (is_legal(choice, problem)) return choice;
    return leaf[0].choice;
  }

  Fork forks_[length(T::kBranches)] = {};
  Prepared leaves_[length(T::kLeaves)][kWidth] = {};
  std::uint16_t first_limit_[length(T::kTiles)] = {};  // 1 + an index into kLimits, or 0
  std::uint8_t slots_[kSlots] = {};                    // 1 + an index into kWinners, or 0
};

}  // namespace detail

#undef TILEWRIGHT_UNROLL
