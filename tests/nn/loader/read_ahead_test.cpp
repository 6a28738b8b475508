#include <sys/wait.h>
#include <unistd.h>

#include <cfenv>
#include <condition_variable>
#include <mutex>
#include <set>
#include <thread>

#include "tests/nn/fixtures.h"
#include "tests/support/dice.h"
#include "tests/support/kernel_choice.h"

namespace spool::testing {
namespace {

/// Notes which samples a reader has been asked for.
class Reads {
 public:
  SampleReader reader() {
    return [this](int64_t index, const Generator& random) {
      const std::scoped_lock lock(mutex_);
      indices_.insert(index);
      arrival_.notify_all();
      return Sample{random.normal(2), scalar(index)};
    };
  }

  /// How many there have been, once there have been `count`.
  std::size_t after(std::size_t count) {
    std::unique_lock lock(mutex_);
    arrival_.wait_for(lock, std::chrono::seconds(30), [&] { return indices_.size() >= count; });
    return indices_.size();
  }

 private:
  std::mutex mutex_;
  std::condition_variable arrival_;
  std::multiset<int64_t> indices_;
};

TEST_CASE("a loader reads as far ahead as it may, each sample once, and not past the epoch") {
  for (const int threads : {1, 3}) {
    for (const std::size_t ahead : {0, 1, 2}) {
      Reads reads;
      with_threads(threads, [&] {
        std::size_t taken = 0;
        for ([[maybe_unused]] const Batch& batch :
             DataLoader(20, reads.reader(), {.batch_size = 4, .read_ahead = int64_t(ahead)})) {
          const std::size_t expected = std::min<std::size_t>(4 * (++taken + ahead), 20);
          CHECK(reads.after(expected) == expected);
        }
      });
      CHECK(reads.after(0) == 20);
    }
  }
}

TEST_CASE("reading ahead changes no batch, however the loader is moved") {
  Reads reads;
  LoaderOptions options{
      .batch_size = 3, .shuffle = true, .device = device_under_test(), .ranks = 2};
  for (options.rank = 0; options.rank < 2; ++options.rank) {
    options.read_ahead = 0;
    DataLoader plain(16, reads.reader(), options);
    options.read_ahead = 3;
    DataLoader ahead(16, reads.reader(), options);
    Dice dice(options.rank);
    for (int round = 0; round < 100; ++round) {
      if (dice.one_in(5)) ahead.seek(dice.between(0, 20));
      plain.seek(ahead.position());
      const Batch batch = dice.one_in(5) ? *ahead.begin() : ahead.next();
      CHECK(has_same_bits(batch.inputs, plain.next().inputs));
    }
  }
}

TEST_CASE("threads that share a loader get each batch once") {
  Reads reads;
  DataLoader loader(120, reads.reader(), {.batch_size = 2});
  std::vector<Tensor> seen(60);
  {
    std::vector<std::jthread> threads(4);
    for (int thread = 0; thread < 4; ++thread) {
      threads[thread] = std::jthread([&, thread] {
        for (int i = thread; i < 60; i += 4) seen[i] = loader.next().targets;
      });
    }
  }
  CHECK(has_same_bits(sort(concat(seen, 0)).values, counting(120)));
}

TEST_CASE("a reader's error arrives with its batch, and names the first sample that failed") {
  struct OwnError : std::runtime_error {
    using runtime_error::runtime_error;
  };
  std::atomic<bool> is_broken = true;
  const auto read = [&](int64_t index, const Generator& /*random*/) {
    if (is_broken && index >= 9) throw OwnError("the disk is gone");
    return Sample{scalar(index)};
  };
  DataLoader loader(12, read, {.batch_size = 4});
  CHECK(has_values(loader.next().inputs, {0, 1, 2, 3}));
  CHECK(has_values(loader.next().inputs, {4, 5, 6, 7}));
  CHECK_REFUSED(loader.next(), "sample 9: the disk is gone");
  try {
    loader.next();
    FAIL("it did not throw again");
  } catch (const Error& error) {
    CHECK_THROWS_AS(std::rethrow_if_nested(error), OwnError);
  }
  is_broken = false;
  CHECK(has_values(loader.next().inputs, {8, 9, 10, 11}));
}

TEST_CASE("a reader sees what changes between loops, after a break too") {
  int64_t level = 0;
  DataLoader loader(9, [&](int64_t, const Generator&) { return Sample{scalar(level)}; });
  for (; level < 6; ++level) {
    for (auto [inputs, targets] : loader) {
      CHECK(inputs.item<int64_t>() == level);
      if (loader.position() % 4 == 0) break;
    }
  }
}

TEST_CASE("a reader that uses a parameter sees its value at each step") {
  const Parameter weight("weight", scalar<int64_t>(0));
  for (const int64_t first_use : {0, 2}) {
    const auto read = [&](int64_t index, const Generator&) {
      return Sample{index < first_use ? scalar(index) : weight.value()};
    };
    weight.assign(scalar<int64_t>(0));
    for (auto [inputs, targets] : DataLoader(30, read)) {
      CHECK(inputs.item() == weight.value().item());
      std::this_thread::yield();
      weight.assign(weight.value() + 1);
    }
  }
}

TEST_CASE("a reader may use other loaders") {
  const Parameter weight("weight", scalar<int64_t>(0));
  const auto nested = [&](int64_t, const Generator&) {
    return Sample{DataLoader(1, [&](int64_t, const Generator&) { return Sample{weight.value()}; })
                      .next()
                      .inputs};
  };
  DataLoader shared(counting(50), {});
  const auto sharing = [&](int64_t index, const Generator&) {
    return Sample{index < 2 ? counting(1) + index - 2 : shared.next().inputs};
  };
  DataLoader first(20, nested);
  DataLoader second(20, sharing);
  for (int step = 0; step < 20; ++step) {
    CHECK(first.next().inputs.item() == step);
    CHECK(second.next().inputs.item() == step - 2);
    weight.assign(weight.value() + 1);
  }
}

TEST_CASE("what next has read ahead is forgotten by a loop and by seek") {
  std::atomic<int> level = 0;
  DataLoader loader(9, [&](int64_t, const Generator&) { return Sample{scalar(level.load())}; });
  loader.next();
  level = 1;
  loader.seek(1);
  CHECK(loader.next().inputs.item() == 1);
  level = 2;
  for (auto [inputs, targets] : loader) CHECK(inputs.item() == 2);
}

TEST_CASE("batches that are read ahead have the caller's rounding mode") {
  DataLoader loader(4, [](int64_t, const Generator&) { return Sample{scalar(std::fegetround())}; });
  for (const int mode : {FE_TONEAREST, FE_UPWARD}) {
    std::vector<Tensor> modes;
    std::fesetround(mode);
    for (const Batch& batch : loader) modes.push_back(batch.inputs);
    std::fesetround(FE_TONEAREST);
    CHECK(has_values(concat(modes, 0), std::vector<double>(4, mode)));
  }
}

TEST_CASE("a forked child carries on with a loader that was reading ahead") {
  const auto read = [](int64_t index, const Generator&) { return Sample{scalar(index)}; };
  std::optional<DataLoader> loader(std::in_place, 1000, read, LoaderOptions{.batch_size = 20});
  for (int64_t round = 0; round < 10; ++round) {
    loader->next();
    if (fork() == 0) {
      alarm(60);
      loader->next();
      const bool is_right = min(loader->next().inputs).item<int64_t>() == 20 * (round + 2);
      loader.reset();
      _exit(is_right ? 0 : 1);
    }
    int status = -1;
    wait(&status);
    CHECK(status == 0);
  }
}

}  // namespace
}  // namespace spool::testing
