#include "autograd/op/primitives.h"

#include "autograd/op/registry.h"
#include "autograd/op/row_rule.h"
#include "autograd/op/views.h"
#include "core/fail.h"
#include "devices/backend.h"
#include "devices/kernels/elementwise.h"

namespace spool::detail {
namespace {

struct IdentityOp : NoAttributes {
  static constexpr const char* name = "identity";
  static constexpr bool is_linear = true;

  TensorSpec infer(Inputs inputs) const { return inputs[0].spec(); }
  void view(const Views& call) const { call.declare(0, call.inputs[0]); }
  void backward(Backward& call) const { call.add_gradient(0, call.take_grad()); }
};

struct AccumulateOp : NoAttributes {
  static constexpr const char* name = "accumulate";
  static constexpr unsigned overwritable_inputs = 0b11;

  TensorSpec infer(Inputs inputs) const {
    if (inputs[0].spec() != inputs[1].spec()) {
      fail(name, "gradients {} and {} differ in shape or dtype", inputs[0].spec(),
           inputs[1].spec());
    }
    return inputs[0].spec();
  }

  RowRule row_rule(Inputs /*inputs*/) const { return elementwise_rule; }

  void forward(Forward& call) const {
    const DType dtype = call.output_spec().dtype;
    const int64_t count = call.output_spec().shape.numel();
    const Device device = call.device();
    const auto add = [&](DType as, const void* a, const void* b, void* y) {
      kernels::Binary kernel{kernels::BinaryFn::add, as, {}, a, b, y};
      kernel.walk.append(count, {1, 1});
      kernels::launch(device, kernel);
    };
    const void* a = TensorAccess::data(call.input(0));
    const void* b = TensorAccess::data(call.input(1));
    if (!is_half_float(dtype)) {
      add(dtype, a, b, call.output_data());
      return;
    }
    // f16 and bf16 have no arithmetic of their own.
    const Scratch<float> wide(2 * count, TensorAccess::memory(call.input(0)));
    kernels::launch(device, kernels::Cast{dtype, DType::f32, count, a, wide.data()});
    kernels::launch(device, kernels::Cast{dtype, DType::f32, count, b, wide.data() + count});
    add(DType::f32, wide.data(), wide.data() + count, wide.data());
    kernels::launch(device,
                    kernels::Cast{DType::f32, dtype, count, wide.data(), call.output_data()});
  }

  void backward(Backward& call) const {
    call.add_gradient(0, call.grad());
    call.add_gradient(1, call.take_grad());
  }
};

struct FillOp {
  static constexpr const char* name = "full";
  TensorSpec spec;
  uint64_t bits;
  SPOOL_ATTRIBUTES(spec, bits);

  TensorSpec infer(Inputs /*inputs*/) const { return spec; }
  RowRule row_rule(Inputs /*inputs*/) const { return elementwise_rule; }
  void forward(Forward& call) const {
    kernels::launch(spec.device, kernels::Fill{spec.dtype, call.output_spec().shape.numel(), bits,
                                               call.output_data()});
  }
};

}  // namespace

OpTypes primitive_ops() { return op_types<IdentityOp, AccumulateOp, FillOp>(); }

Tensor identity(Tensor x) { return apply_op(IdentityOp{}, std::move(x)); }

Tensor add_alike(Tensor a, Tensor b) {
  return apply_op(AccumulateOp{}, std::move(a), std::move(b));
}

Tensor filled(const TensorSpec& spec, Scalar value) {
  return apply_op(FillOp{spec, element_bits(FillOp::name, value, spec.dtype)});
}

}  // namespace spool::detail
