#include <spool/spool.h>

#include "core/tensor_access.h"
#include "devices/backend.h"
#include "devices/kernels/elementwise.h"
#include "devices/kernels/update.h"
#include "tests/support/check.h"

namespace spool::testing::kernel_dtypes {
namespace {

TEST_CASE("a kernel refuses a dtype outside its list, and writes nothing") {
  using namespace kernels;
  const Device device = device_under_test();
  Tensor memory = ones({64}, {.dtype = DType::f64, .device = device});
  void* const data = detail::TensorAccess::writable(memory);
  const auto walk = broadcast_walk(memory.shape(), memory.shape(), memory.shape());
  const UpdateItem item{64, data, data, data, nullptr, nullptr, 0.5};
  for (const DType dtype : {DType::f16, DType::i64}) {
    const std::string name = to_string(dtype);
    CHECK_REFUSED(launch(device, Unary{UnaryFn::exp, dtype, 64, data, data}), "f32 or f64", name);
    CHECK_REFUSED(launch(device, Binary{BinaryFn::div, dtype, walk, data, data, data}), name);
    CHECK_REFUSED(launch(device, Update{UpdateRule::sgd, dtype, {&item, 1}}), name);
  }
  CHECK_REFUSED(launch(device, Unary{UnaryFn::neg, DType::bf16, 64, data, data}), "bf16");
  CHECK(has_values(memory, std::vector<double>(64, 1)));
}

}  // namespace
}  // namespace spool::testing::kernel_dtypes
