// Arithmetic on two broadcast operands.
#include <spool/tape.h>

#include "autograd/tape/sweep.h"
#include "devices/shortcuts.h"
#include "ops/elementwise/binary_op.h"
#include "ops/shared/families.h"

namespace spool {
namespace detail {
namespace {

struct AddOp : BinaryOp<AddOp, BinaryFn::add> {
  Tensor gradient(Tensor dy, const Backward& /*call*/, int /*input*/) const { return dy; }
};

struct SubOp : BinaryOp<SubOp, BinaryFn::sub> {
  Tensor gradient(Tensor dy, const Backward& call, int input) const {
    return input == 0 ? dy : -sum_to(std::move(dy), call.input_spec(1).shape);
  }
};

Tensor times_factor(Tensor dy, const Tensor& factor, bool is_constant) {
  // A constant 0 is a mask. Where both factors vary, as in sqrt(x * x), infinity times 0 is open.
  return is_constant ? masked_mul(std::move(dy), factor) : mul_or_zero(std::move(dy), factor);
}

/// The gradient of a broadcast factor of `shape`, from dy and the other factor. Their products are
/// summed while they are in cache.
struct MulGradOp {
  static constexpr const char* name = "mul_grad";
  Shape shape;
  bool other_is_constant;
  SPOOL_ATTRIBUTES(shape, other_is_constant);

  /// Those of the sum, if it runs over neighbouring axes in slices that fit a cache. Else empty.
  kernels::AxisExtents extents(const Tensor& dy) const {
    const kernels::Walk<1> walk = kernels::broadcast_walk(dy.shape(), shape);
    if (walk.rank < 2 || walk.rank > 3 || walk.strides[1][0] != 0) return {0};
    const int64_t inner = walk.rank == 3 ? walk.dims[2] : 1;
    return {walk.dims[1] * inner <= 1 << 17 ? walk.dims[0] : 0, walk.dims[1], inner};
  }

  TensorSpec infer(Inputs inputs) const { return with_shape(inputs[0].spec(), shape); }

  void forward(Forward& call) const {
    const Tensor& dy = call.input(0);
    const kernels::SumOfProducts sum{
        other_is_constant ? BinaryFn::masked_mul : BinaryFn::mul_or_zero,
        dy.dtype(),
        extents(dy),
        data_of(dy),
        data_of(call.input(1)),
        call.output_data()};
    if (!kernels::try_launch(call.device(), sum)) call.set_output(0, plain(dy, call.input(1)));
  }

  void batch(Examples& call) const {
    call.map([&](const std::vector<Tensor>& inputs) {
      return std::vector{plain(inputs[0], inputs[1])};
    });
  }

  void save(Save& call) const { call.all_inputs(); }

  void backward(Backward& call) const {
    backward_through(call, [&](const std::vector<Tensor>& inputs) {
      return std::vector{plain(inputs[0], inputs[1])};
    });
  }

  Tensor plain(const Tensor& dy, const Tensor& other) const {
    return sum_to(times_factor(dy, other, other_is_constant), shape);
  }
};

struct MulOp : BinaryOp<MulOp, BinaryFn::mul> {
  void save(Save& call) const { save_other_factor(call); }
  Tensor gradient(Tensor dy, const Backward& call, int input) const {
    const Tensor& other = call.input(1 - input);
    const Shape& shape = call.input_spec(input).shape;
    if (shape != dy.shape() && other.shape() == dy.shape() && dy.device().is_cpu()) {
      const MulGradOp summed{shape, !call.wants(1 - input)};
      if (summed.extents(dy).count() > 0) return apply_op(summed, std::move(dy), other);
    }
    return times_factor(std::move(dy), other, !call.wants(1 - input));
  }
};

struct MaskedMulOp : BinaryOp<MaskedMulOp, BinaryFn::masked_mul> {
  void save(Save& call) const { save_other_factor(call); }
  Tensor gradient(Tensor dy, const Backward& call, int input) const {
    return masked_mul(std::move(dy), call.input(1 - input));
  }
};

/// Its slope in `a` is `b` even where `a` is 0, which jvp relies on.
struct MulOrZeroOp : BinaryOp<MulOrZeroOp, BinaryFn::mul_or_zero> {
  void save(Save& call) const { save_other_factor(call); }
  Tensor gradient(Tensor dy, const Backward& call, int input) const {
    return input == 0 ? mul_or_zero(std::move(dy), call.input(1))
                      : masked_mul(call.input(0), std::move(dy));
  }
};

struct QuotientRule {
  void save(Save& call) const {
    call.input(1);
    if (call.wants(1)) call.output();
  }
  Tensor gradient(Tensor dy, const Backward& call, int input) const {
    if (input == 1) dy = -masked_mul(std::move(dy), call.output());
    return div_or_zero(std::move(dy), call.input(1));
  }
};

struct DivOp : BinaryOp<DivOp, BinaryFn::div>, QuotientRule {};

struct DivOrZeroOp : BinaryOp<DivOrZeroOp, BinaryFn::div_or_zero>, QuotientRule {};

/// Input 0 times the slope of input 1 to a fixed power, in one pass.
struct PowGradOp : BinaryOp<PowGradOp, BinaryFn::pow_grad> {
  double exponent;
  SPOOL_ATTRIBUTES(exponent);

