// The optimiser's step for many parameters in one launch, whose arguments hold the table of them.
#include "devices/cuda/kernels/dispatch.h"
#include "devices/portable/unroll.h"
#include "devices/portable/update_rule.h"

namespace spool::cuda {
namespace {

template <class T>
class UpdateTableBody {
 public:
  bool is_full() const { return size_ == capacity; }
  int64_t threads() const { return size_ == 0 ? 0 : rows_[size_ - 1].end_thread; }

  void add(const kernels::Update& kernel, const kernels::UpdateItem& item,
           const kernels::IndexFault* fault) {
    const int64_t item_threads = (item.count + elements_per_thread - 1) / elements_per_thread;
    const portable::UpdateBody<T> update{portable::update_coefficients<T>(kernel, item), item,
                                         fault};
    const Row row{update, threads(), threads() + item_threads};
    rows_[size_++] = row;
  }

  SPOOL_HD void operator()(int64_t thread) const {
    int low = 0;
    for (int high = size_ - 1; low < high;) {
      const int middle = (low + high) / 2;
      if (thread < rows_[middle].end_thread) {
        high = middle;
      } else {
        low = middle + 1;
      }
    }
    const Row& row = rows_[low];
    const int64_t step = row.end_thread - row.first_thread;
    SPOOL_UNROLL(1)
    for (int64_t i = thread - row.first_thread; i < row.update.item.count; i += step) row.update(i);
  }

 private:
  struct Row {
    portable::UpdateBody<T> update;
    int64_t first_thread;
    int64_t end_thread;
  };

  static constexpr int capacity = 128;
  /// To spread the cost of the search.
  static constexpr int64_t elements_per_thread = 4;

  int size_ = 0;
  std::array<Row, capacity> rows_{};
};

}  // namespace

kernels::Path run_tuned(const Executor& executor, const kernels::Update& kernel) {
  detail::visit_float(kernel.dtype, [&]<class T>(T) {
    for (auto item = kernel.items.begin(); item != kernel.items.end();) {
      UpdateTableBody<T> table;
      while (item != kernel.items.end() && !table.is_full())
        table.add(kernel, *item++, executor.fault());
      executor.map(table.threads(), table);
    }
  });
  return "table";
}

}  // namespace spool::cuda
