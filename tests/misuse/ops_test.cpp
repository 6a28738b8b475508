// Every op but the window and block ops, with hostile arguments.
#include "tests/misuse/sweep.h"

namespace spool::testing {
namespace {

Tensor cube(Arguments& a) { return a.floats({2, 3, 4}); }
Tensor mask(Arguments& a) { return a.tensor(random_tensor({2, 3, 4}, 1) > 0); }
Tensor labels(Arguments& a) { return a.tensor(tensor<int64_t>({0, 1, 1, 0, 1, 0}, {2, 3})); }
Tensor definite(Arguments& a) { return a.tensor(broadcast_to(eye(4) + 1, {2, 4, 4})); }
Tensor per_channel(Arguments& a) { return a.floats({4}); }

TensorOptions placing(Arguments& a) { return {.dtype = a.dtype(), .device = a.device()}; }
IntegerOptions counting(Arguments& a) {
  return {.dtype = a.one_of({DType::i64, DType::u8, DType::boolean, DType::f16}),
          .device = a.device()};
}
ReduceOptions keeping(Arguments& a) { return {.keepdims = a.flag()}; }
Reduction reduction(Arguments& a) {
  return a.one_of({Reduction::mean, Reduction::sum, Reduction::none});
}
Activation activation(Arguments& a) {
  return a.one_of({Activation::none, Activation::relu, Activation::gelu});
}
BatchNormOptions norming(Arguments& a) {
  return {.channel_axis = a.axis(-1), .eps = a.setting(1e-5), .activation = activation(a)};
}

/// For a function that would not touch the elements of a tensor on a missing device.
Tensor read(const Tensor& x) { return to(x, Device::cpu()); }

Tensor updated(Tensor& (*update)(Tensor&, Operand), Tensor x, const Tensor& y) {
  return update(x, y);
}

SWEEP(full(a.shape({3, 4}), a.number(2), placing(a)))
SWEEP(zeros(a.shape({3, 4}), placing(a)))
SWEEP(ones(a.shape({3, 4}), placing(a)))
SWEEP(full_like(cube(a), a.integer(2)))
SWEEP(zeros_like(cube(a)))
SWEEP(ones_like(cube(a)))
SWEEP(arange(a.size(9), placing(a)))
SWEEP(linspace(a.setting(0), a.setting(1), a.size(9), placing(a)))
SWEEP(eye(a.size(4), placing(a)))
SWEEP(tensor(cube(a).to_vector<float>(), a.shape({6, 4})))
SWEEP(tensor(labels(a).to_vector<bool>(), a.shape({6})))
SWEEP(scalar(a.floats({1, 1}).item()))
SWEEP(scalar(std::ssize(to_string(a.bias({2, 3, 4})))))
SWEEP(scalar(read(cube(a)).dim(a.axis(1))))

SWEEP(read(reshape(cube(a), a.integers({6, -1}))))
SWEEP(read(flatten(cube(a), a.axis(1))))
SWEEP(read(squeeze(a.floats({3, 1, 4}), a.axis(1))))
SWEEP(read(unsqueeze(cube(a), a.axis(1))))
SWEEP(read(transpose(cube(a))))
SWEEP(read(transpose(cube(a), a.axes({2, 0, 1}))))
SWEEP(read(flip(cube(a), a.axes({0, 2}))))
SWEEP(read(broadcast_to(a.floats({3, 1}), a.shape({2, 3, 4}))))
SWEEP(concat({cube(a), cube(a)}, a.axis(1)))
SWEEP(stack({cube(a), cube(a)}, a.axis(1)))
SWEEP(read(split(cube(a), a.size(2), a.axis(2)).back()))
SWEEP(read(split_sizes(cube(a), {a.size(1), a.size(3)}, a.axis(2)).back()))
SWEEP(read(slice(cube(a), a.integers({0, 1}), a.integers({2, 3}), a.sizes({1, 2}))))
SWEEP(slice_update(cube(a), a.floats({1, 2, 2}), a.sizes({1, 1, 1})))
SWEEP(read(pad(cube(a), a.margins({0, 1, 1}), a.number(0))))
SWEEP(take(cube(a), labels(a), a.axis(1)))
SWEEP(take_along_axis(a.floats({2, 4}), labels(a), a.axis(1)))
SWEEP(scatter_add(a.floats({2, 4}), labels(a), cube(a), a.axis(0)))
SWEEP(read(tril(cube(a), a.integer(0))))
SWEEP(read(triu(cube(a), a.integer(0))))
SWEEP(read(sort(cube(a), a.axis(1), {.descending = a.flag()}).values))
SWEEP(read(argsort(a.floats({2, 70}), a.axis(1))))
SWEEP(read(top_k(cube(a), a.size(2), a.axis(1), {.largest = a.flag()}).values))
SWEEP(one_hot(labels(a), a.size(3), a.dtype()))

SWEEP(cube(a) + cube(a))
SWEEP(cube(a) - per_channel(a))
SWEEP(cube(a) * a.number(2))
SWEEP(a.integer(2) / cube(a))
SWEEP(labels(a) * a.integer(2) - labels(a) + a.number(1))
SWEEP(updated(a.one_of({&operator+=, &operator-=, &operator*=, &operator/=}), cube(a), cube(a)))
SWEEP(a.one_of<Tensor (*)(Operand, Operand)>({pow, atan2, maximum, minimum, equal, not_equal, operator<,
                                              operator<=, operator>, operator>= })(cube(a), cube(a)))
SWEEP(pow(cube(a), a.number(2)))
SWEEP(clamp(cube(a), a.setting(0), a.setting(1)))
SWEEP(logical_and(mask(a), mask(a)))
SWEEP(logical_or(mask(a), mask(a)))
SWEEP(logical_not(mask(a)))
SWEEP(where(mask(a), cube(a), cube(a)))
SWEEP(where(mask(a), a.number(1), a.integer(0)))
SWEEP(-cube(a))
SWEEP(is_nan(cube(a)))
SWEEP(is_finite(cube(a)))
SWEEP(abs(cube(a)))
SWEEP(sign(cube(a)))
SWEEP(floor(cube(a)))
SWEEP(ceil(cube(a)))
SWEEP(round(cube(a)))
SWEEP(square(cube(a)))
SWEEP(sqrt(cube(a)))
SWEEP(exp(cube(a)))
SWEEP(expm1(cube(a)))
SWEEP(log(cube(a)))
SWEEP(log1p(cube(a)))
SWEEP(sin(cube(a)))
SWEEP(cos(cube(a)))
SWEEP(a.one_of<Tensor (*)(Tensor)>({tan, asin, acos, atan})(cube(a)))
SWEEP(tanh(cube(a)))
SWEEP(erf(cube(a)))
SWEEP(relu(cube(a)))
SWEEP(leaky_relu(cube(a), a.setting(0.1)))
SWEEP(sigmoid(cube(a)))
SWEEP(softplus(cube(a)))
SWEEP(silu(cube(a)))
SWEEP(gelu(cube(a)))
SWEEP(read(cast(cube(a), a.dtype())))
SWEEP(read(to(cube(a), a.device())))
SWEEP(read(detach(cube(a))))

SWEEP(read(sum(cube(a))))
SWEEP(read(mean(cube(a))))
SWEEP(read(max(cube(a))))
SWEEP(read(min(cube(a))))
SWEEP(variance(cube(a)))
SWEEP(logsumexp(cube(a)))
SWEEP(read(sum(cube(a), a.axes({0, 2}), keeping(a))))
SWEEP(read(mean(cube(a), a.axes({0, 2}), keeping(a))))
SWEEP(read(max(cube(a), a.axes({0, 2}), keeping(a))))
SWEEP(read(min(cube(a), a.axes({0, 2}), keeping(a))))
SWEEP(variance(cube(a), a.axes({0, 2}), {.keepdims = a.flag(), .correction = a.setting(1)}))
SWEEP(logsumexp(cube(a), a.axes({0, 2}), keeping(a)))
SWEEP(read(any(mask(a), a.axes({0, 2}), keeping(a))))
SWEEP(read(all(mask(a), a.axes({0, 2}), keeping(a))))
SWEEP(argmax(cube(a), a.axis(1), keeping(a)))
SWEEP(argmin(cube(a), a.axis(1), keeping(a)))
SWEEP(cumsum(cube(a), a.axis(1)))

SWEEP(matmul(cube(a), a.floats({2, 4, 3})))
SWEEP(linear(cube(a), a.floats({4, 5}), {.bias = a.bias({5}), .activation = activation(a)}))
SWEEP(solve(definite(a), a.floats({2, 4, 3})))
SWEEP(inverse(definite(a)))
SWEEP(cholesky(definite(a)))
SWEEP(logdet(definite(a)))

SWEEP(softmax(cube(a), a.axis(-1)))
SWEEP(log_softmax(cube(a), a.axis(-1)))
SWEEP(cross_entropy(cube(a), labels(a),
                    {.reduction = reduction(a), .label_smoothing = a.setting(0)}))
SWEEP(cross_entropy(cube(a), cube(a), {.reduction = reduction(a), .label_smoothing = a.setting(0)}))
SWEEP(cross_entropy(cube(a), labels(a),
                    {.reduction = reduction(a),
                     .label_smoothing = a.setting(0.1),
                     .class_weights = abs(a.bias({4})),
                     .ignore_index = a.integer(1),
                     .class_axis = a.axis(-1)}))
SWEEP(binary_cross_entropy_with_logits(cube(a), cube(a), {.pos_weight = abs(a.bias({4}))}))
SWEEP(mse_loss(cube(a), cube(a), {.reduction = reduction(a)}))
SWEEP(l1_loss(cube(a), cube(a), {.reduction = reduction(a)}))
SWEEP(huber_loss(cube(a), cube(a), {.reduction = reduction(a), .delta = a.setting(1)}))
SWEEP(binary_cross_entropy_with_logits(cube(a), cube(a), {.reduction = reduction(a)}))

SWEEP(batch_norm(cube(a), per_channel(a), per_channel(a), norming(a)))
SWEEP(batch_norm_inference(cube(a), per_channel(a), per_channel(a), per_channel(a), per_channel(a),
                           norming(a)))
SWEEP(layer_norm(cube(a), a.floats({3, 4}), a.floats({3, 4}), {.eps = a.setting(1e-5)}))
SWEEP(group_norm(cube(a), a.size(2), per_channel(a), per_channel(a),
                 {.channel_axis = a.axis(-1), .eps = a.setting(1e-5)}))
SWEEP(read(local_response_norm(
    cube(a), a.size(3),
    {.channel_axis = a.axis(-1), .alpha = a.setting(1), .beta = a.setting(1), .k = a.setting(1)})))

SWEEP(Generator(1).categorical(cube(a), a.size(2)))
SWEEP(Generator(1).uniform(a.shape({3, 4}), a.setting(0), a.setting(1), placing(a)))
SWEEP(Generator(1).normal(a.shape({3, 4}), a.setting(0), a.setting(1), placing(a)))
SWEEP(Generator(1).integers(a.shape({3, 4}), a.integer(0), a.integer(5), counting(a)))
SWEEP(Generator(1).permutation(a.size(9), counting(a)))
SWEEP(Generator(Parameter("state", a.tensor(tensor<int64_t>({1, 2}))), a.integer(0)).normal({9}))
SWEEP(read(dropout(cube(a), a.setting(0.5), Generator(1))))

template <class Measure>
Measure after(Measure measure, const Tensor& scores, const Tensor& truth) {
  measure.add(scores, truth);
  return measure;
}

SWEEP(scalar(
    after(Accuracy({.top_k = a.size(2), .ignore_index = a.integer(1), .class_axis = a.axis(-1)}),
          cube(a), labels(a))
        .value()))
SWEEP(after(ConfusionMatrix(a.size(4)), cube(a), labels(a)).counts())
SWEEP(
    after(ConfusionMatrix(a.tensor(eye(2, {.dtype = DType::i64}))), labels(a), labels(a)).counts())
SWEEP(scalar(after(RocAuc(), a.floats({2, 3}), labels(a)).value()))

}  // namespace
}  // namespace spool::testing
