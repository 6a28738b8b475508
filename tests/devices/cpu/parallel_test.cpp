#include "devices/cpu/parallel.h"

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <stdexcept>

#include "tests/support/check.h"
#include "tests/support/kernel_choice.h"

namespace spool::testing {
namespace {

TEST_CASE("parallel_for visits each index once, also when nested") {
  for (const int threads : {1, 2, 3, 11}) {
    with_threads(threads, [] {
      for (const int64_t count : {0, 1, 2, 7, 12, 1000}) {
        for (const int64_t grain : {1, 5, 999}) {
          std::vector<std::atomic<int>> visits(3 * count);
          cpu::parallel_for(count, grain, [&](int64_t begin, int64_t end) {
            cpu::parallel_for(3 * (end - begin), 2, [&](int64_t first, int64_t last) {
              for (int64_t i = first; i < last; ++i) ++visits[3 * begin + i];
            });
          });
          CHECK(std::count(visits.begin(), visits.end(), 1) == 3 * count);
        }
      }
    });
  }
}

TEST_CASE("every thread follows the caller's present floating-point mode") {
  const auto count_rounding_up = [] {
    std::atomic<int64_t> count = 0;
    cpu::parallel_for(100, 1, [&](int64_t begin, int64_t end) {
      if (std::fegetround() == FE_UPWARD) count += end - begin;
    });
    return count.load();
  };
  for (const int threads : {0, 1, 3}) {
    with_threads(threads, [&] {
      CHECK(count_rounding_up() == 0);
      std::fesetround(FE_UPWARD);
      const int64_t count = count_rounding_up();
      std::fesetround(FE_TONEAREST);
      CHECK(count == 100);
      CHECK(count_rounding_up() == 0);
    });
  }
}

TEST_CASE("parallel_for passes on what its body throws") {
  const auto throw_at_the_end = [](int64_t /*begin*/, int64_t end) {
    if (end == 100) throw std::length_error("the end");
  };
  with_threads(
      3, [&] { CHECK_THROWS_AS(cpu::parallel_for(100, 1, throw_at_the_end), std::length_error); });
}

}  // namespace
}  // namespace spool::testing
