#include <cmath>

#include "tests/nn/fixtures.h"

namespace spool::testing {
namespace {

/// That of record_recipes.py, with its variables in two parameters.
struct Rosenbrock {
  DType dtype = DType::f64;
  ParameterStore store = new_store(0, dtype);
  Parameter b = store.root().parameter("b", tensor<double>({-1.2, 1}, {2, 1}));
  Parameter a = store.root().parameter("a", tensor({-0.5, 0.8, 2.0}));

  Tensor point() const { return concat({flatten(b.value()), a.value()}); }
  Tensor loss() const {
    const Tensor head = slice(point(), 0, 4);
    return sum(100 * square(slice(point(), 1, 5) - square(head)) + square(1 - head));
  }
  LBFGSResult step(LBFGS& optimizer) const {
    return optimizer.step(store.trainable(), [&] { return loss(); });
  }
};

/// u'' = -u with u(0) = 0 and u(1) = sin(1).
struct Pendulum {
  ParameterStore store = new_store(1, DType::f64);
  Sequential net{Linear(store.root() / "in", 1, 8, {.activation = Activation::tanh}),
                 Linear(store.root() / "out", 8, 1)};
  Tensor times = on_device(reshape(cast(counting(9), DType::f64) / 8, {9, 1}));
  LBFGS optimizer = LBFGS({.max_iterations = 4, .history = 6, .change_tolerance = 0});

