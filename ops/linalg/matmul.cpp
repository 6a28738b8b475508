#include "devices/kernels/matmul.h"

#include <spool/arrange.h>
#include <spool/linalg.h>

#include "autograd/op/dispatch.h"
#include "autograd/op/exact_products.h"
#include "ops/arrange/strided.h"
#include "ops/linalg/matmul.h"
#include "ops/shared/building_blocks.h"
#include "ops/shared/families.h"
#include "ops/shared/matrix_shapes.h"

namespace spool {
namespace detail {
namespace {

/// a b, plus a bias if there is a third input. Each operand has the result's batch dims or none;
/// `matmul` and `linear` see to that, and to the checks.
struct MatmulOp {
  static constexpr const char* name = "matmul";
  bool transpose_a = false;
  bool transpose_b = false;
  bool fuse_relu = false;
  bool masked = false;
  Precision precision = Precision::f32;
  SPOOL_ATTRIBUTES(transpose_a, transpose_b, fuse_relu, masked, precision);

  TensorSpec infer(Inputs inputs) const {
    const Tensor& a = inputs[0];
    const Tensor& b = inputs[1];
    const Shape batch = batch_dims((a.rank() > 2 ? a : b).shape());
    return with_shape(a.spec(),
                      matrices(batch, a.dim(transpose_a ? -1 : -2), b.dim(transpose_b ? -2 : -1)));
  }

  void forward(Forward& call) const {
    const TensorSpec& y = call.output_spec();
    const Tensor bias = call.input_count() > 2 ? call.input(2) : Tensor();
    const int64_t m = y.shape[-2];
    const int64_t n = y.shape[-1];
    const int64_t k = call.input(0).dim(transpose_a ? -2 : -1);
    if (k > 0) {
      kernels::launch(
          y.device,
          kernels::Matmul{y.dtype, y.shape.numel() / (m * n), m, n, k,
                          operand(call.input(0), transpose_a), operand(call.input(1), transpose_b),
                          call.output_data(), data_of(bias), fuse_relu, masked,
                          ExactProducts::granted(precision, y.dtype), ForwardAccess::kept(call)});
    } else {
      fill_with_bias(call, fuse_relu);
    }
  }

  void batch(Examples& call) const {
    const Shape& y = call.output_shape();
    if (call.input_count() > 2 && call.maps_any(0b110)) {
      MatmulOp product = *this;
      product.fuse_relu = false;
      return call.map([&](const std::vector<Tensor>& inputs) {
        Tensor sum = apply_op(product, inputs[0], inputs[1]) + inputs[2];
        return std::vector{fuse_relu ? relu(std::move(sum)) : sum};
      });
    }
    // An outer product, as a sample's weight gradient is, only waits for memory.
    if (y.rank() == 2 && call.shape(0).numel() == y[0] && y.numel() > 0 &&
        call.input_count() == 2 && !fuse_relu) {
      const Tensor column = reshape(call.take(0), {-1, y[0], 1});
      const Tensor row = reshape(call.take(1), {-1, 1, y[1]});
      return call.give(masked ? masked_mul(column, row) : column * row);
    }
    // With one operand shared, the examples are more rows or columns of a single product.
    if (!call.is_mapped(1)) return call.apply_merged(*this, 0, transpose_a ? -1 : -2, -2);
    if (!call.is_mapped(0)) return call.apply_merged(*this, 1, transpose_b ? -2 : -1, -1);
    const Shape all = with_examples(call.count(), batch_dims(y));
    call.give(apply_op(*this, with_batch(call.take_aligned(0), all),
                       with_batch(call.take_aligned(1), all)));
  }

  void save(Save& call) const {
    save_other_factor(call);
    if (fuse_relu) call.output();
  }

  void backward(Backward& call) const {
    const Tensor dy = fuse_relu ? relu_grad(call.take_grad(), call.output()) : call.take_grad();
    const auto give = [&](int input, Tensor value) {
      call.add_gradient(input, sum_to(std::move(value), call.input_spec(input).shape));
    };
    if (call.wants(0)) {
      const Tensor& b = call.input(1);
      give(0,
           transpose_a ? gradient(b, transpose_b, dy, true) : gradient(dy, false, b, !transpose_b));
    }
    if (call.wants(1)) {
      const Tensor& a = call.input(0);
      give(1,
           transpose_b ? gradient(dy, true, a, transpose_a) : gradient(a, !transpose_a, dy, false));
    }
    if (call.input_count() > 2 && call.wants(2)) give(2, dy);
  }

