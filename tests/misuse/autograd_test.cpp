// Tapes and transforms, with hostile arguments and out of their usual order.
#include <memory>
#include <stdexcept>
#include <thread>

#include "tests/misuse/sweep.h"

namespace spool::testing {
namespace {

Tensor point(Arguments& a) { return a.floats({3, 4}); }
Tensor wave(const Tensor& x) { return sin(x) * x; }
Tensor energy(const Tensor& x) { return sum(wave(x)); }

Tensor taped(const Tensor& value, const Tensor& input, const Tensor& cotangent) {
  const Parameter weight("weight", value);
  Tape tape({weight});
  const Tensor x = tape.watch(input);
  const Tensor y = weight.value() * x;
  CHECK_FALSE(tape.to_dot().empty());
  return tape.gradient(y, {.cotangent = cotangent})[x];
}

Tensor adjusted(Arguments& a) {
  const Parameter weight("weight", ones({3, 4}));
  weight.assign(point(a));
  Gradients gradients;
  gradients.set(weight, point(a));
  gradients += gradients;
  gradients *= a.setting(2);
  gradients /= a.setting(2);
  clip_norm(gradients, a.setting(1));
  return global_norm(gradients);
}

Tensor checked(Arguments& a) {
  const GradientCheckOptions options{.order = a.one_of({1, 2, 0, 3}),
                                     .step = a.setting(0),
                                     .rtol = a.setting(-1),
                                     .atol = a.setting(-1),
                                     .directions = a.one_of({1, 0, -1})};
  return scalar(std::ssize(to_string(check_gradients(wave, a.floats({1, 2}), options))));
}

Tensor observed(const Tensor& x) {
  const Profiler profiler;
  const NanDetector detector;
  Tensor dx = grad(energy)(x);
  CHECK_FALSE(to_string(profiler).empty());
  return dx;
}

SWEEP(taped(point(a), point(a), point(a)))
SWEEP(adjusted(a))
SWEEP(checked(a))
SWEEP(observed(point(a)))
SWEEP(grad(wave, a.bias({3, 4}))(point(a)))
SWEEP(value_and_grad(energy)(point(a)).second)
SWEEP(vjp(wave, point(a)).second(a.bias({3, 4})))
SWEEP(jvp(wave, point(a), a.bias({3, 4})).second)
SWEEP(jacobian(wave)(a.floats({1, 2})))
SWEEP(hessian(energy)(a.floats({1, 2})))
SWEEP(recompute(wave)(point(a)))
SWEEP(custom_gradient(wave, [](Tensor x, const Tensor&, Tensor dy) { return x * dy; })(point(a)))

void check_autograd_works() {
  const Tensor x = scalar(3.0);
  CHECK(grad([](const Tensor& t) { return t * t; })(x).item() == 6);
  CHECK_FALSE(is_tracked(x * x));
}

TEST_CASE("a tape that has given its gradient refuses further use") {
  Tape tape;
  const Tensor x = tape.watch(scalar(3.0));
  const Tensor y = x * x;
  CHECK_REFUSED(tape.gradient(Tensor()), "undefined");
  const Gradients gradients = tape.gradient(y);
  CHECK_REFUSED(tape.gradient(y), "Tape", "already been taken");
  CHECK_REFUSED(tape.watch(x), "Tape", "already been taken");
  CHECK_REFUSED(gradients[y], "was not watched");
  CHECK_REFUSED(gradients[Tensor()], "undefined");
  CHECK(gradients[x].item() == 6);
}

TEST_CASE("an exception from a user's function passes through, and leaves no tape open") {
  const Function throwing = [](const std::vector<Tensor>& inputs) -> Tensor {
    throw std::runtime_error(to_string(exp(inputs.front())));
  };
  const int64_t live_bytes = memory_stats().live_bytes;
  for (const Function& f : {throwing, recompute(throwing), custom_gradient(throwing, wave),
                            custom_gradient(energy, throwing), jacobian(throwing)}) {
    const Tensor x = ones({20});
    CHECK_THROWS_AS(grad(f)(x), std::runtime_error);
    CHECK_THROWS_AS(jvp(f, x, x), std::runtime_error);
    CHECK_THROWS_AS(check_gradients(f, x), std::runtime_error);
    CHECK_THROWS_AS(without_recording([&] { return hessian(f)(x); }), std::runtime_error);
    check_autograd_works();
  }
  CHECK(memory_stats().live_bytes == live_bytes);
}

TEST_CASE("a function that gives the wrong number of tensors, or undefined ones, is refused") {
  const Tensor x = ones({2});
  const std::vector<Tensor> none;
  for (const std::vector<Tensor>& outputs : {none, {Tensor()}, {x, Tensor()}}) {
    const Function f = [&](const Tensor&) { return outputs; };
    CHECK_REFUSED(grad(f)(x));
    CHECK_REFUSED(vjp(f, x));
    CHECK_REFUSED(jvp(f, x, x));
    CHECK_REFUSED(jacobian(f)(x));
    CHECK_REFUSED(check_gradients(f, x));
    if (outputs.empty()) continue;  // A function need not give anything.
    CHECK_REFUSED(recompute(f)(x));
    CHECK_REFUSED(custom_gradient(f, f)(x));
  }
  CHECK_REFUSED(grad(energy)(none), "0 tensors");
  CHECK_REFUSED(check_gradients(energy, none));
  CHECK_REFUSED(vjp(wave, x).second(x, x), "2 cotangents");
  check_autograd_works();
}

TEST_CASE("a tape refuses another thread, and still serves its own") {
  Tape tape;
  const Tensor x = tape.watch(scalar(3.0));
  const Tensor y = x * x;
  std::thread([&] {
    CHECK_REFUSED(tape.watch(x), "another thread");
    CHECK_REFUSED(tape.gradient(y), "another thread");
  }).join();
  CHECK(tape.gradient(y)[x].item() == 6);
}

TEST_CASE_TEMPLATE("a scoped tool may end out of order, or on another thread", Tool, Tape, Profiler,
                   NanDetector) {
  auto first = std::make_unique<Tool>();
  auto second = std::make_unique<Tool>();
  first.reset();
  check_autograd_works();
  std::thread([&] { second.reset(); }).join();
  check_autograd_works();
  std::thread([&] { first = std::make_unique<Tool>(); }).join();
  first.reset();
  check_autograd_works();
}

}  // namespace
}  // namespace spool::testing
