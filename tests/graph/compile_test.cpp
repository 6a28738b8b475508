// A compiled function does what the plain one does, whatever that is.
#include <spool/foreign.h>

#include <stdexcept>
#include <thread>

#include "tests/graph/forced.h"
#include "tests/support/paths.h"

namespace spool::testing {
namespace {

using Wrap = Function (*)(const Function&);

/// Runs `program` with its functions as they are, and then compiled.
void check_as_eager(const std::function<Tensors(Wrap)>& program) {
  const Forced forced;
  const Tensors expected = program([](const Function& f) { return f; });
  check_all_close(program(compile), expected);
}

TEST_CASE("captured numbers and tensors, branches and shapes may change from call to call") {
  check_as_eager([](Wrap wrap) {
    int round = 0;
    Tensor captured;
    const Function f = wrap([&](const Tensor& x) {
      const Tensor y = leaky_relu(x * round + captured, 0.1 * round);
      return round % 3 == 0 ? sum(y, 0) : softmax(clamp(y, -1, round), round % 2);
    });
    Tensors results;
    for (; round < 12; ++round) {
      captured = sample(5, round);
      results.push_back(f(sample({4 + round / 6, 5}, 20 + round)));
    }
    return results;
  });
}

TEST_CASE("training follows its schedule, frozen set, mode, dropout and running statistics") {
  check_as_eager([](Wrap wrap) {
    BranchedNet net;
    Mode mode = Mode::train;
    const Function step =
        wrap([&](const Tensor& x, const Tensor& labels) { return net.step(x, labels, mode); });
    const Function predict = wrap([&](const Tensor& x) { return net.logits(x, Mode::eval); });
    Tensors results;
    for (int round = 0; round < 10; ++round) {
      if (round == 3) net.store.freeze("stem");
      if (round == 6) net.store.unfreeze("stem");
      mode = round % 4 == 3 ? Mode::eval : Mode::train;
      results.push_back(step(net.batch(6 + round % 2, round))[0]);
      results.push_back(predict(net.batch(4, 99)[0]));
    }
    std::ranges::copy(values_of(net.store), std::back_inserter(results));
    return results;
  });
}

TEST_CASE("training and inference compile on every instruction set, and on none") {
  for_each_simd_target([] {
    check_as_eager([](Wrap wrap) {
      BranchedNet net;
      const Tensor loss = wrap(net.stepper())(net.batch(6, 1))[0];
      const Function predict = wrap([&](const Tensor& x) { return net.logits(x, Mode::eval); });
      return Tensors{loss, predict(net.batch(4, 2)[0])};
    });
  });
}

TEST_CASE("a function may return nothing") {
  const Parameter total("total", sample(3, 1));
  const Function add = compile([&](const Tensor& x) { total.assign(total.value() + x); });
  CHECK_FALSE(add(sample(3, 1)).defined());
  CHECK(is_close(total.value(), sample(3, 1) * 2));
}

TEST_CASE("values may be read in the middle, and inner ones may escape") {
  check_as_eager([](Wrap wrap) {
    Tensors escaped;
    const Function f = wrap([&](const Tensor& x) {
      const Tensor y = tanh(x * 3);
      escaped.push_back(slice(y, 1, 3));
      escaped.push_back(reshape(exp(y), -1));
      const Tensor z = sum(y).item() > 0 ? y + 1 : y - 1;
      escaped.push_back(scalar(static_cast<double>(to_string(z * 2).size())));
      return take(z, argmax(sum(z, 1), 0));
    });
    for (int round = 0; round < 4; ++round) escaped.push_back(f(sample({6, 4}, round)));
    return escaped;
  });
}

TEST_CASE("inner tapes give second derivatives, and an outer tape sees through") {
  check_as_eager([](Wrap wrap) {
    const BranchedNet net;
    const Function loss = [&](const Tensor& x) { return sum(square(net.logits(x, Mode::train))); };
    const Function penalty = [&](const Tensor& x) { return sum(square(grad(loss)(x))); };
    const Tensor x = net.batch(4, 1)[0];
    return Tensors{wrap(grad(penalty))(x), grad(wrap(penalty))(x), wrap(grad(wrap(loss)))(x),
                   wrap([&](const Tensor& y) { return jvp(loss, y, y).second; })(x)};
  });
}

TEST_CASE("recompute and custom_gradient work inside") {
  check_as_eager([](Wrap wrap) {
    BranchedNet net{DType::f32};
    net.store.freeze("mix");
    net.store.freeze("mix_norm");
    const Function again = recompute([&](const Tensor& x) { return net.logits(x, Mode::train); });
    const Function doubled =
        custom_gradient([](const Tensor& x) { return x * 1; },
                        [](const Tensor&, const Tensor&, const Tensor& dy) { return dy * 2; });
    const Function f = wrap(grad([&](const Tensor& x) { return sum(doubled(again(sin(x)))); }));
    Tensors results = {f(net.batch(6, 1)[0]), f(net.batch(6, 2)[0])};
    std::ranges::copy(values_of(net.store), std::back_inserter(results));
    return results;
  });
}

/// Points at its caller's stack, and reads a tensor that is none of its inputs.
struct AddFromStack {
  static constexpr const char* name = "add_from_stack";
  const Tensor* addend;

