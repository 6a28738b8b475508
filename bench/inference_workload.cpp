#include "bench/workload.h"
#include "examples/resnet18/model.h"

namespace bench {
namespace {

/// A new batch norm changes nothing, so a fault in folding it would not show in the results.
void randomize_norms(const ParameterStore& store, const Generator& random,
                     const TensorOptions& options) {
  for (const ParameterStore::Entry& entry : store.entries()) {
    if (entry.role != Role::plain) continue;
    const std::string& name = entry.parameter.name();
    const auto draw = [&](double low, double high) {
      entry.parameter.assign(random.uniform(entry.parameter.value().shape(), low, high, options));
    };
    // With these, the activations keep their size from layer to layer.
    if (name.ends_with(".running_var")) draw(0.1, 0.4);
    if (name.ends_with(".weight")) draw(0.5, 1.5);
    if (name.ends_with(".running_mean") || name.ends_with(".bias")) draw(-0.2, 0.2);
  }
}

}  // namespace

Workload inference_workload(const Spec& spec, const TensorOptions& options, Precision precision) {
  if (const std::string model = spec.text("model"); model != "resnet18") {
    throw Error("model", "is \"" + model + "\", but must be resnet18");
  }
  const Generator random(1);
  const Tensor images = random.normal(spec.ints("input"), 0, 1, options);
  const ParameterStore store(
      {.dtype = options.dtype, .device = options.device, .seed = 1, .precision = precision});
  const resnet18::Net net(store.root(), 1000);
  randomize_norms(store, random, options);

  Workload workload{.step = [net](const Tensor& x) { return net(x, Mode::eval); },
                    .arguments = {images},
                    .inputs = store.values(),
                    .is_compiled = true};
  workload.inputs["images"] = images;
  return workload;
}

}  // namespace bench
