#include "tests/devices/cuda/compare.h"

namespace spool::testing {
namespace {

Tensors all_on_gpu(Tensors tensors) {
  for (Tensor& x : tensors) x = on_gpu(x);
  return tensors;
}

Tensors outputs_and_gradients(const Function& f, Tensors inputs) {
  Tape tape;
  for (Tensor& x : inputs) {
    if (is_floating(x.dtype())) x = tape.watch(x);
  }
  Tensors results = f(inputs);
  Tensor total;
  uint64_t seed = 100;
  for (const Tensor& y : results) {
    if (!is_floating(y.dtype()) || !is_tracked(y)) continue;
    const Tensor cotangent = to(random_tensor(y.shape(), ++seed, y.dtype()), y.device());
    const Tensor term = cast(sum(y * cotangent), DType::f64);
    total = total.defined() ? total + term : term;
  }
  if (!total.defined()) return results;
  const Gradients gradients = tape.gradient(total, {.allow_unused = true});
  for (const Tensor& x : inputs) {
    if (is_floating(x.dtype())) results.push_back(gradients[x]);
  }
  return results;
}

template <class Compare>
Outcome compare_each(const Tensors& actual, const Tensors& expected, const Compare& compare) {
  if (actual.size() != expected.size()) return {"the numbers of results differ"};
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const Outcome outcome = actual[i].device() == gpu_under_test()
                                ? compare(actual[i], expected[i])
                                : Outcome{"it is on " + to_string(actual[i].device())};
    if (!outcome) return {"result " + std::to_string(i) + ": " + outcome.problem};
  }
  return {};
}

}  // namespace

Tensor on_gpu(const Tensor& x) { return to(x, gpu_under_test()); }

Outcome gpu_matches_cpu(const Function& f, const Tensors& inputs, Tolerance tolerance) {
  return compare_each(outputs_and_gradients(f, all_on_gpu(inputs)),
                      outputs_and_gradients(f, inputs),
                      [&](const Tensor& a, const Tensor& b) { return is_close(a, b, tolerance); });
}

Outcome gpu_repeats(const Function& f, const Tensors& inputs) {
  return compare_each(outputs_and_gradients(f, all_on_gpu(inputs)),
                      outputs_and_gradients(f, all_on_gpu(inputs)), has_same_bits);
}

std::string gpu_paths(const Function& f, const Tensors& inputs) {
  const Tensors moved = all_on_gpu(inputs);
  return paths_taken([&] { f(moved); });
}

}  // namespace spool::testing
