// Reads rows of DIMS sizes, and prints the nanoseconds for one pick: POLICY's, then CK's rule's.
#include <algorithm>
#include <array>
#include <chrono>
#include <iostream>
#include <tuple>
#include <vector>

#include "tilewright_h100.hpp"

using Sizes = std::array<std::int64_t, DIMS>;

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

std::int64_t policy(const Sizes& s) {
  const auto select = [](auto... sizes) { return tilewright::h100::POLICY::select(sizes...); };
  const auto config = std::apply(select, s);
  return SUM_OF_AXES;
}

// It chooses only the split, here for a 64x64x64 tile of which three fit on each of 132 CUs.
std::int64_t ck_rule(const Sizes& s) {
  const std::int64_t tiles = ((s[0] + 63) / 64) * ((s[1] + 63) / 64), steps = (s.back() + 63) / 64;
  return std::clamp<std::int64_t>(3 * 132 / tiles, 1, std::min<std::int64_t>(steps, 128));
}

int main() {
  std::vector<Sizes> all;
  for (Sizes sizes; std::cin >> sizes[0]; all.push_back(sizes))
    for (std::size_t d = 1; d < DIMS; ++d) std::cin >> sizes[d];
  std::cout << nanoseconds(all, policy) << ' ' << nanoseconds(all, ck_rule) << '\n';
}
