// Elementwise ops. Operands broadcast as in NumPy and must share a dtype. Arithmetic, comparisons,
// abs, sign, relu, maximum, minimum and clamp take integers too; the rest take f32 and f64.
// An upstream gradient of 0 gives 0 at any slope, even an infinite or NaN one.
#pragma once

#include <spool/tensor.h>

namespace SPOOL_API spool {

namespace detail {
struct OperandAccess;
}

/// A Tensor, or a C++ number that adopts the dtype and device of the other operand. One operand
/// must be a Tensor.
class Operand {
 public:
  Operand(const Tensor& x) : tensor_(x) {}
  Operand(Tensor&& x) : tensor_(std::move(x)) {}
  template <class T>
    requires std::is_arithmetic_v<T>
  Operand(T number) : number_(number), is_number_(true) {}

 private:
  friend struct detail::OperandAccess;

  Tensor tensor_;
  Scalar number_ = 0;
  bool is_number_ = false;
};

/// Integers wrap.
Tensor operator+(Operand a, Operand b);
Tensor operator-(Operand a, Operand b);
Tensor operator*(Operand a, Operand b);
/// Floating only.
Tensor operator/(Operand a, Operand b);
Tensor operator-(Tensor x);

/// These rebind `x`; its old value does not change.
Tensor& operator+=(Tensor& x, Operand y);
Tensor& operator-=(Tensor& x, Operand y);
Tensor& operator*=(Tensor& x, Operand y);
Tensor& operator/=(Tensor& x, Operand y);

Tensor pow(Operand base, Operand exponent);
/// The angle of the point (x, y), from -pi to pi. The gradient at the origin is 0.
Tensor atan2(Operand y, Operand x);
/// A NaN wins, and a tie splits the gradient evenly.
Tensor maximum(Operand a, Operand b);
Tensor minimum(Operand a, Operand b);
/// The gradient goes to `x` wherever it is not beyond a bound. `low` must not be above `high`.
Tensor clamp(Tensor x, Scalar low, Scalar high);

/// Comparisons give bool.
Tensor operator<(Operand a, Operand b);
Tensor operator<=(Operand a, Operand b);
Tensor operator>(Operand a, Operand b);
Tensor operator>=(Operand a, Operand b);
Tensor equal(Operand a, Operand b);
Tensor not_equal(Operand a, Operand b);
Tensor is_nan(Tensor x);
Tensor is_finite(Tensor x);

/// On bool tensors.
Tensor logical_and(const Tensor& a, const Tensor& b);
Tensor logical_or(const Tensor& a, const Tensor& b);
Tensor logical_not(const Tensor& x);

/// `a` where the bool `condition` holds and `b` elsewhere, in any dtype. Two numbers give f32.
Tensor where(const Tensor& condition, Operand a, Operand b);

/// The gradient at 0 is 0.
Tensor abs(Tensor x);
/// -1, 0 or 1, and NaN stays NaN. No gradient passes through it or the next three.
Tensor sign(Tensor x);
Tensor floor(Tensor x);
Tensor ceil(Tensor x);
/// To the nearest whole number, and a half to the even one.
Tensor round(Tensor x);

/// As in <cmath>: an argument outside a function's domain gives NaN, not an error.
Tensor square(const Tensor& x);
Tensor sqrt(Tensor x);
Tensor exp(Tensor x);
Tensor expm1(Tensor x);
Tensor log(Tensor x);
Tensor log1p(Tensor x);
Tensor sin(Tensor x);
Tensor cos(Tensor x);
Tensor tan(Tensor x);
Tensor asin(Tensor x);
Tensor acos(Tensor x);
Tensor atan(Tensor x);
Tensor tanh(Tensor x);
Tensor erf(Tensor x);

/// The gradient at 0 is 0, and NaN stays NaN.
Tensor relu(Tensor x);
/// `x` where it is positive, and `slope` times it elsewhere. The dtype must hold `slope`.
Tensor leaky_relu(const Tensor& x, double slope = 0.01);
/// 1 / (1 + exp(-x)).
Tensor sigmoid(Tensor x);
/// log(1 + exp(x)), without overflow.
Tensor softplus(Tensor x);
/// x * sigmoid(x).
Tensor silu(Tensor x);
/// The exact form, with erf.
Tensor gelu(Tensor x);

/// What conv, linear and batch_norm can apply to their result. relu runs inside their kernels.
enum class Activation : uint8_t { none, relu, tanh, sigmoid, silu, gelu };

/// Floats truncate and saturate on their way to an integer, with NaN as 0; integers wrap.
/// Gradients pass between floating dtypes.
Tensor cast(Tensor x, DType dtype);

/// `x` on `device`: a copy, unless it is there already. Gradients come back.
Tensor to(Tensor x, Device device);

}  // namespace spool
