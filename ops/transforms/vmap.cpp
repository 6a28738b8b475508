// vmap runs its function once, and each op on all the examples as it is called.
#include <spool/arrange.h>
#include <spool/reduce.h>
#include <spool/tape.h>
#include <spool/transforms.h>

#include <algorithm>

#include "autograd/op/primitives.h"
#include "autograd/tape/recording.h"
#include "autograd/transforms/custom_gradient_op.h"
#include "ops/arrange/strided.h"
#include "ops/shared/examples.h"

namespace spool {
namespace detail {
namespace {

Tensor reshaped(Tensor x, const Shape& shape) {
  return x.shape() == shape ? std::move(x) : reshape(std::move(x), shape);
}

std::vector<Tensor> run_erased(const OpType& type, const void* op, Inputs inputs,
                               std::span<const TensorSpec> specs) {
  std::vector<Tensor> outputs(specs.size());
  run_op(type, op, inputs, specs, outputs);
  return outputs;
}

class Vmap final : public Mapping {
 public:
  explicit Vmap(int64_t count, uint64_t id = 0) : Mapping(count, id) {}

  /// Hides this mapping, and the tapes and mappings inside it, while it exists.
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

  /// The examples of `x`, which are all alike if this does not map it.
  Tensor all_of(const Tensor& x) const {
    if (maps(x)) return examples_of(x);
    const Outside outside(*this);
    return broadcast_to(x.rank() < max_rank ? x : flatten(x), with_examples(count(), x.shape()));
  }

  void run(const OpType& type, const void* op, Inputs inputs, std::span<const TensorSpec> specs,
           std::span<Tensor> outputs, unsigned overwritable) const override {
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
    for (std::size_t i = 0; i < specs.size(); ++i)
      outputs[i] = wrap(reshaped(std::move(call.outputs()[i]), whole[i].shape), specs[i].shape);
  }

  std::vector<Tensor> call_rule(TensorsFunction rule,
                                const std::vector<Tensor>& arguments) const override {
    try {
      return rule(arguments);
    } catch (const MappedValuesRead&) {
      const auto* mapping = static_cast<const Vmap*>(of(arguments));
      if (!mapping || mapping->count() == 0 || mapping->is_tracked_inside(arguments)) throw;
      const Outside outside(*mapping);
      Examples call(*mapping, arguments, {}, 0);
      std::vector<Shape> shapes;
      const auto call_one = [&](const std::vector<Tensor>& example) {
        std::vector<Tensor> results = call_rule(rule, example);
        shapes.resize(results.size());
        for (std::size_t i = 0; i < results.size(); ++i) {
          if (results[i].defined()) shapes[i] = results[i].shape();
        }
        return results;
      };
      std::vector<Tensor> results = mapping->loop(call_one, arguments, call);
      for (std::size_t i = 0; i < results.size(); ++i) {
        if (!results[i].defined()) continue;
        results[i] = mapping->wrap(reshape(results[i], with_examples(mapping->count(), shapes[i])),
                                   shapes[i]);
      }
      return results;
    }
  }

 private:
  bool is_tracked_inside(Inputs tensors) const {
    bool is_found = false;
    for_each_visible(this_thread(), [&](const Recording& tape) {
      is_found |= tape.serial() > serial() && tape.tracked_bits(tensors) != 0;
    });
    return is_found;
  }

  static void map_elementwise(const OpType& type, const void* op, Examples& call,
                              std::span<const TensorSpec> specs) {
    const bool broadcasts = type.name != std::string_view("accumulate");
    std::vector<Tensor> inputs(call.input_count());
    for (int i = 0; i < call.input_count(); ++i)
      inputs[i] = broadcasts ? call.take_aligned(i) : call.take_all(i);
    call.give(run_erased(type, op, inputs, specs));
  }

  /// The results of `f` for each example in turn, as rows. An undefined one stands for zeros.
  std::vector<Tensor> loop(TensorsFunction f, Inputs inputs, Examples& call) const {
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
      rows.resize(std::max(rows.size(), results.size()), std::vector<Tensor>(count()));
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
  void map_custom_gradient(const CustomGradientOp& op, Examples& call) const {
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
      const Vmap again(count, id);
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
};

/// The entry for tensor `index` of `count`, where none stands for 0, and one for them all.
template <class Axis>
Axis axis_for(const char* noun, const std::vector<Axis>& axes, std::size_t index,
              std::size_t count) {
  if (axes.size() > 1 && axes.size() != count) {
    fail("vmap", "{0}_axes has {1} entries for {2} {0}puts; give one for each, or one for all",
         noun, axes.size(), count);
  }
  return axes.empty() ? Axis(0) : axes[axes.size() == 1 ? 0 : index];
}

}  // namespace
}  // namespace detail

Function vmap(const Function& f, const VmapOptions& options) {
  return [f, options](const std::vector<Tensor>& inputs) {
    using detail::fail;
    std::vector<Tensor> arguments = inputs;
    std::vector<std::size_t> mapped;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const std::optional<int64_t> axis = detail::axis_for("in", options.in_axes, i, inputs.size());
      if (!axis) continue;
      const Tensor& x = inputs[i];
      if (*axis < -x.rank() || *axis >= x.rank()) {
        fail("vmap", "input {} has shape {}, and so no axis {}; mark it `unmapped` in in_axes", i,
             x.shape(), *axis);
      }
      arguments[i] = detail::move_axis(x, detail::resolve_axis("vmap", *axis, x.rank()), 0);
      mapped.push_back(i);
      if (const int64_t first = arguments[mapped[0]].dim(0); x.dim(*axis) != first) {
        fail("vmap", "input {} has {} examples, but input {} has {}", mapped[0], first, i,
             x.dim(*axis));
      }
    }
    if (mapped.empty()) fail("vmap", "it needs at least one input to map");

    std::vector<Tensor> outputs;
    {
      const detail::Vmap mapping(arguments[mapped[0]].dim(0));
      for (const std::size_t i : mapped)
        arguments[i] = mapping.wrap(arguments[i], detail::spliced(arguments[i].shape(), 0, 1, {}));
      outputs = f(arguments);
      for (Tensor& y : outputs) {
        if (y.rank() == max_rank)
          fail("vmap", "a result of shape {} has no room for another axis", y.shape());
        y = mapping.all_of(y);
      }
    }
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const int64_t axis = detail::axis_for("out", options.out_axes, i, outputs.size());
      outputs[i] =
          detail::move_axis(outputs[i], 0, detail::resolve_axis("vmap", axis, outputs[i].rank()));
    }
    return outputs;
  };
}

}  // namespace spool
