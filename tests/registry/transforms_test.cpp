// Every sample under vmap, jvp, jacobian and hessian, against a loop.
#include <set>

#include "tests/graph/forced.h"
#include "tests/registry/samples.h"

namespace spool::testing {
namespace {

constexpr int64_t example_count = 3;

/// Three inputs for a sample that differ, but stay valid and away from kinks.
Tensor examples_like(const Tensor& x) {
  if (is_floating(x.dtype())) return stack({x, x * 0.97, x * 1.02}, 0);
  return stack({x, x, x}, 0);
}

/// What vmap must give, for the inputs with a bit in `mapped`.
Function looped(const Function& f, unsigned mapped) {
  return [f, mapped](const Tensors& inputs) {
    std::vector<Tensors> results;
    for (int64_t row = 0; row < example_count; ++row) {
      Tensors example = inputs;
      for (std::size_t i = 0; i < inputs.size(); ++i) {
        if ((mapped >> i & 1U) != 0) example[i] = squeeze(slice(inputs[i], row, row + 1), 0);
      }
      const Tensors outputs = f(example);
      results.resize(outputs.size());
      for (std::size_t i = 0; i < outputs.size(); ++i) results[i].push_back(outputs[i]);
    }
    Tensors stacked;
    for (const Tensors& rows : results) stacked.push_back(stack(rows, 0));
    return stacked;
  };
}

Function mapped_over(const Function& f, unsigned mapped) {
  return [f, mapped](const Tensors& inputs) {
    VmapOptions options;
    for (std::size_t i = 0; i < inputs.size(); ++i)
      options.in_axes.push_back((mapped >> i & 1U) != 0 ? std::optional(0) : unmapped);
    return vmap(f, options)(inputs);
  };
}

Tensors with_examples(Tensors inputs, unsigned mapped) {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if ((mapped >> i & 1U) != 0) inputs[i] = examples_like(inputs[i]);
  }
  return inputs;
}

Tensors joined(Tensors first, const Tensors& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Function with_gradients(const Function& f) {
  return [f](const Tensors& inputs) {
    const auto [outputs, pullback] = vjp(f, inputs);
    return joined(outputs, pullback(cotangents_for(outputs)));
  };
}

Function with_tangents(const Function& f) {
  return [f](const Tensors& inputs) {
    const auto [outputs, tangents] = jvp(f, inputs, cotangents_for(inputs));
    return joined(outputs, tangents);
  };
}

/// Calls `check` with each sample and each subset of its inputs, or for many a few subsets.
void for_each_mapping(detail::FunctionRef<void(const OpSample&, unsigned mapped)> check) {
  for (const OpSample& sample : samples_on_device()) {
    const unsigned all = (1U << sample.inputs.size()) - 1;
    for (unsigned mapped = 1; mapped <= all; ++mapped) {
      if (all > 7 && mapped != all && !std::has_single_bit(mapped)) continue;
      INFO(sample.label, ", mapping ", mapped);
      check(sample, mapped);
    }
  }
}

TEST_CASE("vmap of every sample, its gradients and its tangents equals a loop") {
  for_each_mapping([](const OpSample& sample, unsigned mapped) {
    const Tensors inputs = with_examples(sample.inputs, mapped);
    for (const Function& f : {sample.f, with_gradients(sample.f), with_tangents(sample.f)})
      check_all_close(mapped_over(f, mapped)(inputs), looped(f, mapped)(inputs));
  });
}

TEST_CASE("the gradients and tangents of every mapped sample equal a loop's") {
  for_each_mapping([](const OpSample& sample, unsigned mapped) {
    const Tensors inputs = with_examples(sample.inputs, mapped);
    for (const auto derive : {with_gradients, with_tangents}) {
      check_all_close(derive(mapped_over(sample.f, mapped))(inputs),
                      derive(looped(sample.f, mapped))(inputs));
    }
  });
}

TEST_CASE("vmap of every sample nests, and compiles") {
  const Forced forced;
  for_each_mapping([](const OpSample& sample, unsigned inner) {
    const Function f = with_gradients(sample.f);
    const unsigned outer = 1U << (inner % sample.inputs.size());
    const Tensors inputs = with_examples(with_examples(sample.inputs, inner), outer);
    check_all_close(compile(mapped_over(mapped_over(f, inner), outer))(inputs),
                    looped(looped(f, inner), outer)(inputs));
  });
}

TEST_CASE("vmap loops over no built-in op but those that the docs name") {
  std::set<std::string> looping;
  for (const OpSample& sample : samples_on_device()) {
    if (sample.inputs.empty()) continue;
    const auto calls_for = [&](int64_t count) {
      Tensors inputs = sample.inputs;
      inputs[0] = stack(Tensors(count, inputs[0]), 0);
      const Profiler profiler;
      mapped_over(sample.f, 1)(inputs);
      std::map<std::string, int64_t> calls;
      for (const OpProfile& row : profiler.ops()) calls[row.op] += row.calls;
      return calls;
    };
    auto fewer = calls_for(2);
    for (const auto& [op, calls] : calls_for(3)) {
      if (calls > fewer[op] && op != "reshape") looping.insert(op);
    }
  }
  CHECK(looping.contains("conv_filter_grad"));  // So a loop does show.
  // The public conv_input_grad takes the filter first.
  for (const char* op : {"batch_to_space", "space_to_batch", "conv_filter_grad", "conv_input_grad",
                         "max_pool_argmax", "recurrence", "recurrence_grad"})
    looping.erase(op);
  for (const std::string& op : looping) FAIL_CHECK(op, " is looped over");
}

/// The sample's floating outputs, as one vector.
Function as_one_output(const Function& f) {
  return [f](const Tensors& inputs) {
    Tensors parts;
    for (const Tensor& y : f(inputs)) {
      if (is_floating(y.dtype())) parts.push_back(flatten(cast(y, DType::f64)));
    }
    parts.push_back(zeros({1}, {.dtype = DType::f64, .device = device_under_test()}));
    return concat(parts, 0);
  };
}

/// Each input's Jacobian, by a backward pass for each element of the one output.
Tensors rows_in_turn(const Function& f, const Tensors& inputs) {
  const auto [outputs, pullback] = vjp(f, inputs);
  const int64_t rows = outputs[0].numel();
  const Tensor units = eye(rows, {.dtype = DType::f64, .device = outputs[0].device()});
  std::vector<Tensors> gradients(inputs.size());
  for (const Tensor& unit : split(units, rows, 0)) {
    const Tensors row = pullback(Tensors{flatten(unit)});
    for (std::size_t i = 0; i < row.size(); ++i) gradients[i].push_back(row[i]);
  }
  Tensors stacked;
  for (const Tensors& all : gradients) stacked.push_back(stack(all, 0));
  return stacked;
}

TEST_CASE("jacobian, hessian and jvp of every sample equal a loop of backward passes") {
  for (const OpSample& sample : samples_on_device()) {
    if (sample.inputs.empty() || !is_floating(sample.inputs[0].dtype())) continue;
    INFO(sample.label);
    const Function f = as_one_output(sample.f);
    const Tensors expected = rows_in_turn(f, sample.inputs);
    check_all_close(jacobian(f)(sample.inputs), expected);

    const Tensor x = flatten(sample.inputs[0]);
    if (x.numel() == 0) continue;
    const Function of_first = [&](const Tensor& first) {
      Tensors inputs = sample.inputs;
      inputs[0] = reshape(first, inputs[0].shape());
      return f(inputs);
    };
    const Function columns =
        vmap([&](const Tensor& unit) { return jvp(of_first, x, unit).second; }, {.out_axes = {1}});
    check_all_close({columns(eye(x.numel(), {.dtype = x.dtype(), .device = x.device()}))},
                    {reshape(expected[0], {-1, x.numel()})});

    const Function loss = [&](const Tensor& first) { return sum(sin(of_first(first))); };
    check_all_close({hessian(loss)(x)}, rows_in_turn(grad(loss), {x}));
  }
}

}  // namespace
}  // namespace spool::testing
