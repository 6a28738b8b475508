#include "core/memory/memory.h"

#include <spool/spool.h>

#include <thread>

#include "tests/support/check.h"

namespace spool::testing {
namespace {

TEST_CASE("live bytes follow the tensors, and a freed block is used again") {
  const int64_t before = memory_stats().live_bytes;
  {
    const Tensor x = zeros({1000});
    const Tensor view = reshape(x, {10, 100});
    CHECK(memory_stats().live_bytes == before + 4000);
  }
  CHECK(memory_stats().live_bytes == before);
  const int64_t requests = memory_stats().system_allocations;
  zeros({1000});
  CHECK(memory_stats().system_allocations == requests);
  empty_cache();
  CHECK(memory_stats().cached_bytes == 0);
}

TEST_CASE("a thread finds its scratch again, and the statistics and empty_cache see it") {
  empty_cache();
  const MemoryStats before = memory_stats();
  const void* first = nullptr;
  {
    const detail::Scratch<char> scratch(3000);
    first = scratch.data();
    CHECK(memory_stats().live_bytes == before.live_bytes + 3000);
    CHECK(memory_stats().peak_bytes >= before.live_bytes + 3000);
  }
  std::thread([&] { CHECK(detail::Scratch<char>(3000).data() != first); }).join();
  CHECK(detail::Scratch<char>(4096).data() == first);
  CHECK(memory_stats().live_bytes == before.live_bytes);
  CHECK(memory_stats().cached_bytes == 2 * 4096);
  empty_cache();
  CHECK(memory_stats().cached_bytes == 0);
}

TEST_CASE("scratch of any size obeys the cache's limit, and may end on another thread") {
  const int64_t before = memory_stats().live_bytes;
  for (const int64_t bytes : {0, 1, 256, 257, 2 << 20, (2 << 20) + 1}) {
    auto scratch = std::make_unique<detail::Scratch<char>>(bytes);
    std::fill_n(scratch->data(), bytes, 1);
    set_cache_limit(0);
    std::thread([&] { scratch.reset(); }).join();
    CHECK(memory_stats().cached_bytes == 0);
    CHECK(memory_stats().live_bytes == before);
    set_cache_limit(-1);
  }
  CHECK_THROWS_AS(detail::Scratch<char>(int64_t{1} << 60), OutOfMemory);
}

TEST_CASE("shapes that change at every step do not grow the cache past its bound") {
  constexpr int64_t limit = 1 << 20;
  set_cache_limit(limit);
  for (int64_t size = 1000; size < 1'000'000; size += size / 10) {
    zeros({size});
    CHECK(memory_stats().cached_bytes <= limit);
  }
  set_cache_limit(-1);
}

TEST_CASE("an impossible allocation throws, and the library works afterwards") {
  CHECK_THROWS_AS(zeros({int64_t{1} << 55}), OutOfMemory);
  CHECK_REFUSED(zeros({int64_t{1} << 55}), "out of memory", "144115188075855872 bytes");
  CHECK(has_values(ones({2}) + 1, {2, 2}));
}

TEST_CASE("an op reuses a buffer only when nobody else holds it") {
  Tensor x = full({100}, -1);
  const Tensor kept = x;
  CHECK(max(relu(std::move(x))).item() == 0);
  CHECK(max(kept).item() == -1);

  Tensor alone = full({100}, -1);
  const float* const memory = alone.values<float>().data();
  const Tensor result = relu(std::move(alone));
  CHECK(result.values<float>().data() == memory);
}

}  // namespace
}  // namespace spool::testing
