#include "ops/transforms/batching.h"

#include <spool/arrange.h>
#include <spool/reduce.h>
#include <spool/tape.h>

#include <algorithm>
#include <map>
#include <optional>

#include "autograd/op/primitives.h"
#include "autograd/tape/recording.h"
#include "autograd/transforms/custom_gradient_op.h"
#include "ops/shared/checks.h"

namespace spool::detail {
namespace {

/// Hides a mapping, and the tapes and mappings inside it, while it exists.
class Outside {
 public:
  explicit Outside(const Mapping& mapping)
      : tapes_(this_thread().innermost, tape_before(mapping.serial())),
        mappings_(this_thread().mapping, mapping.enclosing()) {}

 private:
  static Recording* tape_before(uint64_t serial) {
    Recording* tape = this_thread().innermost;
    while (tape && tape->serial() > serial) tape = tape->enclosing();
    return tape;
  }

  ScopedValue<Recording*> tapes_;
  ScopedValue<Mapping*> mappings_;
};

bool is_tracked_inside(const Mapping& mapping, Inputs tensors) {
  bool is_found = false;
  for_each_visible(this_thread(), [&](const Recording& tape) {
    is_found |= tape.serial() > mapping.serial() && tape.tracked_bits(tensors) != 0;
  });
  return is_found;
}

Tensor reshaped(Tensor x, const Shape& shape) {
  return x.shape() == shape ? std::move(x) : reshape(std::move(x), shape);
}

std::vector<Tensor> run_erased(const OpType& type, const void* op, Inputs inputs,
                               std::span<const TensorSpec> specs) {
  std::vector<Tensor> outputs(specs.size());
  run_op(type, op, inputs, specs, outputs);
  return outputs;
}

void map_elementwise(const OpType& type, const void* op, Examples& call,
                     std::span<const TensorSpec> specs) {
  const bool broadcasts = type.name != std::string_view("accumulate");
  std::vector<Tensor> inputs(call.input_count());
  for (int i = 0; i < call.input_count(); ++i)
    inputs[i] = broadcasts ? call.take_aligned(i) : call.take_all(i);
  call.give(run_erased(type, op, inputs, specs));
}

}  // namespace

Tensor Batching::all_of(const Tensor& x) const {
  if (maps(x)) return examples_of(x);
  const Outside outside(*this);
  return broadcast_to(x.rank() < max_rank ? x : flatten(x), with_examples(count(), x.shape()));
}

void Batching::run(const OpType& type, const void* op, Inputs inputs,
                   std::span<const TensorSpec> specs, std::span<Tensor> outputs,
                   unsigned overwritable) const {
  if (type.updates_in_place) {
    fail("vmap",
         "an optimiser cannot take a step for each example; return the gradients, and sum them");
  }
  const Outside outside(*this);
  Examples call(*this, inputs, specs, overwritable);
  std::vector<TensorSpec> whole(specs.begin(), specs.end());
  for (TensorSpec& spec : whole) spec.shape = with_examples(count(), spec.shape);
  const auto is_full = [](const Shape& shape) { return shape.rank() == max_rank; };

  if (&type == &op_type<CustomGradientOp>) {
    map_custom_gradient(*static_cast<const CustomGradientOp*>(op), call);
  } else if (!type.forward) {
    call.give(reshape(call.take(0), whole[0].shape));
  } else if (count() == 0) {
    std::vector<Tensor> empty(whole.size());
    std::ranges::transform(whole, empty.begin(), [](auto& spec) { return filled(spec, 0); });
    call.give(empty);
  } else if (std::ranges::none_of(inputs, [&](auto& x) { return is_full(x.shape()); }) &&
             std::ranges::none_of(specs, is_full, &TensorSpec::shape)) {
    if (type.batch) {
      type.batch(op, call);
    } else if (type.row_rule && type.row_rule(op, inputs) == elementwise_rule) {
      map_elementwise(type, op, call, whole);
    }
  }
  if (!call.has_outputs()) {
    const auto run_one = [&](const std::vector<Tensor>& example) {
      return run_erased(type, op, example, specs);
    };
    call.give(loop(run_one, inputs, call));
  }
  for (std::size_t i = 0; i < specs.size(); ++i) {
    outputs[i] = wrap(reshaped(std::move(call.outputs()[i]), whole[i].shape), specs[i].shape);
    if (type.forward) bytes_made_ += byte_size(specs[i]);
  }
}

std::vector<Tensor> Batching::call_rule(TensorsFunction rule,
                                        const std::vector<Tensor>& arguments) const {
  const Mapping* const innermost = of(arguments);
  if (innermost && innermost != this) return innermost->call_rule(rule, arguments);
  // A tape inside would not see a loop.
  if (!innermost || count() == 0 || is_tracked_inside(*this, arguments)) return rule(arguments);
  try {
    if (loops_ == LoopsRules::if_they_read) return rule(arguments);
  } catch (const MappedValuesRead&) {  // NOLINT(bugprone-empty-catch): the loop follows.
  }
  const Outside outside(*this);
  Examples call(*this, arguments, {}, 0);
  std::map<std::size_t, Shape> shapes;
  const auto call_one = [&](const std::vector<Tensor>& example) {
    std::vector<Tensor> results =
        enclosing() ? enclosing()->call_rule(rule, example) : rule(example);
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (results[i].defined()) shapes[i] = results[i].shape();
    }
    return results;
  };
  std::vector<Tensor> results = loop(call_one, arguments, call);
  for (const auto& [i, shape] : shapes) {
    results[i] = wrap(reshape(results[i], with_examples(count(), shape)), shape);
    bytes_made_ += byte_size(results[i].spec());
  }
  return results;
}

