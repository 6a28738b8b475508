#include <spool/spool.h>

#include <algorithm>

#include "tests/support/check.h"

namespace spool::testing {
namespace {

/// x * x * factor, with its own kernel.
struct ScaledSquare {
  static constexpr const char* name = "scaled_square";
  double factor;

  TensorSpec infer(Inputs inputs) const { return inputs[0].spec(); }
  void forward(Forward& call) const {
    std::ranges::transform(call.input(0).values<double>(), call.output<double>(),
                           [&](double x) { return x * x * factor; });
  }
  void save(Save& call) const { call.input(0); }
  void backward(Backward& call) const {
    call.add_gradient(0, call.grad() * call.input(0) * (2 * factor));
  }
};

struct Unregistered : ScaledSquare {
  static constexpr const char* name = "unregistered";
};

struct SecondAdd : ScaledSquare {
  static constexpr const char* name = "add";
};

struct ThirdAdd : ScaledSquare {
  static constexpr const char* name = "add";
};

/// Its further members have the names of some that mean something in a built-in op.
struct Namesake : ScaledSquare {
  static constexpr const char* name = "namesake";
  static constexpr bool updates_in_place = true;
  int view() const { return 0; }
  void require_finite() const {}
};

struct Forgetful : ScaledSquare {
  static constexpr const char* name = "forgetful";
  void save(Save& /*call*/) const {}
};

struct Misshapen : ScaledSquare {
  static constexpr const char* name = "misshapen";
  void backward(Backward& call) const { call.add_gradient(0, sum(call.grad())); }
};

struct Idle : ScaledSquare {
  static constexpr const char* name = "idle";
  void forward(Forward& /*call*/) const {}
};

template <class Op>
Tensor gradient_through(const Op& op) {
  register_op<Op>();
  return grad([&](const Tensor& x) { return sum(apply_op(op, x)); })(tensor<double>({1, 2}));
}

TEST_CASE("a user's op runs, is listed and differentiates twice") {
  CHECK(has_values(gradient_through(ScaledSquare{3}), {6, 12}));
  CHECK(std::ranges::count(registered_ops(), "scaled_square") == 1);
  const auto f = [](const Tensor& x) { return apply_op(ScaledSquare{3}, x); };
  CHECK(check_gradients(f, tensor<double>({1, 2}), {.order = 2}).passed());
}

TEST_CASE("a user's op may have a built-in op's name, but not another user's op's") {
  const Profiler profiler;
  CHECK(has_values(gradient_through(SecondAdd{{3}}), {6, 12}));
  CHECK(has_values(scalar(1.0) + scalar(2.0), {3}));
  CHECK(std::ranges::count(registered_ops(), "add") == 2);
  for (const bool built_in : {false, true}) {
    CHECK(std::ranges::count_if(profiler.ops(), [&](const OpProfile& op) {
            return op.op == "add" && op.built_in == built_in && op.calls == 1;
          }) == 1);
  }
  CHECK(to_string(profiler).find("add (yours)") != std::string::npos);
  CHECK_REFUSED(register_op<ThirdAdd>(), "add", "another op of yours");
  CHECK(has_values(gradient_through(Namesake{{1}}), {2, 4}));
}

TEST_CASE("a broken contract is reported in the op's name") {
  CHECK_REFUSED(apply_op(Unregistered{{1}}, scalar(1.0)), "unregistered", "register_op");
  CHECK_REFUSED(gradient_through(Forgetful{{1}}), "forgetful", "save did not keep");
  CHECK_REFUSED(gradient_through(Misshapen{{1}}), "misshapen", "f64[]", "f64[2]");
  CHECK_REFUSED(gradient_through(Idle{{1}}), "idle", "did not produce");
  CHECK(has_values(gradient_through(ScaledSquare{1}), {2, 4}));
}

}  // namespace
}  // namespace spool::testing