  TensorSpec infer(Inputs inputs) const { return inputs[0].spec(); }
  void forward(Forward& call) const { call.set_output(0, call.input(0) + *addend); }
};

TEST_CASE("users' ops and memory are used before their callers go on") {
  register_op<AddFromStack>();
  check_as_eager([](Wrap wrap) {
    return wrap([](Tensor x) {
      const auto buffer = std::make_shared<std::array<double, 4>>();
      for (int i = 0; i < 3; ++i) {
        const Tensor local = cos(x) * i;
        x = apply_op(AddFromStack{&local}, i == 0 ? x : tanh(x));
        buffer->fill(i);
        x = exp(x) * to(detail::import_array({buffer->data(), 4, DType::f64}, buffer), x.device());
      }
      buffer->fill(-1);
      return x;
    })(Tensors{sample({5, 4}, 1)});
  });
}

TEST_CASE("a throw half way leaves the state as eager code would") {
  check_as_eager([](Wrap wrap) {
    BranchedNet net;
    Tensors kept;
    const Function f = wrap([&](const Tensor& x, const Tensor& labels) {
      net.step(x, labels);
      kept.push_back(net.logits(x, Mode::train));
      throw std::runtime_error("half way");
    });
    CHECK_THROWS_AS(f(net.batch(6, 1)), std::runtime_error);
    const Function misshapen =
        wrap([&](const Tensor& x) { return net.logits(x, Mode::train) + x; });
    CHECK_REFUSED(misshapen(net.batch(6, 2)[0]), "broadcast");
    kept.push_back(wrap(net.stepper())(net.batch(6, 3))[0]);
    std::ranges::copy(values_of(net.store), std::back_inserter(kept));
    return kept;
  });
}

TEST_CASE("a bad label, index or matrix is refused where eager code refuses it") {
  if (!device_under_test().is_cpu()) return;
  check_as_eager([](Wrap wrap) {
    BranchedNet net;
    const Tensors batch = net.batch(6, 1);
    CHECK_REFUSED(wrap(net.stepper())(batch[0], batch[1] + 3), "label");
    int reached = 0;
    const Function f = wrap([&](const Tensor& x) {
      CHECK_REFUSED(take(x, argmax(x * 2, 0) + 9), "index");
      CHECK_REFUSED(cholesky(-matmul(transpose(x), x)), "cholesky");
      CHECK_REFUSED(clamp(cast(x * 2, DType::u8), 0, 300), "clamp", "300");
      ++reached;
    });
    f(sample({5, 2}, 1));
    CHECK(reached == 1);
    CHECK(net.optimizer.steps() == 0);
    return values_of(net.store);
  });
}

TEST_CASE("a NanDetector names the op, outside a compiled function or inside") {
  const Forced forced;
  const Function f = [](const Tensor& x) { return exp(log(x * 1 - 5)); };
  const Function detecting = compile([&](const Tensor& x) {
    const Tensor earlier = sqrt(x - 5);
    const NanDetector detector;
    return f(x * 2 + cast(is_nan(earlier), x.dtype()) * 0);
  });
  CHECK_REFUSED(detecting(sample({4, 4}, 1)), "NaN");
  const NanDetector detector;
  CHECK_REFUSED(compile(f)(sample({4, 4}, 1)), "log", "first NaN");
}

TEST_CASE("threads may call one compiled function, and read what it has not yet computed") {
  const Forced forced;
  const BranchedNet net{DType::f32};
  const Function predict = compile([&](const Tensor& x) { return net.logits(x, Mode::eval); });
  const Function shared = compile([&](const Tensor& x) {
    const Tensor y = predict(x);
    Tensor doubled;
    std::jthread([&] { doubled = compile([](const Tensor& z) { return z * 2; })(y); }).join();
    return doubled - y;
  });
  constexpr int count = 4;
  std::array<Tensors, count> results;
  {
    std::vector<std::jthread> threads(count);
    for (int i = 0; i < count; ++i) {
      threads[i] = std::jthread([&, i] {
        for (int round = 0; round < 8; ++round)
          results[i].push_back((round % 2 ? shared : predict)(net.batch(4 + i, i)[0]));
      });
    }
  }
  for (int i = 0; i < count; ++i) {
    const Tensor x = net.batch(4 + i, i)[0];
    check_all_same(results[i], Tensors(8, predict(x)));
    check_all_close({results[i][0]}, {net.logits(x, Mode::eval)});
  }
}

TEST_CASE("bits repeat on any number of threads, and in a run that is resumed at any step") {
  const Forced forced;
  const TemporaryFolder folder;
  const auto train = [&](int resumed_at) {
    std::unique_ptr<BranchedNet> net;
    Function step = [] {};
    for (int i = 0; i < 5; ++i) {
      if (i == 0 || i == resumed_at) {
        if (net) save_checkpoint(folder / "run", net->store, {.optimizers = {net->optimizer}});
        net.reset(new BranchedNet{DType::f32});
        if (i > 0) load_checkpoint(folder / "run", net->store, {.optimizers = {net->optimizer}});
        step = compile(net->stepper());
      }
      step(net->batch(9, i));
    }
    return values_of(net->store);
  };
  const Tensors expected = train(0);
  for (const int count : {1, 3, 4})
    with_threads(count, [&] { check_all_same(train(count), expected); });
}

TEST_CASE("a loader inside reads as it does outside, and always causes the same break") {
  const Forced forced;
  const SampleReader reader = [](int64_t index, const Generator&) {
    const Tensor x = random_tensor({3000}, index);
    return Sample{x / mean(square(x))};
  };
  DataLoader inside(8, reader, {.batch_size = 4, .shuffle = true});
  DataLoader outside(8, reader, {.batch_size = 4, .shuffle = true});
  const Function f = compile([&](const Tensor& x) { return Tensors{x * 2, inside.next().inputs}; });
  const Profiler profiler;
  for (int i = 0; i < 3; ++i)
    CHECK(has_same_bits(f(Tensors{scalar(1.0)})[1], outside.next().inputs));
  CHECK(profiler.compiled().breaks == std::map<std::string, int64_t>{{"a batch was loaded", 3}});
}

TEST_CASE("the profiler counts plans, and each break with its cause") {
  if (!device_under_test().is_cpu()) return;
  const Forced forced;
  BranchedNet net;
  const Function step = compile([&](const Tensor& x, const Tensor& labels) {
    return solve(eye(1, {.dtype = DType::f64}),
                 reshape(net.step(x * sum(x).item(), labels) * 2, {1, 1}));
  });
  const Profiler profiler;
  for (int round = 0; round < 3; ++round) step(net.batch(6, round));
  const CompileProfile profile = profiler.compiled();
  CHECK(profile.breaks == std::map<std::string, int64_t>{{"a value was read", 3},
                                                         {"optimizer_step", 3},
                                                         {"solve cannot wait", 3}});
  CHECK(profile.plans_made == 3);
  CHECK(profile.plans_reused == 6);
  CHECK(to_string(profiler).find("3 plans made, 6 reused") != std::string::npos);
  CHECK(to_string(profiler).find("3 breaks: a value was read") != std::string::npos);
}

}  // namespace
}  // namespace spool::testing
