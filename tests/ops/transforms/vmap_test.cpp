// vmap where it meets other features. tests/registry has it on every op.
#include <future>

#include "tests/graph/forced.h"

namespace spool::testing {
namespace {

Tensor row_of(const Tensor& x, int64_t row) { return squeeze(slice(x, row, row + 1), 0); }

Tensor each_row(const Function& f, const Tensor& x) {
  Tensors rows;
  for (int64_t row = 0; row < x.dim(0); ++row) rows.push_back(f(row_of(x, row)));
  return stack(rows, 0);
}

Tensor by_hand(const Tensor& x, double (*function)(double)) {
  std::vector<double> values = x.to_vector<double>();
  for (double& value : values) value = function(value);
  return to(tensor(values, x.shape()), x.device());
}

/// Its rule reads values too, so it has no second derivative.
struct HandMadeCube {
  static constexpr const char* name = "hand_made_cube";
  TensorSpec infer(Inputs inputs) const { return inputs[0].spec(); }
  void forward(Forward& call) const {
    call.set_output(0, by_hand(call.input(0), [](double x) { return x * x * x; }));
  }
  void save(Save& call) const { call.input(0); }
  void backward(Backward& call) const {
    call.add_gradient(0, by_hand(call.grad(), [](double dy) { return dy; }) *
                             by_hand(call.input(0), [](double x) { return 3 * x * x; }));
  }
};

struct ComposedCube : HandMadeCube {
  static constexpr const char* name = "composed_cube";
  void backward(Backward& call) const {
    call.add_gradient(0, call.grad() * 3 * square(call.input(0)));
  }
};

template <class Op>
Function sum_of_cubes() {
  register_op<Op>();
  return [](const Tensor& x) { return sum(sin(apply_op(Op{}, x))); };
}

TEST_CASE("vmap takes and gives the examples on any axis") {
  const Tensor a = sample({2, 3, 4}, 1);
  const Tensor b = sample({4}, 2);
  const Function f = [](const Tensor& x, const Tensor& y) { return Tensors{x * y, sum(y)}; };
  const Tensors mapped = vmap(f, {.in_axes = {-2, unmapped}, .out_axes = {-1, 0}})({a, b});
  check_all_close(mapped, {transpose(a * b, {0, 2, 1}), broadcast_to(sum(b), {3})});
  CHECK(
      is_close(vmap([](const Tensor& x) { return sum(x); }, {.in_axes = {2}})(a), sum(a, {0, 1})));
}

TEST_CASE("vmap takes no examples, one, empty ones, and passes through the highest rank") {
  const Function f = grad([](const Tensor& x) { return sum(softmax(x) * x); });
  CHECK(vmap(f)(sample({0, 3}, 1)).shape() == Shape(0, 3));
  for (const Shape& shape : {Shape(1, 3), Shape(2, 0, 3)})
    CHECK(is_close(vmap(f)(sample(shape, 1)), each_row(f, sample(shape, 1))));
  const Function tall = [](const Tensor& x) {
    return flatten(sin(transpose(reshape(x, {2, 1, 1, 1, 1, 1, 1, 3}))));
  };
  CHECK(is_close(vmap(tall)(sample({4, 6}, 2)), each_row(tall, sample({4, 6}, 2))));
  CHECK(is_close(jacobian(tall)(sample({6}, 2)),
                 each_row([&](const Tensor& dy) { return grad(tall, dy)(sample({6}, 2)); },
                          to(eye(6, {.dtype = DType::f64}), device_under_test()))));
}

TEST_CASE("each example has its own indices and labels") {
  const Tensor tables = sample({3, 2, 5, 4}, 1);
  const Tensor indices = Generator(2).integers({3, 2}, 0, 4, {.device = device_under_test()});
  const Function loss = [](const Tensor& table, const Tensor& picks) {
    return cross_entropy(sum(take(table, picks, 1), 0), picks);
  };
  for (const bool shares_table : {false, true}) {
    const Tensor mapped =
        vmap(grad(loss), {.in_axes = {shares_table ? unmapped : std::optional(0), 0}})(
            {shares_table ? row_of(tables, 0) : tables, indices})[0];
    for (int row = 0; row < 3; ++row) {
      CHECK(is_close(row_of(mapped, row), grad(loss)({row_of(tables, shares_table ? 0 : row),
                                                      row_of(indices, row)})[0]));
    }
  }
  // An index past its own example's table must not reach the next one.
  if (device_under_test().is_cpu())
    CHECK_REFUSED(vmap(loss)({tables, indices + 5}), "out of range");
}

TEST_CASE("a tape inside vmap gives per-sample gradients, compiled or not, on any threads") {
  BranchedNet net;
  net.store.freeze("wide");
  const Tensors batch = net.batch(5, 1);
  const Function of_one = [&](const Tensor& image, const Tensor& label) {
    Tape tape(net.store.trainable());
    const Tensor loss =
        cross_entropy(net.logits(unsqueeze(image, 0), Mode::eval), unsqueeze(label, 0));
    Tensors gradients;
    for (const auto& entry : tape.gradient(loss)) gradients.push_back(entry.gradient);
    return gradients;
  };
  const Tensors mapped = vmap(of_one)(batch);
  for (int row = 0; row < 5; ++row) {
    Tensors rows;
    for (const Tensor& all : mapped) rows.push_back(row_of(all, row));
    check_all_close(rows, of_one({row_of(batch[0], row), row_of(batch[1], row)}));
  }
  with_threads(1, [&] { check_all_same(vmap(of_one)(batch), mapped); });
  const Forced forced;
  check_all_close(compile(vmap(of_one))(batch), mapped);
  check_all_close(vmap(compile(of_one))(batch), mapped);
}

TEST_CASE("a NaN stays in its example") {
  const Tensor w = sample({3, 3}, 1);
  const Tensor x = sample({4, 3}, 2);
  const Tensor spoilt = slice_update(x, sample({1, 1}, 3) * NAN, {1, 1});
  const Function f = vmap(
      grad([](const Tensor& weight, const Tensor& row) { return sum(tanh(matmul(row, weight))); }),
      {.in_axes = {unmapped, 0}});
  const Tensor clean = f({w, x})[0];
  const Tensor dirty = f({w, spoilt})[0];
  for (const int row : {0, 2, 3}) CHECK(has_same_bits(row_of(dirty, row), row_of(clean, row)));
}

TEST_CASE("each example draws its own numbers, unless the function makes the generator") {
  const Tensor x = ones({4, 50}, {.device = device_under_test()});
  const Generator outside(1);
  const Function drop = [&](const Tensor& row) { return dropout(row, 0.5, outside); };
  CHECK(has_same_bits(vmap(drop)(x), dropout(x, 0.5, Generator(1))));
  const Function seeded = [](const Tensor& row) { return dropout(row, 0.5, Generator(1)); };
  CHECK(has_same_bits(vmap(seeded)(x), each_row(seeded, x)));
  const Function pick = [](const Generator& random) -> Function {
    return vmap([random](const Tensor&) { return random.integers({20}, 0, 1000); });
  }(Generator(3));
  CHECK(has_same_bits(pick(x), Generator(3).integers({4, 20}, 0, 1000)));
  const Tensor orders = vmap([&](const Tensor&) { return outside.permutation(30); })(x);
  CHECK(
      has_same_bits(sort(orders).values, broadcast_to(arange(30, {.dtype = DType::i64}), {4, 30})));
  CHECK_FALSE(has_same_bits(row_of(orders, 0), row_of(orders, 1)));

  // All the rows of a Jacobian are those of one run.
  const Tensor slopes = jacobian(recompute(drop))(row_of(x, 0));
  CHECK(has_values(sum(slopes * (1 - eye(50, {.device = x.device()}))), {0}));
}

TEST_CASE("the transforms work on users' ops") {
  const Tensor x = sample({3, 2}, 1);
  const Function plain = [](const Tensor& t) { return sum(sin(t * t * t)); };
  for (const Function& f : {sum_of_cubes<HandMadeCube>(), sum_of_cubes<ComposedCube>()}) {
    CHECK(is_close(vmap(f)(x), vmap(plain)(x)));
    CHECK(is_close(vmap(grad(f))(x), grad(plain)(x)));
    CHECK(is_close(compile(vmap(vmap(grad(f))))(x), grad(plain)(x)));
    CHECK(is_close(jacobian(vmap(f))(x), jacobian(vmap(plain))(x)));
  }
  const Function composed = sum_of_cubes<ComposedCube>();
  CHECK(is_close(vmap(hessian(composed))(x), vmap(hessian(plain))(x)));
  CHECK(is_close(jvp(vmap(composed), x, x).second, jvp(vmap(plain), x, x).second));
  CHECK_REFUSED(vmap(hessian(sum_of_cubes<HandMadeCube>()))(x), "vmap", "cannot be read");
}

TEST_CASE("a custom gradient holds under vmap, for tapes inside and outside") {
  const Tensor x = sample({3, 2}, 1);
  const Tensor w = sample({2}, 2);
  const VmapOptions rows{.in_axes = {0, unmapped}};
  const Function g = [](const Tensor& row, const Tensor& weight) {
    const Tensor captured = detach(sum(row));
    const Function product = [](const Tensor& a, const Tensor& b) { return a * b; };
    const auto capturing = [captured](const Tensor&, const Tensor&, const Tensor&,
                                      const Tensor& dy) {
      return Tensors{dy * captured, Tensor()};
    };
    const auto reading = [](const Tensor& a, const Tensor&, const Tensor&, const Tensor& dy) {
      return Tensors{Tensor(), dy * max(a).item()};
    };
    return sum(custom_gradient(product, capturing)(row, weight) +
               custom_gradient(product, reading)(row, weight));
  };
  const Tensor dx = broadcast_to(sum(x, 1, {.keepdims = true}), x.shape());
  const Tensor dw = broadcast_to(max(x, 1, {.keepdims = true}), x.shape());
  check_all_close(vmap(grad(g), rows)({x, w}), {dx, dw});
  check_all_close(grad(vmap(g, rows), ones_like(sum(x, 1)))({x, w}), {dx, sum(dw, 0)});
}

TEST_CASE("vmap refuses what it cannot map, and changes nothing") {
  const Tensor x = sample({3, 2}, 1);
  const Function two = [](const Tensor& a, const Tensor& b) { return a + b; };
  CHECK_REFUSED(vmap(two)({x, sample({4, 2}, 2)}), "3 examples", "has 4");
  CHECK_REFUSED(vmap(two)({x, sum(x)}), "input 1", "unmapped");
  CHECK_REFUSED(vmap(two, {.in_axes = {unmapped}})({x, x}), "at least one");
  CHECK_REFUSED(vmap(two, {.in_axes = {0, 0, 0}})({x, x}), "in_axes has 3", "2 inputs");
  CHECK_REFUSED(vmap(two, {.out_axes = {2}})({x, x}), "vmap", "axis");
  CHECK_REFUSED(vmap([](const Tensor&) { return Tensor(); })(x), "undefined");
  CHECK_REFUSED(vmap([](const Tensor& t) { return reshape(t, {2, 1, 1, 1, 1, 1, 1, 1}); })(x),
                "no room");
  CHECK_REFUSED(vmap([](const Tensor& t) { return t * sum(t).item(); })(x), "cannot be read");

  Tensor leaked;
  vmap([&](const Tensor& t) { leaked = t; })(x);
  CHECK_REFUSED(leaked + 1, "after its function has returned");
  CHECK_REFUSED(vmap([&](const Tensor& t) { return t + leaked; })(x), "after its function");
  CHECK_REFUSED(vmap([&](const Tensor&) { return leaked; })(x), "after its function");
  CHECK_REFUSED(vmap([](const Tensor& t) { return std::async([&] { return -t; }).get(); })(x),
                "another thread");
  {
    std::optional<Tape> left_open;
    CHECK_REFUSED(vmap([&](const Tensor&) { left_open.emplace(); })(x), "left a tape open");
  }
  {
    Tape outside;
    const Tensor watched = outside.watch(x);
    CHECK_REFUSED(vmap([&](const Tensor& t) { return outside.watch(t); })(x), "from outside");
    CHECK_REFUSED(vmap([&](const Tensor& t) { outside.gradient(sum(t)); })(watched),
                  "from outside");
  }

  BranchedNet net;
  const Tensors before = values_of(net.store);
  const Tensors batch = {unsqueeze(net.batch(3, 1)[0], 1), unsqueeze(net.batch(3, 1)[1], 1)};
  CHECK_REFUSED(vmap(net.stepper())(batch), "Mode::eval");
  CHECK_REFUSED(vmap([&](const Tensor& images, const Tensor& labels) {
                  return net.step(images, labels, Mode::eval);
                })(batch),
                "vmap", "optimiser");
  check_all_same(values_of(net.store), before);
}

TEST_CASE(
    "a gradient through what leaves custom_gradient by a capture is refused outside vmap too") {
  const Function leak = [](const Tensor& row) {
    Tensor side;
    custom_gradient(
        [&](const Tensor& x) {
          side = x * x;
          return x;
        },
        [](const Tensor&, const Tensor&, const Tensor& dy) { return dy; })(row);
    return side;
  };
  const Tensor x = sample({3}, 1);
  CHECK_REFUSED(grad(vmap(leak), x)(x), "capture");
  CHECK_REFUSED(jvp(vmap(leak), x, x), "capture");
}

TEST_CASE("vmap clips each example's gradient, and has gradients in f16") {
  const Parameter w("w", sample({4}, 1));
  const Function clipped = [&](const Tensor& row) {
    Tape tape({w});
    Gradients gradients = tape.gradient(sum(square(w.value() * row)));
    clip_norm(gradients, 0.2);
    return gradients[w];
  };
  CHECK(is_close(vmap(clipped)(sample({5, 4}, 2)), each_row(clipped, sample({5, 4}, 2))));

  const Tensor halves = cast(sample({3, 2}, 3), DType::f16);
  const auto total = [&](const Tensor& shared) {
    return sum(
        cast(vmap([&](const Tensor& row) { return concat({row, shared}); })(halves), DType::f32));
  };
  CHECK(has_values(grad(total)(row_of(halves, 0)), {3, 3}));
}

TEST_CASE("vmap does not copy a shared operand for each example") {
  const Tensor shared = sample({1, 100, 100}, 1);
  const Tensor rows = sample({200, 1, 2, 100}, 2);
  std::vector<Function> functions = {
      [](const Tensor& a, const Tensor& b) { return matmul(b, a); },
      [](const Tensor& a, const Tensor& b) { return matmul(a, transpose(b, {0, 2, 1})); },
      [](const Tensor& a, const Tensor& b) { return scaled_dot_product_attention(b, a, a); }};
  if (shared.device().is_cpu()) {
    functions.emplace_back(
        [](const Tensor& a, const Tensor& b) { return solve(a, transpose(b, {0, 2, 1})); });
  }
  for (const Function& f : functions) {
    const Function mapped = vmap(f, {.in_axes = {unmapped, 0}});
    const Function total = [&](const Tensor& a) { return sum(mapped(a, rows)); };
    CHECK(peak_of([&] { grad(total)(shared); }, shared.device()) < 100 * shared.numel() * 8);
  }
}

TEST_CASE("jacobian takes a bounded number of rows at once") {
  const Tensor wide = sample({40000}, 1);
  const Function f = [&](const Tensor& x) { return sum(reshape(sin(wide * x), {400, 100}), 1); };
  const Tensor x = sample({}, 2);
  const Tensor expected = jvp(f, x, ones_like(x)).second;
  for (const Function& whole : {f, recompute(f)}) {
    Tensor actual;
    CHECK(peak_of([&] { actual = jacobian(whole)(x); }, x.device()) < 64 << 20);
    CHECK(is_close(actual, expected));
  }
}

TEST_CASE("jacobian gives a user's rule each row once, with its values") {
  Tensors seen;
  const Function hook = custom_gradient(
      [](const Tensor& x) { return x; },
      [&](const Tensor&, const Tensor&, const Tensor& dy) { return seen.emplace_back(dy); });
  const Tensor slopes = jacobian(hook)(sample({4}, 1));
  CHECK(has_same_bits(stack(seen, 0), slopes));
}

}  // namespace
}  // namespace spool::testing
