#include "devices/kernels/softmax.h"

#include <spool/normalize.h>
#include <spool/reduce.h>

#include "autograd/tape/sweep.h"
#include "ops/shared/building_blocks.h"
#include "ops/shared/checks.h"
#include "ops/shared/families.h"

namespace spool {
namespace detail {
namespace {

/// Takes softmax's result and its cotangent.
struct SoftmaxGradOp {
  static constexpr const char* name = "softmax_grad";
  static constexpr unsigned overwritable_inputs = 0b10;
  int axis;
  bool is_log;
  SPOOL_ATTRIBUTES(axis, is_log);

  TensorSpec infer(Inputs inputs) const { return inputs[0].spec(); }

  RowRule row_rule(Inputs /*inputs*/) const { return rule_along(axis); }

  void forward(Forward& call) const {
    const Tensor& y = call.input(0);
    kernels::launch(
        y.device(),
        kernels::SoftmaxGrad{y.dtype(), kernels::extents_around(y.shape(), axis, axis), is_log,
                             data_of(y), data_of(call.input(1)), call.output_data()});
  }

  void batch(Examples& call) const { call.apply(SoftmaxGradOp{axis + 1, is_log}); }

  void save(Save& call) const { call.all_inputs(); }

  void backward(Backward& call) const {
    backward_through(call, [&](const std::vector<Tensor>& inputs) {
      const Tensor& y = inputs[0];
      const Tensor& dy = inputs[1];
      const auto total = [&](const Tensor& terms) { return sum(terms, axis, {.keepdims = true}); };
      return std::vector{is_log ? dy - masked_mul(exp(y), total(dy))
                                : masked_mul(y, dy - total(masked_mul(y, dy)))};
    });
  }
};

template <bool is_log>
struct SoftmaxOp {
  static constexpr const char* name = is_log ? "log_softmax" : "softmax";
  int64_t axis;
  SPOOL_ATTRIBUTES(axis);

  TensorSpec infer(Inputs inputs) const {
    require_float(name, inputs[0]);
    resolve_axis(name, axis, inputs[0].rank());
    return inputs[0].spec();
  }

  RowRule row_rule(Inputs inputs) const {
    return rule_along(resolve_axis(name, axis, inputs[0].rank()));
  }

  void forward(Forward& call) const {
    const Tensor& x = call.input(0);
    const int along = resolve_axis(name, axis, x.rank());
    kernels::launch(x.device(),
                    kernels::Softmax{x.dtype(), kernels::extents_around(x.shape(), along, along),
                                     is_log, data_of(x), call.output_data()});
  }

  void batch(Examples& call) const { call.apply(SoftmaxOp{behind_examples(axis)}); }

  void save(Save& call) const { call.output(); }

  void backward(Backward& call) const {
    const SoftmaxGradOp op{resolve_axis(name, axis, call.output().rank()), is_log};
    call.add_gradient(0, apply_op(op, call.output(), call.take_grad()));
  }
};

}  // namespace

OpTypes softmax_ops() { return op_types<SoftmaxOp<false>, SoftmaxOp<true>, SoftmaxGradOp>(); }

}  // namespace detail

Tensor softmax(const Tensor& x, int64_t axis) {
  return apply_op(detail::SoftmaxOp<false>{axis}, x);
}
Tensor log_softmax(const Tensor& x, int64_t axis) {
  return apply_op(detail::SoftmaxOp<true>{axis}, x);
}

}  // namespace spool
