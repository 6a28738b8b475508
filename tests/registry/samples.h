#pragma once

#include <spool/math.h>

#include "tests/support/check.h"
#include "tests/support/op_samples.h"

namespace spool::testing {

using Tensors = std::vector<Tensor>;

/// The samples that the device under test can run, with their inputs on it.
inline OpSamples samples_on_device() {
  OpSamples samples = all_op_samples();
  std::erase_if(samples, [](const OpSample& sample) {
    return sample.cpu_only && !device_under_test().is_cpu();
  });
  for (OpSample& sample : samples) {
    for (Tensor& x : sample.inputs) x = to(x, device_under_test());
  }
  return samples;
}

inline Tensors cotangents_for(const Tensors& outputs) {
  Tensors cotangents;
  for (const Tensor& y : outputs) {
    const Tensor values = random_tensor(y.shape(), cotangents.size(), DType::f64);
    cotangents.push_back(is_floating(y.dtype()) ? to(cast(values, y.dtype()), y.device())
                                                : Tensor());
  }
  return cotangents;
}

}  // namespace spool::testing
