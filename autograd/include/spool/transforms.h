// Derivatives of functions. Each form takes one tensor or a vector of them, and answers in kind.
// An input that the result does not depend on, or that is not floating, gets zeros. An undefined
// cotangent for a pullback, or tangent, stands for zeros.
#pragma once

#include <spool/function.h>

#include <optional>

namespace SPOOL_API spool {

/// The gradient of `f`, as a function of the same inputs: `grad(f)(x)`, `grad(f)({a, b})`.
/// `f` gives one tensor, of one element unless there is a `cotangent` of its shape.
Function grad(const Function& f, const Tensor& cotangent = {});

/// What `value_and_grad` returns.
class ValueAndGrad {
 public:
  std::pair<Tensor, Tensor> operator()(const Tensor& x) const;
  std::pair<Tensor, std::vector<Tensor>> operator()(const std::vector<Tensor>& inputs) const;

 private:
  friend ValueAndGrad value_and_grad(const Function& f, const Tensor& cotangent);

  ValueAndGrad(const Function& f, Tensor cotangent) : f_(f), cotangent_(std::move(cotangent)) {}

  Function f_;
  Tensor cotangent_;
};

/// As `grad`, with the value too: `auto [y, dx] = value_and_grad(f)(x)`.
ValueAndGrad value_and_grad(const Function& f, const Tensor& cotangent = {});

/// The value of `f` and its pullback, which maps output cotangents to input gradients and can be
/// called any number of times: `auto [y, pullback] = vjp(f, x)`.
std::pair<Tensor, Function> vjp(const Function& f, const Tensor& x);
std::pair<std::vector<Tensor>, Function> vjp(const Function& f, const std::vector<Tensor>& inputs);

/// The value of `f` and its derivative along the tangents, in one forward pass that keeps no
/// tape. Throws if a gradient rule on the way is not itself differentiable.
std::pair<Tensor, Tensor> jvp(const Function& f, const Tensor& x, const Tensor& tangent);
std::pair<std::vector<Tensor>, std::vector<Tensor>> jvp(const Function& f,
                                                        const std::vector<Tensor>& inputs,
                                                        const std::vector<Tensor>& tangents);

/// In `in_axes`, marks an input that every example shares.
inline constexpr std::nullopt_t unmapped = std::nullopt;

/// Each list has an entry for each tensor, or one for all. Without any, the examples are on axis 0.
struct VmapOptions {
  detail::NamedFields named = {};
  std::vector<std::optional<int64_t>> in_axes = {};
  std::vector<int64_t> out_axes = {};
};

/// A function of one example, as a function of many: `vmap(grad(f))(xs)` stacks the gradient at
/// each row of `xs`. `f` runs once, so it cannot read or store a value that differs between
/// examples. Each example gets its own numbers from a Generator that `f` did not make.
Function vmap(const Function& f, const VmapOptions& options = {});

/// `f` with `gradient` as its rule. `gradient` takes the inputs, then the outputs, then the
/// outputs' cotangents, and gives a gradient for each input (an undefined Tensor for none):
/// `custom_gradient(f, [](Tensor x, Tensor y, Tensor dy) { return dy * y; })`.
/// Throws if `f` uses a tracked tensor that is not one of its inputs. Here and in `recompute`, a
/// gradient that reaches a tensor which left `f` through a capture is refused: return that tensor.
Function custom_gradient(const Function& f, const Function& gradient);

/// `f`, but keeping none of its intermediate results: it runs again during the backward pass, so
/// whatever it captures must still be alive then. The second run finds parameters, generators,
/// optimisers and loaders as the first did, and changes none of them. If it gives another result,
/// the gradient is refused. Inside `vmap` and `jvp` it is plain `f`.
Function recompute(const Function& f);

}  // namespace spool
