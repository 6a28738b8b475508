#include "devices/portable/portable.h"
#include "devices/portable/rules/update_rule.h"

namespace spool::portable {

void run(const Executor& executor, const kernels::Update& kernel) {
  detail::visit_float(kernel.dtype, [&]<class T>(T) {
    for (const kernels::UpdateItem& item : kernel.items) {
      executor.map(item.count,
                   UpdateBody<T>{update_coefficients<T>(kernel, item), item, executor.fault()}, 4);
    }
  });
}

}  // namespace spool::portable
