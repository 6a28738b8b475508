// What an observer sees of the ops is enough to tell them apart, to plan them and to run them
// again.
#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "autograd/op/observer.h"
#include "autograd/op/views.h"
#include "devices/backend.h"
#include "tests/registry/small_step.h"
#include "tests/support/check.h"
#include "tests/support/op_samples.h"

namespace spool::testing {
namespace {

using detail::Attributes;
using detail::TensorAccess;

/// A call that outlives its caller. Holding the tensors keeps every storage distinct.
struct SeenCall {
  const detail::OpType* type;
  std::shared_ptr<void> op;
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs = {};

  Attributes attributes() const { return {*type, op.get()}; }

  std::vector<Tensor> run_on(const std::vector<Tensor>& given) const {
    std::vector<Tensor> results(outputs.size());
    detail::run_op(*type, op.get(), given, specs_of(outputs), results);
    return results;
  }

  static std::vector<TensorSpec> specs_of(const std::vector<Tensor>& tensors) {
    std::vector<TensorSpec> specs(tensors.size());
    std::ranges::transform(tensors, specs.begin(), [](const Tensor& x) { return x.spec(); });
    return specs;
  }
};

struct SeenComposite {
  std::string name;
  Attributes attributes;
  std::vector<Tensor> inputs;
  Tensor output;
};

struct Witness final : detail::OpObserver {
  std::vector<SeenCall> calls;
  std::vector<SeenComposite> composites;
  std::size_t launches = 0;

  void observe(const detail::OpCall& call, detail::FunctionRef<void()> run) override {
    void* const place = operator new(call.type.size);
    call.type.copy(place, call.op);
    const auto drop = [destroy = call.type.destroy](void* op) {
      destroy(op);
      operator delete(op);
    };
    SeenCall seen{&call.type, {place, drop}, {call.inputs.begin(), call.inputs.end()}};
    const kernels::PathLog log;
    run();
    launches += log.paths().size();
    seen.outputs.assign(call.outputs.begin(), call.outputs.end());
    calls.push_back(seen);
  }

  void observe_whole(const detail::CompositeCall& call) override {
    composites.push_back(
        {call.name, call.attributes, {call.inputs.begin(), call.inputs.end()}, call.output});
  }
};

int64_t offset_of(const Tensor& x) {
  const auto* first = static_cast<const std::byte*>(TensorAccess::data(x));
  return (first - TensorAccess::storage(x).data) / size_of(x.dtype());
}

/// Runs seen calls again with some of their inputs replaced, knowing tensors by their storage
/// alone.
struct Replay {
  std::map<const detail::Storage*, Tensor> twins;

  void replace(const Tensor& whole, const Tensor& twin) {
    twins.try_emplace(&TensorAccess::storage(whole), twin);
  }

  Tensor twin_of(const Tensor& x) const {
    const auto found = twins.find(&TensorAccess::storage(x));
    return found == twins.end() ? x : TensorAccess::view(found->second, x.shape(), offset_of(x));
  }

