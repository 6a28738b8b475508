#include "tests/devices/cuda/simulator/kernel_arrays.h"

#include "devices/kernels/conv.h"
#include "devices/kernels/copy.h"
#include "devices/kernels/elementwise.h"
#include "devices/kernels/index.h"
#include "devices/kernels/matmul.h"
#include "devices/kernels/normalize.h"
#include "devices/kernels/pool.h"
#include "devices/kernels/random.h"
#include "devices/kernels/reduce.h"
#include "devices/kernels/resample.h"
#include "devices/kernels/softmax.h"
#include "devices/kernels/update.h"

namespace spool::testing {
namespace {

using Pointers = std::vector<const void*>;

Pointers pointers_in(const kernels::Fill& k) { return {k.y}; }
Pointers pointers_in(const kernels::Cast& k) { return {k.x, k.y}; }
Pointers pointers_in(const kernels::Unary& k) { return {k.x, k.y}; }
Pointers pointers_in(const kernels::Binary& k) { return {k.a, k.b, k.y}; }
Pointers pointers_in(const kernels::Select& k) { return {k.condition, k.a, k.b, k.y}; }
Pointers pointers_in(const kernels::Copy& k) { return {k.x, k.y}; }
Pointers pointers_in(const kernels::Reduce& k) { return {k.x, k.y}; }
Pointers pointers_in(const kernels::Scan& k) { return {k.x, k.y}; }
Pointers pointers_in(const kernels::Argsort& k) { return {k.x, k.y}; }
Pointers pointers_in(const kernels::CheckIndices& k) { return {k.indices}; }
Pointers pointers_in(const kernels::Gather& k) { return {k.indices, k.x, k.y}; }
Pointers pointers_in(const kernels::ScatterAdd& k) { return {k.indices, k.updates, k.y}; }
Pointers pointers_in(const kernels::Iota& k) { return {k.y}; }
Pointers pointers_in(const kernels::Softmax& k) { return {k.x, k.y}; }
Pointers pointers_in(const kernels::SoftmaxGrad& k) { return {k.y, k.dy, k.dx}; }
Pointers pointers_in(const kernels::CrossEntropy& k) { return {k.logits, k.labels, k.dy, k.y}; }
Pointers pointers_in(const kernels::Moments& k) { return {k.x, k.mean, k.variance, k.deviation}; }
Pointers pointers_in(const kernels::RunningMoments& k) {
  return {k.running[0], k.running[1], k.batch[0], k.batch[1], k.updated[0], k.updated[1]};
}
Pointers pointers_in(const kernels::Normalize& k) {
  return {k.x, k.mean, k.spread, k.scale, k.bias, k.y};
}
Pointers pointers_in(const kernels::Matmul& k) { return {k.a.data, k.b.data, k.y, k.bias}; }
Pointers pointers_in(const kernels::Conv& k) { return {k.a, k.b, k.result, k.bias}; }
Pointers pointers_in(const kernels::MaxPool& k) { return {k.x, k.y, k.winners}; }
Pointers pointers_in(const kernels::WinnerRoute& k) { return {k.winners, k.from, k.to}; }
Pointers pointers_in(const kernels::WinnerIndex& k) { return {k.from, k.to}; }
Pointers pointers_in(const kernels::AvgPool& k) { return {k.from, k.to}; }
Pointers pointers_in(const kernels::Resample& k) { return {k.from, k.to}; }
Pointers pointers_in(const kernels::Random& k) { return {k.y}; }

Pointers pointers_in(const kernels::NormalizeGrad& k) {
  Pointers all = pointers_in(k.forward);
  all.insert(all.end(), {k.dy, k.dx, k.dscale, k.dbias});
  return all;
}

Pointers pointers_in(const kernels::Update& k) {
  Pointers all;
  for (const kernels::UpdateItem& item : k.items) {
    all.insert(all.end(), {item.gradient, item.parameter, item.updated, item.first, item.second});
  }
  return all;
}

}  // namespace

std::vector<const void*> arrays_of(kernels::Kernel kernel) {
  return std::visit([](const auto* descriptor) { return pointers_in(*descriptor); }, kernel);
}

}  // namespace spool::testing