  void forward(Forward& call) const { forward_binary(call, BinaryFn::pow_grad, exponent); }
  void save(Save& call) const { call.all_inputs(); }
  Tensor gradient(Tensor dy, const Backward& call, int input) const {
    if (input == 0) return apply_op(*this, std::move(dy), call.input(1));
    Tensor factor = masked_mul(masked_mul(std::move(dy), call.input(0)), exponent);
    return apply_op(PowGradOp{{}, exponent - 1}, std::move(factor), call.input(1));
  }
};

struct PowOp : BinaryOp<PowOp, BinaryFn::pow> {
  bool is_fixed = false;  ///< Whether the exponent was given as a number, which `number` repeats.
  double number = 0;
  SPOOL_ATTRIBUTES(is_fixed, number);

  void save(Save& call) const {
    call.all_inputs();
    if (call.wants(1)) call.output();
  }
  Tensor gradient(Tensor dy, const Backward& call, int input) const {
    const Tensor& base = call.input(0);
    const Tensor& exponent = call.input(1);
    if (input == 0 && is_fixed) return apply_op(PowGradOp{{}, number}, std::move(dy), base);
    if (input == 0)
      return mul_or_zero(std::move(dy), mul_or_zero(exponent, pow(base, exponent - 1)));
    // 0 to any positive power is 0, so the slope there is 0, not 0 times log(0).
    const Tensor flat = logical_and(equal(base, 0), exponent >= 0);
    return mul_or_zero(std::move(dy), call.output() * log(where(flat, 1, base)));
  }
};

struct Atan2Op : BinaryOp<Atan2Op, BinaryFn::atan2> {
  void save(Save& call) const { call.all_inputs(); }
  Tensor gradient(Tensor dy, const Backward& call, int input) const {
    Tensor slope = atan2_slope(call.input(1 - input), call.input(input));
    return mul_or_zero(std::move(dy), input == 0 ? std::move(slope) : -std::move(slope));
  }
};

/// With p = a / (a * a + b * b) and q likewise for b, p's slopes are q * q - p * p and -2 * p * q.
struct Atan2SlopeOp : BinaryOp<Atan2SlopeOp, BinaryFn::atan2_slope> {
  void save(Save& call) const { call.all_inputs(); }
  Tensor gradient(Tensor dy, const Backward& call, int input) const {
    const Tensor p = atan2_slope(call.input(0), call.input(1));
    const Tensor q = atan2_slope(call.input(1), call.input(0));
    return mul_or_zero(std::move(dy),
                       input == 0 ? masked_mul(q - p, q + p) : masked_mul(p, q) * -2);
  }
};

template <bool largest>
struct ExtremumOp : BinaryOp<ExtremumOp<largest>, largest ? BinaryFn::maximum : BinaryFn::minimum> {
  void save(Save& call) const {
    call.all_inputs();
    call.output();
  }
  Tensor gradient(Tensor dy, const Backward& call, int input) const {
    Tensor share = without_recording([&] {
      const Tensor won = ties(call.input(input), call.output());
      return won / (won + ties(call.input(1 - input), call.output()));
    });
    return mul_or_zero(std::move(share), std::move(dy));
  }
};

struct TiesOp : BinaryOp<TiesOp, BinaryFn::ties> {
  Tensor gradient(const Tensor& /*dy*/, const Backward& /*call*/, int /*input*/) const {
    return {};
  }
};

}  // namespace

OpTypes arithmetic_ops() {
  return op_types<AddOp, SubOp, MulOp, MulGradOp, MaskedMulOp, MulOrZeroOp, DivOp, DivOrZeroOp,
                  PowOp, PowGradOp, Atan2Op, Atan2SlopeOp, ExtremumOp<true>, ExtremumOp<false>,
                  TiesOp>();
}

Tensor masked_mul(Operand a, Operand b) { return apply_binary(MaskedMulOp{}, a, b); }
Tensor mul_or_zero(Operand a, Operand b) { return apply_binary(MulOrZeroOp{}, a, b); }
Tensor div_or_zero(Operand a, Operand b) { return apply_binary(DivOrZeroOp{}, a, b); }
Tensor atan2_slope(Operand a, Operand b) { return apply_binary(Atan2SlopeOp{}, a, b); }

Tensor ties(const Tensor& x, const Tensor& extreme) { return apply_op(TiesOp{}, x, extreme); }

}  // namespace detail

using detail::apply_binary;

Tensor operator+(Operand a, Operand b) { return apply_binary(detail::AddOp{}, a, b); }
Tensor operator-(Operand a, Operand b) { return apply_binary(detail::SubOp{}, a, b); }
Tensor operator*(Operand a, Operand b) { return apply_binary(detail::MulOp{}, a, b); }
Tensor operator/(Operand a, Operand b) { return apply_binary(detail::DivOp{}, a, b); }
Tensor atan2(Operand y, Operand x) { return apply_binary(detail::Atan2Op{}, y, x); }
Tensor maximum(Operand a, Operand b) { return apply_binary(detail::ExtremumOp<true>{}, a, b); }
Tensor minimum(Operand a, Operand b) { return apply_binary(detail::ExtremumOp<false>{}, a, b); }

Tensor pow(Operand base, Operand exponent) {
  using Access = detail::OperandAccess;
  const detail::PowOp op{{}, Access::is_number(exponent), Access::number(exponent).real()};
  return apply_binary(op, base, exponent);
}

// `x` is copied, not moved, so that it keeps its value if the op throws.
Tensor& operator+=(Tensor& x, Operand y) { return x = x + std::move(y); }
Tensor& operator-=(Tensor& x, Operand y) { return x = x - std::move(y); }
Tensor& operator*=(Tensor& x, Operand y) { return x = x * std::move(y); }
Tensor& operator/=(Tensor& x, Operand y) { return x = x / std::move(y); }

}  // namespace spool