  Tensor gradient(const Tensor& a, bool a_transposed, const Tensor& b, bool b_transposed) const {
    return apply_op(MatmulOp{.transpose_a = a_transposed,
                             .transpose_b = b_transposed,
                             .masked = true,
                             .precision = precision},
                    a, b);
  }

  static kernels::Matmul::Operand operand(const Tensor& x, bool transposed) {
    return {data_of(x), transposed, x.rank() > 2 ? x.dim(-2) * x.dim(-1) : 0};
  }
};

/// x [..., k] times the matrix `weight`, as one product of all x's rows.
Tensor multiply_rows(const MatmulOp& op, const Tensor& x, const Tensor& weight,
                     const Tensor& bias = {}) {
  const auto multiply = [&](const Tensor& rows) {
    return bias.defined() ? apply_op(op, rows, weight, bias) : apply_op(op, rows, weight);
  };
  if (x.rank() == 2) return multiply(x);
  Ints result = leading_dims(x.shape(), x.rank() - 1);
  const int64_t rows = Shape(result).numel();
  result.push_back(weight.dim(1));
  return reshape(multiply(reshape(x, {rows, x.dim(-1)})), result);
}

Tensor multiply_matrices(const MatmulOp& op, const Tensor& a, const Tensor& b) {
  if (b.rank() == 2) return multiply_rows(op, a, b);
  const Shape batch = broadcast_shapes(MatmulOp::name, a.shape(), b.shape(), 2);
  return apply_op(op, a.rank() == 2 ? a : with_batch(a, batch), with_batch(b, batch));
}

}  // namespace

OpTypes matmul_ops() { return op_types<MatmulOp>(); }

Tensor batched_product(const Tensor& a, const Tensor& b, const ProductForm& form) {
  return apply_op(MatmulOp{.transpose_b = form.transpose_b, .masked = form.masked}, a, b);
}

void fill_with_bias(Forward& call, bool fuses_relu) {
  if (call.input_count() < 3) return fill_output(call, 0);
  const Tensor bias = fuses_relu ? relu(call.input(2)) : call.input(2);
  start_from(broadcast_to(bias, call.output_spec().shape), call.output_data());
}

}  // namespace detail

Tensor matmul(const Tensor& a, const Tensor& b) { return matmul(a, b, {}); }

Tensor matmul(const Tensor& a, const Tensor& b, const MatmulOptions& options) {
  constexpr const char* op = "matmul";
  detail::require_same_dtype(op, a, b);
  detail::require_float(op, a);
  if (a.rank() == 0 || b.rank() == 0) {
    detail::fail(op,
                 "each operand needs rank 1 or more, but the shapes are {} and {}; scale with *",
                 a.shape(), b.shape());
  }
  const int64_t inner = b.dim(b.rank() == 1 ? 0 : -2);
  if (a.dim(-1) != inner) {
    detail::fail(op,
                 "shapes {} and {} do not go together: the first has {} columns and the second {} "
                 "rows; does one need a transpose?",
                 a.shape(), b.shape(), a.dim(-1), inner);
  }
  const detail::MatmulOp product{.precision = options.precision};
  if (b.rank() == 1) return squeeze(detail::multiply_rows(product, a, unsqueeze(b, 1)), -1);
  if (a.rank() == 1) return squeeze(detail::multiply_matrices(product, unsqueeze(a, 0), b), -2);
  return detail::multiply_matrices(product, a, b);
}

Tensor linear(const Tensor& x, const Tensor& weight, const LinearOptions& options) {
  constexpr const char* op = "linear";
  detail::require_same_dtype(op, x, weight);
  detail::require_float(op, x);
  if (x.rank() == 0 || weight.rank() != 2) {
    detail::fail(op, "input {} and weight {} have the wrong rank; they are [..., in] and [in, out]",
                 x.shape(), weight.shape());
  }
  if (x.dim(-1) != weight.dim(0)) {
    detail::fail(op,
                 "input of shape {} has {} features but the weight {} expects {}; a weight is "
                 "[in, out], and an image needs flatten(x, 1)",
                 x.shape(), x.dim(-1), weight.shape(), weight.dim(0));
  }
  if (options.bias.defined()) {
    detail::require_same_dtype(op, x, options.bias);
    if (options.bias.shape() != Shape(weight.dim(1))) {
      detail::fail(op, "the bias has shape {} but the weight {} needs [{}]", options.bias.shape(),
                   weight.shape(), weight.dim(1));
    }
  }
  const detail::MatmulOp product{.fuse_relu = options.activation == Activation::relu,
                                 .precision = options.precision};
  return detail::activate(detail::multiply_rows(product, x, weight, options.bias),
                          product.fuse_relu ? Activation::none : options.activation);
}

}  // namespace spool
