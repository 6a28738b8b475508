// Each way that a gradient could go missing gives the whole of it, or is refused.
#include <spool/spool.h>

#include <future>

#include "tests/support/check.h"

namespace spool::testing {
namespace {

Tensor number(double value) { return to(scalar(value), device_under_test()); }

template <class Work>
Tensor from_worker(const Work& work) {
  return std::async(std::launch::async, work).get();
}

/// A GPU reports some faults only when it is waited for.
double slope_at(const Function& f, double x) { return grad(f)(number(x)).item(); }

TEST_CASE("a watched tensor may itself depend on what is watched") {
  const Parameter w("w", number(5));
  Tape tape({w, w});
  const Tensor x = tape.watch(number(3));
  const Tensor h = tape.watch(x * 2);
  const Tensor again = tape.watch(h);
  const Tensor v = tape.watch(w.value());
  const Gradients g = tape.gradient(h * again + v * v);
  CHECK(g.size() == 1);
  CHECK(has_values(stack({g[x], g[h], g[again], g[v], g[w]}), {24, 12, 6, 10, 10}));
}

TEST_CASE("recompute nests, over inputs and parameters, to second order") {
  const Parameter w("w", number(5));
  const Function f = recompute(recompute([&](const Tensor& t) { return t * t * w.value(); }));
  CHECK(slope_at(f, 3) == 30);
  CHECK(slope_at(grad(f), 3) == 10);
  Tape tape({w});
  CHECK(tape.gradient(f(number(3)))[w].item() == 9);
}

TEST_CASE("a custom_gradient that captures a parameter is refused, wherever recompute stands") {
  const Parameter w("w", number(5));
  const Function scaled = [&](const Tensor& t) { return t * w.value(); };
  const auto rule = [&](const Tensor&, const Tensor&, const Tensor& dy) { return dy * w.value(); };
  for (const Function& f :
       {recompute(custom_gradient(scaled, rule)), custom_gradient(recompute(scaled), rule),
        custom_gradient(custom_gradient(scaled, rule), rule)}) {
    CHECK(slope_at(f, 3) == 5);
    const Tape tape({w});
    CHECK_REFUSED(f(number(3)), "custom_gradient", "not one of its inputs");
  }
}

TEST_CASE("a tensor that leaves through a capture may be read, but passes no gradient in silence") {
  Tensor side;
  const Function f = [&](const Tensor& t) { return 3 * (side = t * t); };
  const auto rule = [](const Tensor& x, const Tensor&, const Tensor& dy) { return 6 * x * dy; };
  for (const Function& whole : {recompute(f), recompute(recompute(f)), custom_gradient(f, rule)}) {
    const auto adding = [&](const Function& use) -> Function {
      return [&, use](const Tensor& x) {
        const Tensor y = whole(x);
        CHECK((side + 1).item() == 5);
        return y + use(side);
      };
    };
    CHECK(slope_at(adding(detach), 2) == 12);
    CHECK_REFUSED(slope_at(adding(square), 2), "capture", "return it");
    CHECK_REFUSED(slope_at(adding(recompute(square)), 2), "capture");
  }
  const auto tangent_with = [&](const Function& whole) {
    const auto both = [&](const Tensor& x) {
      const Tensor y = whole(x);
      return y + square(side);
    };
    return jvp(both, number(2), number(1)).second.item();
  };
  CHECK(tangent_with(recompute(f)) == 12 + 32);
  CHECK_REFUSED(tangent_with(custom_gradient(f, rule)), "capture");
}

TEST_CASE("recompute refuses a function whose captures have changed") {
  double factor = 0;
  const auto f = [&](const Tensor& x) {
    const Function block = recompute([&](const Tensor& t) { return t * factor; });
    factor = 2;
    const Tensor y = block(x);
    factor = 3;
    return block(y);
  };
  CHECK_REFUSED(slope_at(f, 1), "recompute", "another result");

  const Tensor table =
      to(where(arange(256) < 200, random_tensor({488, 256}, 1, DType::f64), -INFINITY),
         device_under_test());
  for (const DType dtype : {DType::f64, DType::bf16}) {
    const auto reordered = [&](const Tensor& x) {
      const auto rows = std::make_shared<Tensor>(table);
      const Tensor y = recompute([=](const Tensor& t) { return cast(t * *rows, dtype); })(x);
      *rows = flip(table, {0});
      return sum(cast(y, DType::f64));
    };
    CHECK_REFUSED(slope_at(reordered, 1), "recompute", "another result");
  }
  CHECK(slope_at(recompute([](const Tensor& t) { return t + NAN; }), 1) == 1);
}

TEST_CASE("recompute refuses a function that comes to its result by other tensors") {
  const auto caches = [](const Tensor& x) {
    const auto cache = std::make_shared<Tensor>();
    return recompute([=](const Tensor& t) {
      if (!cache->defined()) *cache = square(t);
      return t * (*cache + 1);
    })(x);
  };
  CHECK_REFUSED(slope_at(caches, 2), "recompute", "other tracked tensors");
  for (const Function& rebind : {Function(detach), Function([](Tensor t) { return t * 1; })}) {
    const auto rebinds = [&](const Tensor& x) {
      const auto state = std::make_shared<Tensor>(x * 3);
      const Tensor y = recompute([=](const Tensor& t) { return t * *state; })(x);
      *state = rebind(*state);
      return y;
    };
    CHECK_REFUSED(slope_at(rebinds, 2), "recompute", "other tracked tensors");
  }
  const auto compares = [](const Tensor& x) {
    const Tensor limit = x * 0;
    return recompute(recompute([=](const Tensor& t) { return where(t > limit, t * t, t); }))(x);
  };
  CHECK(slope_at(compares, 2) == 4);
}

TEST_CASE("a worker loses no gradient after one of two tapes has closed") {
  const Parameter a("a", number(2));
  const Parameter b("b", number(3));
  for (const bool outer_closes : {true, false}) {
    Tape outer({a});
    Tape inner({b});
    const Tensor y = a.value() * b.value();
    (outer_closes ? outer : inner).gradient(y);
    CHECK_REFUSED((outer_closes ? inner : outer).gradient(y + from_worker([&] { return y * 10; })),
                  "another thread");
  }
}

TEST_CASE("a custom_gradient answers for its workers, but not for what they capture or leak") {
  const Parameter w("w", number(5));
  const auto rule = [](const Tensor&, const Tensor&, const Tensor& dy) { return dy; };
  Tensor side;
  const Function leaks =
      custom_gradient([&](const Tensor& t) { return (side = t * 10) / 10; }, rule);
  const auto and_worker = [&](const Tensor& x) {
    const Tensor y = leaks(x);
    return y + from_worker([&] { return side * 1; });
  };
  CHECK_REFUSED(slope_at(and_worker, 1), "another thread");
  const Function captures = custom_gradient(
      [&](const Tensor& t) { return from_worker([&] { return t * w.value(); }); }, rule);
  CHECK(slope_at(captures, 1) == 1);
  const Tape tape({w});
  CHECK_REFUSED(slope_at(captures, 1), "another thread");
}

TEST_CASE("jvp refuses a rule that hides the cotangent, inside recompute too") {
  const Function opaque = custom_gradient(
      square, [](const Tensor& x, const Tensor&, const Tensor& dy) { return 2 * x * detach(dy); });
  const Function f = recompute([&](const Tensor& t) { return opaque(t) + t; });
  CHECK_REFUSED(jvp(f, number(1), number(1)), "jvp");
}

TEST_CASE("an optimiser and a loader advance once in recompute, and not in check_gradients") {
  const Parameter w("w", number(5));
  SGD sgd({.learning_rate = 1, .momentum = 0.5});
  DataLoader loader(to(tensor<double>({1, 10, 100}), device_under_test()), {});
  const Function f = [&](const Tensor& x) {
    Gradients g;
    g.set(w, number(1));
    sgd.step(g);
    return x * w.value() * sum(loader.next().inputs);
  };
  CHECK(slope_at(recompute(f), 1) == 4);
  CHECK(slope_at(recompute(recompute(f)), 1) == 25);
  CHECK(check_gradients(f, number(1), {.order = 2}).passed());
  CHECK(w.value().item() == 2.5);
  CHECK(sgd.steps() == 2);
  CHECK(loader.position() == 2);
  CHECK(f(number(1)).item() == 75);
}

TEST_CASE("what a worker computes from a watched parameter is refused when a gradient reaches it") {
  const Parameter w("w", number(5));
  const Tensor taken_before = w.value();
  const Function layer = [&](const Tensor& x) { return sin(x * w.value()) + 1; };
  const std::vector<Function> ways = {
      [&] { return from_worker([&] { return layer(number(10)); }); },
      [&] { return from_worker([&] { return taken_before * 10; }); },
      [&] { return from_worker([&] { return recompute(layer)(number(10)); }); },
      [&] { return from_worker([&] { return grad(layer)(number(10)); }); },
      [&] {
        const Tensor half_way = from_worker([&] { return layer(number(10)); });
        return from_worker([&] { return half_way * 2; });
      }};
  const auto gradient = [&](const Function& loss) {
    Tape tape({w});
    return tape.gradient(loss())[w].item();
  };
  for (const Function& way : ways) {
    CHECK_REFUSED(gradient(way), "another thread");
    CHECK_REFUSED(gradient([&] { return w.value() + way(); }), "another thread");
    CHECK_REFUSED(gradient(recompute([&] { return w.value() + way(); })), "another thread");
    CHECK(gradient([&] { return w.value() + detach(way() * 2); }) == 1);
  }
}

TEST_CASE("what a worker computes is a constant if no gradient is lost by that") {
  const Parameter w("w", number(5));
  const Parameter teacher("teacher", w.value());
  Tensor earlier;
  {
    const Tape tape({w});
    earlier = from_worker([&] { return w.value() * 2; });
  }
  Tape tape({w});
  const Tensor constants = from_worker([&] {
    return teacher.value() * 2 + detach(w.value()) * 2 + cast(w.value() > 0, DType::f64) +
           without_recording([&] { return w.value() * 2; });
  });
  const Tensor evaluated = from_worker([&] { return w.value() * 2; });
  CHECK((evaluated + 1).item() == 11);
  CHECK(tape.gradient(w.value() * (constants + earlier))[w].item() == 41);
}

TEST_CASE("a tracked tensor is refused inside recompute on another thread") {
  Tape tape;
  const Tensor x = tape.watch(number(3));
  CHECK_REFUSED(from_worker([&] { return recompute(square)(x); }), "another thread");
  const Function threaded = [](const Tensor& t) { return from_worker([&] { return t * t; }); };
  CHECK_REFUSED(recompute([&](const Tensor& t) { return threaded(t + 1); })(x), "another thread");
  const auto rule = [](const Tensor& t, const Tensor&, const Tensor& dy) { return 2 * t * dy; };
  CHECK(tape.gradient(custom_gradient(threaded, rule)(x))[x].item() == 6);
}

}  // namespace
}  // namespace spool::testing
