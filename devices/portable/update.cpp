#include "devices/portable/portable.h"
#include "devices/portable/rules/update_rule.h"

namespace spool::portable {
namespace {

template <class T>
void update_items(const Executor& executor, const kernels::Update& kernel) {
  for (const kernels::UpdateItem& item : kernel.items) {
    executor.map(item.count,
                 UpdateBody<T>{update_coefficients<T>(kernel, item), item, executor.fault()}, 4);
  }
}

}  // namespace

void run(const Executor& executor, const kernels::Update& kernel) {
  if (kernel.dtype == DType::f32) {
    update_items<float>(executor, kernel);
  } else {
    update_items<double>(executor, kernel);
  }
}

}  // namespace spool::portable
