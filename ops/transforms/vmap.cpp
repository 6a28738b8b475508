#include <spool/transforms.h>

#include "autograd/tape/recording.h"
#include "ops/arrange/strided.h"
#include "ops/transforms/batching.h"

namespace spool {
namespace detail {
namespace {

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
      const detail::Batching mapping(arguments[mapped[0]].dim(0));
      for (const std::size_t i : mapped)
        arguments[i] = mapping.wrap(arguments[i], detail::spliced(arguments[i].shape(), 0, 1, {}));
      outputs = f(arguments);
      if (const auto* tape = detail::this_thread().innermost;
          tape && tape->serial() > mapping.serial())
        fail("vmap",
             "its function left a tape open; take the gradient there, or make the tape before the "
             "call");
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
