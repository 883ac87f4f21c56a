// Reads m n k triples, and prints the nanoseconds for one pick: the policy's, then CK's rule's.
#include <algorithm>
#include <chrono>
#include <iostream>
#include <vector>

#include "tilewright_h100.hpp"

struct Sizes {
  std::int64_t m, n, k;
};

volatile std::int64_t sink;  // so that no pick is optimised away

// The median of many short passes, since other processes disturb some of them.
template <typename Pick>
double nanoseconds(const std::vector<Sizes>& all, Pick pick) {
  std::vector<double> passes(301);
  for (double& pass : passes) {
    const auto start = std::chrono::steady_clock::now();
    for (const Sizes& sizes : all) sink = pick(sizes);
    const auto taken = std::chrono::steady_clock::now() - start;
    pass = std::chrono::duration<double, std::nano>(taken).count() / double(all.size());
  }
  std::sort(passes.begin(), passes.end());
  return passes[passes.size() / 2];
}

std::int64_t policy(Sizes s) {
  const auto config = tilewright::h100::timed_fp16_rcr::select(s.m, s.n, s.k);
  return config.tile_m + config.split_k;
}

// It chooses only the split, here for a 64x64x64 tile of which three fit on each of 132 CUs.
std::int64_t ck_rule(Sizes s) {
  const std::int64_t tiles = ((s.m + 63) / 64) * ((s.n + 63) / 64), k_steps = (s.k + 63) / 64;
  return std::clamp<std::int64_t>(3 * 132 / tiles, 1, std::min<std::int64_t>(k_steps, 128));
}

int main() {
  std::vector<Sizes> all;
  for (Sizes sizes; std::cin >> sizes.m >> sizes.n >> sizes.k;) all.push_back(sizes);
  std::cout << nanoseconds(all, policy) << ' ' << nanoseconds(all, ck_rule) << '\n';
}