  void run(const std::vector<SeenCall>& calls) {
    for (const SeenCall& call : calls) {
      if (!call.type->forward) continue;
      std::vector<Tensor> inputs = call.inputs;
      for (Tensor& x : inputs) x = twin_of(x);
      const std::vector<Tensor> results = call.run_on(inputs);
      for (std::size_t i = 0; i < results.size(); ++i) {
        if (offset_of(call.outputs[i]) == 0) replace(call.outputs[i], results[i]);
      }
    }
  }
};

/// The calls of every sample and of its gradients, which make no use of a function that has ended.
std::vector<SeenCall> calls_of_samples() {
  Witness witness;
  for (const OpSample& sample : all_op_samples()) {
    auto [outputs, pullback] = vjp(sample.f, sample.inputs);
    for (Tensor& y : outputs) y = is_floating(y.dtype()) ? y * 0.5 : Tensor();
    pullback(outputs);
  }
  std::erase_if(witness.calls, [](const SeenCall& call) {
    return std::set<std::string>{"recompute", "custom_gradient"}.contains(call.type->name);
  });
  return witness.calls;
}

std::vector<Attributes::Value> list_of(const Attributes& attributes, std::string_view name) {
  return {attributes[name].begin(), attributes[name].end()};
}

Attributes last_attributes(detail::FunctionRef<void()> action) {
  Witness witness;
  action();
  return witness.calls.back().attributes();
}

TEST_CASE("a step's ops, run again on another batch, change the state as that batch would") {
  const Device device = device_under_test();
  const auto batch = [&](int64_t seed, int64_t label) {
    return std::pair(to(random_tensor({3, 6, 6, 2}, seed), device),
                     to(tensor<int64_t>({label, 0, 3}), device));
  };
  SmallStep seen{device};
  SmallStep plain{device};
  const auto [images, labels] = batch(1, 1);
  seen(images, labels);
  plain(images, labels);

  const kernels::PathLog everything;
  std::optional<Witness> witness(std::in_place);
  const Tensor loss = seen(images, labels);
  CHECK(witness->launches == everything.paths().size());
  const std::vector<SeenCall> calls = witness->calls;
  witness.reset();

  const auto replay_on = [&](const std::pair<Tensor, Tensor>& other) {
    Replay replay;
    replay.replace(images, other.first);
    replay.replace(labels, other.second);
    replay.run(calls);
    replay.twin_of(loss).item();
    return replay;
  };
  const auto other = batch(2, 2);
  const Replay replay = replay_on(other);
  CHECK(has_same_bits(replay.twin_of(loss), plain(other.first, other.second)));
  const TensorMap expected = plain.store.values();
  for (const auto& [name, value] : seen.store.values()) {
    INFO(name);
    CHECK(has_same_bits(replay.twin_of(value), expected.at(name)));
    if (is_floating(value.dtype())) CHECK_FALSE(has_same_bits(value, expected.at(name)));
  }
  CHECK_REFUSED(replay_on(batch(2, 4)), "cross_entropy", "label 4");
}

TEST_CASE("ops of one kind and equal attributes can stand in for each other") {
  const std::vector<SeenCall> calls = calls_of_samples();
  std::map<std::pair<const detail::OpType*, std::string>, std::vector<const SeenCall*>> alike;
  int pairs = 0;
  for (const SeenCall& call : calls) {
    INFO(call.type->name, " ", call.attributes().text());
    REQUIRE(call.type->is_built_in());
    auto& earlier = alike[{call.type, call.attributes().text()}];
    const auto twin = std::ranges::find_if(earlier, [&](const SeenCall* other) {
      return SeenCall::specs_of(other->inputs) == SeenCall::specs_of(call.inputs);
    });
    if (twin == earlier.end()) {
      earlier.push_back(&call);
      continue;
    }
    CHECK((*twin)->attributes() == call.attributes());
    const std::vector<Tensor> results = (*twin)->run_on(call.inputs);
    for (std::size_t i = 0; i < results.size(); ++i)
      CHECK(has_same_bits(results[i], call.outputs[i]));
    ++pairs;
  }
  CHECK(pairs > 500);
}

TEST_CASE("every view is declared before there are values, and any other output is new") {
  int views = 0;
  for (const SeenCall& call : calls_of_samples()) {
    INFO(call.type->name, " ", call.attributes().text());
    std::vector<Tensor> pending = call.inputs;
    for (Tensor& x : pending) x = TensorAccess::pending(x.shape(), x.dtype(), nullptr);
    const std::vector<TensorSpec> specs = SeenCall::specs_of(call.outputs);
    std::vector<Tensor> declared(specs.size());
    const detail::Views plan{pending, specs, declared};
    if (call.type->view) call.type->view(call.op.get(), plan);
    for (std::size_t i = 0; i < pending.size(); ++i)
      TensorAccess::fulfil(pending[i], call.inputs[i]);

    for (std::size_t i = 0; i < specs.size(); ++i) {
      const Tensor& y = call.outputs[i];
      if (y.numel() == 0) continue;
      const auto shares = [&](const Tensor& x) {
        return &TensorAccess::storage(x) == &TensorAccess::storage(y);
      };
      REQUIRE(declared[i].defined() == std::ranges::any_of(call.inputs, shares));
      if (!declared[i].defined()) continue;
      CHECK(&TensorAccess::storage(declared[i]) == &TensorAccess::storage(pending[0]));
      CHECK(TensorAccess::data(declared[i]) == TensorAccess::data(y));
      ++views;
    }
  }
  CHECK(views > 300);
}

TEST_CASE("attributes are read by name, and compared by their bits") {
  using Values = std::vector<Attributes::Value>;
  const Tensor x = ones({1, 8, 8, 2});
  const Attributes strided =
      last_attributes([&] { conv(x, ones({3, 2, 1, 4}), {.strides = {2, 3}, .groups = 2}); });
  CHECK(list_of(strided, "stride") == Values{1, 2, 3});
  CHECK(list_of(strided, "size") == Values{1, 3, 2});
  CHECK(list_of(strided, "groups") == Values{2});
  CHECK(strided["no such name"].empty());
  CHECK(last_attributes([&] { sum(x, {-1, 1}); }).text() == "axes=1,3 keepdims=0");

  const auto padded = [&](Scalar value) {
    return last_attributes([&] { pad(x, {0, 1, 1, 0}, value); });
  };
  CHECK(padded(NAN) == padded(NAN));
  CHECK(padded(0.0) != padded(-0.0));
}

TEST_CASE("a composite is seen whole, after its parts") {
  const Tensor x = random_tensor({2, 3, 4}, 1);
  const Tensor scale = random_tensor(4, 2);
  Witness witness;
  const Tensor y = layer_norm(x, scale, scale, {.eps = 0.25});
  REQUIRE(witness.composites.size() == 1);
  const SeenComposite& whole = witness.composites[0];
  CHECK(whole.name == "layer_norm");
  CHECK(whole.attributes.text() == "eps=0.25");
  CHECK(TensorAccess::id(whole.inputs.at(0)) == TensorAccess::id(x));
  CHECK(TensorAccess::id(whole.output) == TensorAccess::id(y));
  CHECK(TensorAccess::id(witness.calls.back().outputs[0]) == TensorAccess::id(y));

  group_norm(x, 2, scale, scale, {.eps = 0.5});
  CHECK(witness.composites.back().attributes.text() == "axis=2 eps=0.5 groups=2");
}

}  // namespace
}  // namespace spool::testing