/// The results of `f` for each example in turn, as rows. An undefined one stands for zeros.
std::vector<Tensor> Batching::loop(TensorsFunction f, Inputs inputs, Examples& call) const {
  std::vector<std::vector<Tensor>> slices(inputs.size());
  for (int i = 0; i < call.input_count(); ++i) {
    if (call.is_mapped(i)) slices[i] = split(call.take(i), count(), 0);
  }
  std::vector<std::vector<Tensor>> rows;
  for (int64_t row = 0; row < count(); ++row) {
    std::vector<Tensor> example(inputs.begin(), inputs.end());
    for (int i = 0; i < call.input_count(); ++i) {
      if (call.is_mapped(i)) example[i] = reshape(std::move(slices[i][row]), call.shape(i));
    }
    const std::vector<Tensor> results = f(example);
    while (rows.size() < results.size()) rows.emplace_back(count());
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (results[i].defined()) rows[i][row] = reshape(results[i], {1, results[i].numel()});
    }
  }
  std::vector<Tensor> joined(rows.size());
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const auto any = std::ranges::find_if(rows[i], &Tensor::defined);
    if (any == rows[i].end()) continue;
    for (Tensor& row : rows[i]) row = row.defined() ? row : filled(any->spec(), 0);
    joined[i] = concat(rows[i], 0);
  }
  return joined;
}

/// For the tapes outside, it is a custom gradient too, whose rule is the mapped rule.
void Batching::map_custom_gradient(const CustomGradientOp& op, Examples& call) const {
  std::vector<Tensor> inputs(call.input_count());
  std::vector<std::optional<Shape>> shapes(inputs.size());  // Of the mapped arguments.
  for (int i = 0; i < call.input_count(); ++i) {
    inputs[i] = call.take(i);
    if (call.is_mapped(i)) shapes[i] = call.shape(i);
  }
  std::vector<Tensor> outputs;
  for (const Tensor& y : *op.outputs) outputs.push_back(detach(all_of(y)));
  for (int twice = 0; twice < 2; ++twice) {
    for (const Tensor& y : *op.outputs) shapes.emplace_back(y.shape());
  }
  const auto rule = [shapes, one = op.rule, count = count(), id = id(),
                     input_count = inputs.size()](std::vector<Tensor> arguments) {
    const Batching again(count, LoopsRules::if_they_read, id);
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      if (const auto& shape = shapes[i]; shape && arguments[i].defined())
        arguments[i] = again.wrap(arguments[i], *shape);
    }
    std::vector<Tensor> gradients = again.call_rule(one, arguments);
    for (std::size_t i = 0; i < std::min(gradients.size(), input_count); ++i) {
      if (!gradients[i].defined()) continue;
      const Shape shape = gradients[i].shape();
      gradients[i] = again.all_of(gradients[i]);
      if (!shapes[i]) gradients[i] = reshape(sum(gradients[i], 0), shape);
    }
    return gradients;
  };
  call.give(apply_op(CustomGradientOp{{&outputs}, rule, op.output_count}, std::move(inputs)));
}

}  // namespace spool::detail
