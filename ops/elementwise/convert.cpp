// Changes of dtype and of device.
#include <spool/math.h>

#include "devices/kernels/elementwise.h"
#include "ops/shared/checks.h"
#include "ops/shared/families.h"

namespace spool {
namespace detail {
namespace {

struct CastOp {
  static constexpr const char* name = "cast";
  DType dtype;
  SPOOL_ATTRIBUTES(dtype);

  TensorSpec infer(Inputs inputs) const { return {inputs[0].shape(), dtype, inputs[0].device()}; }

  void view(const Views& call) const { view_if_unchanged(call); }

  RowRule row_rule(Inputs /*inputs*/) const { return elementwise_rule; }

  void forward(Forward& call) const {
    const Tensor& x = call.input(0);
    kernels::launch(call.device(),
                    kernels::Cast{x.dtype(), dtype, x.numel(), data_of(x), call.output_data()});
  }

  void backward(Backward& call) const {
    call.add_gradient(0, cast(call.take_grad(), call.input_spec(0).dtype));
  }
};

struct TransferOp {
  static constexpr const char* name = "to";
  Device device;
  SPOOL_ATTRIBUTES(device);

  TensorSpec infer(Inputs inputs) const { return {inputs[0].shape(), inputs[0].dtype(), device}; }

  void view(const Views& call) const { view_if_unchanged(call); }

  void forward(Forward& call) const {
    TensorAccess::copy_values(call.input(0), call.output_data(), kernels::backend(device).memory());
  }

  void batch(Examples& call) const { call.apply(*this); }

  void backward(Backward& call) const {
    call.add_gradient(0, to(call.take_grad(), call.input_spec(0).device));
  }
};

}  // namespace

OpTypes convert_ops() { return op_types<CastOp, TransferOp>(); }

}  // namespace detail

Tensor cast(Tensor x, DType dtype) { return apply_op(detail::CastOp{dtype}, std::move(x)); }

Tensor to(Tensor x, Device device) { return apply_op(detail::TransferOp{device}, std::move(x)); }

}  // namespace spool