  Tensor loss() const {
    Tape outer;
    const Tensor t = outer.watch(times);
    Tape inner;
    const Tensor same_t = inner.watch(t);
    const Tensor u = net(same_t);
    const Tensor acceleration = outer.gradient(sum(inner.gradient(sum(u))[same_t]))[t];
    return mean(square(acceleration + u)) + sum(square(slice(u - sin(times), 0, 9, 8)));
  }
  LBFGSResult step() {
    return optimizer.step(store.trainable(), [&] { return loss(); });
  }
};

TEST_CASE("L-BFGS follows PyTorch's path, from first lengths that are too short or too long") {
  for (const std::string rate : {"1.0", "0.01", "30.0"}) {
    CAPTURE(rate);
    const Rosenbrock problem;
    LBFGS optimizer({.learning_rate = std::stod(rate), .max_iterations = 2, .history = 4});
    std::vector<Tensor> rows;
    for (int step = 0; step < 10; ++step) {
      const LBFGSResult result = problem.step(optimizer);
      CHECK(result.stop == LBFGSStop::max_iterations);
      CHECK(result.loss == problem.loss().item());
      rows.push_back(problem.point());
    }
    CHECK(is_close(stack(rows), recipe_value("lbfgs/" + rate), {.atol = 1e-8}));
    CHECK(optimizer.iterations() == 20);
  }
}

TEST_CASE("L-BFGS finds the minimum in either dtype, and says why it stopped") {
  for (const DType dtype : {DType::f32, DType::f64}) {
    const Rosenbrock problem{dtype};
    LBFGS optimizer({.max_iterations = 500});
    CHECK(problem.step(optimizer).stop == LBFGSStop::converged);
    CHECK(has_values(problem.point(), {1, 1, 1, 1, 1}, {.atol = 1e-3}));
  }
  const Rosenbrock flat{DType::f32};
  const Tensor start = flat.point();
  const auto drowned = [&] { return flat.loss() + 1e20; };
  CHECK(LBFGS().step(flat.store.trainable(), drowned).stop == LBFGSStop::stalled);
  CHECK(has_same_bits(flat.point(), start));
}

TEST_CASE("L-BFGS solves a differential equation through nested tapes") {
  Pendulum problem;
  problem.optimizer = LBFGS({.max_iterations = 100, .change_tolerance = 0});
  CHECK(problem.step().loss < 1e-5);
  CHECK(is_close(problem.net(problem.times), sin(problem.times), {.atol = 1e-3}));
}

TEST_CASE("L-BFGS resumes to the bit, eager or compiled, with frozen weights") {
  const TemporaryFolder folder;
  const auto train = [&](bool compiles, int resumed_at) {
    Pendulum problem;
    const Function eager = [&] { problem.step(); };
    const Function step = compiles ? compile(eager) : eager;
    for (int i = 0; i < 5; ++i) {
      if (i == 2) problem.store.freeze("in.bias");
      if (i == resumed_at) {
        save_checkpoint(folder / "run", problem.store, {.lbfgs = problem.optimizer});
        problem = Pendulum();
        problem.step();
        load_checkpoint(folder / "run", problem.store, {.lbfgs = problem.optimizer});
      }
      const Tensor bias = problem.store.at("in.bias").value();
      step();
      CHECK(bool(has_same_bits(problem.store.at("in.bias").value(), bias)) == (i >= 2));
    }
    CHECK(problem.optimizer.iterations() == 20);
    return problem.store.values();
  };
  const TensorMap unbroken = train(false, -1);
  CHECK(have_same_bits(train(true, 1), unbroken));
  for (const int step : {0, 2, 4}) CHECK(have_same_bits(train(false, step), unbroken));

  Pendulum other;
  const LBFGS longer;
  CHECK_REFUSED(load_checkpoint(folder / "run", other.store, {.lbfgs = longer}), "lbfgs/history");
  CHECK(longer.iterations() == 0);
  load_checkpoint(folder / "run", other.store);
  other.step();
  CHECK_REFUSED(save_checkpoint(folder / "run", new_store(), {.lbfgs = other.optimizer}),
                "not in this store");
}

TEST_CASE("when the loss throws, L-BFGS keeps its last iteration and carries on from there") {
  const Rosenbrock unbroken;
  LBFGS steady({.max_iterations = 1});
  std::vector<Tensor> path = {unbroken.point()};
  for (int i = 0; i < 10; ++i) {
    unbroken.step(steady);
    path.push_back(unbroken.point());
  }
  for (int calls_allowed = 0; calls_allowed < 6; ++calls_allowed) {
    const Rosenbrock problem;
    LBFGS optimizer({.max_iterations = 5});
    int calls = 0;
    const auto failing = [&] {
      if (calls++ == calls_allowed) throw std::runtime_error("interrupted");
      return problem.loss();
    };
    CHECK_THROWS_WITH(optimizer.step(problem.store.trainable(), failing), "interrupted");
    CHECK(has_same_bits(problem.point(), path.at(optimizer.iterations())));
    problem.step(optimizer);
    CHECK(has_same_bits(problem.point(), path.at(optimizer.iterations())));
  }
}

TEST_CASE("L-BFGS backs away from a NaN, and does not start from one") {
  const Parameter w("w", on_device(tensor({0.5})));
  int spoilt = 0;
  const auto loss = [&] {
    const Tensor value = sum(100 * w.value() - log(w.value()));
    spoilt += std::isnan(value.item());
    return value;
  };
  LBFGS optimizer({.max_iterations = 50});
  CHECK(optimizer.step({w}, loss).stop == LBFGSStop::converged);
  CHECK(spoilt > 0);
  CHECK(has_values(w.value(), {0.01}, {.atol = 1e-6}));

  w.assign(on_device(tensor({-1.0})));
  CHECK_REFUSED(optimizer.step({w}, loss), "not finite", "no step");
  CHECK_REFUSED(optimizer.step({w}, [&] { return sum(sqrt(w.value() + 1)); }), "not finite");
  const auto cliff = [&] { return sum(where(w.value() < -1, NAN, w.value())); };
  CHECK(optimizer.step({w}, cliff).stop == LBFGSStop::stalled);
  CHECK(has_values(w.value(), {-1}));
}

TEST_CASE("L-BFGS takes gradients that the caller has summed, and passes over unused weights") {
  const Rosenbrock whole;
  LBFGS optimizer;
  whole.step(optimizer);

  const Rosenbrock halves;
  const Parameter unused = halves.store.root().parameter("unused", 2, Init::constant(3));
  LBFGS().step(halves.store.trainable(), [&] {
    LossAndGradients total{halves.loss(), {}};
    for (int half = 0; half < 2; ++half) {
      Tape tape({halves.a, halves.b});
      total.gradients += tape.gradient(halves.loss() / 2);
    }
    return total;
  });
  CHECK(is_close(halves.point(), whole.point()));
  CHECK(has_values(unused.value(), {3, 3}));
}

TEST_CASE("L-BFGS refuses bad input, and changes nothing") {
  const TemporaryFolder folder;
  Rosenbrock problem;
  LBFGS optimizer;
  const auto loss = [&] { return problem.loss(); };
  const std::vector<Parameter> both = problem.store.trainable();
  CHECK_REFUSED(LBFGS({.history = 0}), "LBFGS", "history is 0");
  CHECK_REFUSED(optimizer.step({}, loss), "no weights");
  CHECK_REFUSED(optimizer.step(both, std::function<Tensor()>()), "empty");
  CHECK_REFUSED(optimizer.step({problem.a, Rosenbrock().a}, loss), "both named 'a'");
  CHECK_REFUSED(optimizer.step({problem.a, Rosenbrock{DType::f32}.b}, loss), "share a dtype");
  CHECK_REFUSED(optimizer.step(both, [&] { return problem.point(); }), "[5]");
  CHECK_REFUSED(optimizer.step({Rosenbrock().a}, loss), "depend");
  CHECK_REFUSED(optimizer.step(both, [&] { return scalar(problem.step(optimizer).loss); }),
                "one at a time");
  const auto saving = [&] {
    save_checkpoint(folder / "run", problem.store, {.lbfgs = optimizer});
    return loss();
  };
  CHECK_REFUSED(optimizer.step(both, saving), "between its steps");
  problem.store.freeze("a");
  CHECK_REFUSED(optimizer.step(both, loss), "a: ", "frozen");
  CHECK(have_same_bits(problem.store.values(), Rosenbrock().store.values()));
}

}  // namespace
}  // namespace spool::testing
