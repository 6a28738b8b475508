#include "devices/cuda/kernels/dispatch.h"
#include "devices/cuda/kernels/executor/table.h"
#include "devices/portable/rules/update_rule.h"

namespace spool::cuda {

kernels::Path run_tuned(const Executor& executor, const kernels::Update& kernel) {
  detail::visit_float(kernel.dtype, [&]<class T>(T) {
    TableBody<portable::UpdateBody<T>, 128> table;
    for (const kernels::UpdateItem& item : kernel.items) {
      table.add(executor, item.count,
                {portable::update_coefficients<T>(kernel, item), item, executor.fault()});
    }
    table.launch(executor);
  });
  return "table";
}

}  // namespace spool::cuda
