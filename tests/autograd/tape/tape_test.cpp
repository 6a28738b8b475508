#include <pthread.h>
#include <spool/spool.h>
#include <tbb/parallel_for.h>

#include <thread>

#include "tests/support/check.h"

namespace spool::testing {
namespace {

Tensor on_device(std::initializer_list<float> values) {
  return to(tensor<float>(values), device_under_test());
}

void run_on_small_stack(void (*action)()) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, 256 << 10);
  pthread_t thread{};
  const auto call = [](void* function) -> void* {
    (*static_cast<void (**)()>(function))();
    return nullptr;
  };
  REQUIRE(pthread_create(&thread, &attributes, call, static_cast<void*>(&action)) == 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
}

TEST_CASE("a tape gives the gradients of parameters and watched tensors") {
  const Parameter w("w", on_device({2, 3}));
  Tape tape({w});
  const Tensor x = tape.watch(on_device({5, 7}));
  const Gradients gradients = tape.gradient(sum(w.value() * x * x));
  CHECK(has_values(gradients[w], {25, 49}));
  CHECK(has_values(gradients[x], {20, 42}));
  CHECK_REFUSED(gradients[on_device({1})], "watch");
  CHECK_REFUSED(tape.gradient(sum(x)), "already been taken");
}

TEST_CASE("watching gives a fresh identity") {
  const Tensor x = on_device({3});
  Tape tape;
  const Tensor y = tape.watch(x);
  CHECK(has_values(tape.gradient(x * y)[y], {3}));
}

TEST_CASE("an unreached parameter is named unless that is allowed") {
  const Parameter used("used", on_device({1}));
  const Parameter idle("head.idle", on_device({1}));
  const auto step = [&](bool allow) {
    Tape tape({used, idle});
    return tape.gradient(used.value() * 2, {.allow_unused = allow});
  };
  CHECK_REFUSED(step(false), "head.idle", "allow_unused");
  CHECK(step(true).contains(used));
  CHECK_FALSE(step(true).contains(idle));
}

TEST_CASE("a tape refuses what has no gradient") {
  const Parameter w("w", on_device({1, 2}));
  Tape tape({w});
  CHECK_REFUSED(tape.watch(scalar(1)), "i32");
  CHECK_REFUSED(tape.gradient(w.value() * 2), "[2]", "cotangent");
  CHECK_REFUSED(tape.gradient(w.value() * 2, {.cotangent = on_device({1})}), "f32[1]", "f32[2]");
  const Tensor loss = sum(w.value());
  w.assign(on_device({3, 4}));
  CHECK_REFUSED(tape.gradient(loss), "w: ", "changed");
}

TEST_CASE("detach and without_recording opt out") {
  const auto f = [](const Tensor& x) {
    return x * detach(x) * without_recording([&] { return x + 0; });
  };
  CHECK(has_values(grad(f)(on_device({3})), {9}));
}

TEST_CASE("gradients accumulate, scale and clip") {
  const Parameter a("a", on_device({3}));
  const Parameter b("b", on_device({4}));
  Gradients total;
  for (int step = 0; step < 4; ++step) {
    Tape tape({a, b});
    total += tape.gradient(square(a.value()) + square(b.value()));
  }
  total /= 8;
  CHECK(clip_norm(total, 10).item() == doctest::Approx(5));
  CHECK(has_values(total[a], {3}));
  clip_norm(total, 1);
  CHECK(has_values(total[a], {0.6}));
  CHECK(has_values(total[b], {0.8}));
}

TEST_CASE("a chain of 200,000 ops needs no stack") {
  run_on_small_stack([] {
    const auto chain = [](Tensor y, bool squares) {
      for (int i = 0; i < 200'000; ++i) y = squares ? y * y : y + 1;
      return y;
    };
    const auto [value, gradient] =
        value_and_grad([&](const Tensor& x) { return chain(x, false); })(scalar(1.0F));
    CHECK(value.item() == 200'001);
    CHECK(gradient.item() == 1);
    for (const bool squares : {false, true}) {
      Tape abandoned;
      CHECK(chain(abandoned.watch(scalar(1.0F)), squares).item() == (squares ? 1 : 200'001));
    }
    const auto flat = [&](const Tensor& x) { return chain(x, true); };
    CHECK(grad(flat)(scalar(0.0F)).item() == 0);
  });
}

TEST_CASE("dropped tapes leave no memory behind") {
  const int64_t before = memory_stats(device_under_test()).live_bytes;
  for (const bool backward : {true, false}) {
    {
      Tape outer;
      const Tensor x = outer.watch(ones({1000}, {.device = device_under_test()}));
      Tape inner;
      const Tensor y = sum(exp(inner.watch(x)));
      if (backward) inner.gradient(y);
    }
    CHECK(memory_stats(device_under_test()).live_bytes == before);
  }
}

TEST_CASE("a tape keeps only what gradients need") {
  Tape tape;
  const Tensor x = tape.watch(ones({1 << 18}));
  const int64_t before = memory_stats().live_bytes;
  const Tensor y = relu(x + x + x);
  const int64_t tensors_kept = (memory_stats().live_bytes - before) >> 20;
  CHECK(tensors_kept == 1);
}

TEST_CASE("the gradient of a loop over time steps fills the whole tensor a fixed number of times") {
  const auto whole_passes = [](int64_t steps) {
    const auto loop = [steps](const Tensor& x) {
      Tensor y = zeros_like(x);
      for (int64_t t = 0; t < steps; ++t) {
        y = slice_update(std::move(y), slice(x, t, t + 1) * slice(flatten(x), 8 * t, 8 * t + 8),
                         {t, 0});
      }
      return sum(y);
    };
    const Tensor x = ones({steps, 8}, {.device = device_under_test()});
    const Profiler profiler;
    CHECK(has_same_bits(grad([&](const Tensor& t) { return sum(grad(loop)(t)); })(x), x * 2));
    int64_t passes = 0;
    for (const OpProfile& op : profiler.ops()) passes += op.op == "pad" ? op.calls : 0;
    return passes;
  };
  CHECK(whole_passes(200) == whole_passes(20));
}

TEST_CASE("the gradient of a tensor that is used very many times stays accurate") {
  const auto uses = [](const Tensor& x) {
    const Tensor doubled = x * 2;
    const Tensor first = scalar<int64_t>(0);
    std::vector<Tensor> parts;
    for (int i = 0; i < 50'000; ++i) parts.insert(parts.end(), {take(doubled, first), sum(x)});
    return mean(stack(parts));
  };
  CHECK(has_values(grad(uses)(ones({1})), {1.5}, {.rtol = 2e-5}));
}

TEST_CASE("one thread's pause does not reach another") {
  double slope = 0;
  without_recording(
      [&] { std::thread([&] { slope = grad(square)(on_device({3})).item(); }).join(); });
  CHECK(slope == 6);
}

TEST_CASE("a tracked tensor is refused on another thread while its tape is open") {
  Tape tape;
  const Tensor y = tape.watch(on_device({3})) * 2;
  std::thread([&] {
    CHECK_REFUSED(y * y, "mul", "another thread");
    CHECK_REFUSED(tape.gradient(y), "another thread");
    CHECK(has_values(detach(y) * 2, {12}));
  }).join();
  tape.gradient(y);
  std::thread([&] { CHECK(has_values(y * y, {36})); }).join();
}

TEST_CASE("tasks of a user's own TBB loop each run a tape over shared parameters") {
  constexpr int tasks = 16;
  const Parameter w("w", ones({200'000}, {.device = device_under_test()}));
  std::vector<double> slopes(tasks);
  tbb::parallel_for(0, tasks, [&](int task) {
    Tape tape({w});
    slopes[task] = mean(tape.gradient(sum(square(w.value()) * task))[w]).item();
  });
  for (int task = 0; task < tasks; ++task) CHECK(slopes[task] == 2 * task);
}

TEST_CASE("an unselected branch makes no NaN") {
  const auto root = [](const Tensor& x) { return sum(where(x > 0, sqrt(x), x)); };
  const auto logarithm = [](const Tensor& x) { return sum(where(x > 0, log(x), x)); };
  const auto quotient = [](const Tensor& x) { return sum(where(x > 0, 1 / x, x)); };
  const auto power = [](const Tensor& x) { return sum(where(x > 0, pow(x, 0.5), x)); };
  CHECK(has_values(grad(root)(on_device({0, 4, -1})), {1, 0.25, 1}));
  CHECK(has_values(grad(logarithm)(on_device({0, 4})), {1, 0.25}));
  CHECK(has_values(grad(quotient)(on_device({0, 2})), {1, -0.25}));
  CHECK(has_values(grad(power)(on_device({0, 4, -1})), {1, 0.25, 1}));
}

}  // namespace
}  // namespace spool::testing
