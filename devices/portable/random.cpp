// Devices round log and sin differently, so the normal distribution is built from arithmetic and
// sqrt alone, which they all round alike.
#include "devices/kernels/random.h"

#include <cmath>

#include "devices/portable/portable.h"
#include "devices/portable/rules/philox.h"

namespace spool::portable {
namespace {

/// In [0, 1), from the highest 53 bits.
SPOOL_HD double unit_fraction(uint64_t word) { return static_cast<double>(word >> 11) * 0x1p-53; }

/// For a positive, normal `x`, by the series of atanh.
SPOOL_HD double repeatable_log(double x) {
  constexpr double root_two = 1.4142135623730951;
  constexpr double log_two = 0.6931471805599453;
  const auto exponent =
      static_cast<int64_t>(detail::same_bits<uint64_t>(x * root_two) >> 52) - 1023;
  const double near_one =
      x * detail::same_bits<double>(static_cast<uint64_t>(1023 - exponent) << 52);
  const double ratio = (near_one - 1) / (near_one + 1);
  double series = 0;
  for (int power = 21; power > 0; power -= 2) series = series * (ratio * ratio) + 1.0 / power;
  return 2 * ratio * series + static_cast<double>(exponent) * log_two;
}

/// For an angle within pi / 4 of 0, by Taylor's series.
SPOOL_HD double repeatable_sin(double angle) {
  double series = 1;
  for (int power = 17; power > 1; power -= 2) {
    series = 1 - series * (angle * angle / (power * (power - 1)));
  }
  return angle * series;
}

/// Each block of Philox makes two neighbouring elements.
template <class T>
struct RandomPairBody {
  kernels::Random kernel;

  SPOOL_HD void operator()(int64_t pair) const {
    const PhiloxBlock block = philox({static_cast<uint64_t>(pair), kernel.draw}, kernel.key);
    if (kernel.distribution == kernels::Distribution::normal) {
      store_normal(pair, block);
    } else {
      store(pair, from_word(block.low), from_word(block.high));
    }
  }

  SPOOL_HD void store(int64_t pair, T first, T second) const {
    T* y = static_cast<T*>(kernel.y);
    y[2 * pair] = first;
    if (2 * pair + 1 < kernel.count) y[2 * pair + 1] = second;
  }

  SPOOL_HD T from_word(uint64_t word) const {
    if (kernel.distribution == kernels::Distribution::bits) return static_cast<T>(word >> 1);
    const double fraction = unit_fraction(word);
    if (kernel.distribution == kernels::Distribution::bernoulli) {
      return static_cast<T>(fraction < kernel.parameters[0] ? kernel.parameters[1] : 0);
    }
    const double low = kernel.parameters[0];
    const double high = kernel.parameters[1];
    const auto value = static_cast<T>(low + (high - low) * fraction);
    // Rounding can reach the excluded end.
    return value < static_cast<T>(high) ? value : static_cast<T>(low);
  }

  // Box-Muller. The angle covers a quarter turn, and two spare bits choose which.
  SPOOL_HD void store_normal(int64_t pair, PhiloxBlock block) const {
    constexpr double quarter_turn = 1.5707963267948966;
    const double length = std::sqrt(-2 * repeatable_log(1 - unit_fraction(block.low)));
    const double radius = kernel.parameters[1] * (block.high & 1 ? -length : length);
    const double sine = repeatable_sin((unit_fraction(block.high) - 0.5) * quarter_turn);
    const double cosine = std::sqrt(1 - sine * sine);
    const bool turned = (block.high & 2) != 0;
    store(pair, static_cast<T>(kernel.parameters[0] + radius * (turned ? -sine : cosine)),
          static_cast<T>(kernel.parameters[0] + radius * (turned ? cosine : sine)));
  }
};

}  // namespace

void run(const Executor& executor, const kernels::Random& kernel) {
  const auto fill = [&](auto element) {
    constexpr int64_t cost = 32;
    executor.map((kernel.count + 1) / 2, RandomPairBody<decltype(element)>{kernel}, cost);
  };
  if (kernel.distribution == kernels::Distribution::bits) {
    fill(int64_t{});
  } else {
    detail::visit_float(kernel.dtype, fill);
  }
}

}  // namespace spool::portable
