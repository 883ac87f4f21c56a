namespace detail {

using Size = std::int64_t;

constexpr int kInputs = 8, kUnits = 16, kTerms = 5;

// A kernel, and how full it tries to make the device by splitting K.
struct Candidate {
  Size tile_m, tile_n, tile_k, occupancy;
  double fill;
  int splits;  // how many of the policy's splits it may use
  double weights[1 + kUnits + kTerms];
};

template <int Candidates, int Splits>
struct Policy {
  Size cu_count;
  Size ranges[4][2];
  double roofline[4];
  Size splits[Splits];
  double hidden[kUnits][1 + kInputs];
  Candidate candidates[Candidates];
};

struct Pick {
  int candidate;
  Size split_k;
};

// Exact at each power of two, and a straight line between them.
constexpr double log2_of(Size size) {
  int exponent = 0;
  for (int step = 32; step > 0; step /= 2)
    if (size >> (exponent + step)) exponent += step;
  return exponent - 1 + double(size) / double(Size(1) << exponent);
}

constexpr double ceil_of(double value) {
  if (value >= 1e15) return value;
  const double whole = double(Size(value));
  return whole < value ? whole + 1.0 : whole;
}

constexpr double weighted(const double* weights, const double* values, int count) {
  double total = weights[0];
  for (int i = 0; i < count; ++i) total += weights[i + 1] * values[i];
  return total;
}

template <int Candidates, int Splits>
constexpr Pick pick(const Policy<Candidates, Splits>& policy, Size m, Size n, Size k, Size batch) {
  m = m < 1 ? 1 : m;
  n = n < 1 ? 1 : n;
  k = k < 1 ? 1 : k;
  batch = batch < 1 ? 1 : batch;

  const Size sizes[4] = {m, n, k, batch};
  double inputs[kInputs] = {0, 0, 0, 0, double(m % 16 == 0), double(n % 16 == 0),
                            double(k % 16 == 0), double(k % 64 == 0)};
  for (int i = 0; i < 4; ++i) {
    const Size low = policy.ranges[i][0], high = policy.ranges[i][1];
    inputs[i] = log2_of(sizes[i] < low ? low : sizes[i] > high ? high : sizes[i]);
  }
  double values[kUnits + kTerms] = {};
  for (int unit = 0; unit < kUnits; ++unit) {
    const double sum = weighted(policy.hidden[unit], inputs, kInputs);
    values[unit] = sum < 0.0 ? 0.0 : sum;
  }

  const double M = double(m), N = double(n), K = double(k), B = double(batch);
  const double compute = M * N * K * B * policy.roofline[1];
  const double memory = ((M + N) * K * policy.roofline[2] + M * N * policy.roofline[3]) * B;
  const double per_us = 1.0 / (policy.roofline[0] + (compute < memory ? memory : compute));
  const double cus = double(policy.cu_count);

  Pick best = {0, 1};
  double best_score = 0.0;
  for (int index = 0; index < Candidates; ++index) {
    const Candidate& one = policy.candidates[index];
    const double tiles = double((m - 1) / one.tile_m + 1) * double((n - 1) / one.tile_n + 1) * B;
    const Size steps = (k - 1) / one.tile_k + 1;
    Size split = 1;
    for (int i = 0; i < one.splits; ++i) {
      if (policy.splits[i] > steps || double(policy.splits[i]) * tiles > one.fill * cus) break;
      split = policy.splits[i];
    }
    const double groups = tiles * double(split), each = double((steps - 1) / split + 1);
    const double sliced = split > 1 ? 1.0 : 0.0;
    values[kUnits + 0] = ceil_of(groups / cus) * each * per_us;
    values[kUnits + 1] = groups * each * per_us;
    values[kUnits + 2] = ceil_of(groups / (cus * double(one.occupancy))) * each * per_us;
    values[kUnits + 3] = sliced * per_us;
    values[kUnits + 4] = sliced * double(split) * M * N * B * per_us;
    const double score = weighted(one.weights, values, kUnits + kTerms);
    if (index == 0 || score < best_score) {
      best = {index, split};
      best_score = score;
    }
  }
  return best;
}

}  // namespace detail
