#include "devices/kernels/reduce.h"

#include "devices/portable/portable.h"

namespace spool::portable {
namespace {

template <class T>
struct SumReducer {
  using Value = RunningTotal<T>;
  kernels::Reduce kernel;
  /// A mean of doubles has no wider type to keep its sum finite.
  Value scale =
      static_cast<Value>(kernel.divisor == 1 ? 1 : kernels::overflow_guard(kernel.extents.length));

  SPOOL_HD Value load(ReducePosition at) const {
    return static_cast<Value>(static_cast<const T*>(kernel.x)[at.offset]) * scale;
  }
  SPOOL_HD Value combine(Value a, Value b) const { return a + b; }
  SPOOL_HD void store(int64_t output, Value total) const {
    if constexpr (std::is_floating_point_v<T>) total /= kernel.divisor * scale;
    static_cast<T*>(kernel.y)[output] = static_cast<T>(total);
  }
};

template <class T>
struct ExtremeReducer {
  struct Value {
    T value;
    int64_t position;
  };
  kernels::Reduce kernel;

  SPOOL_HD Value load(ReducePosition at) const {
    return {static_cast<const T*>(kernel.x)[at.offset], at.along};
  }

  SPOOL_HD Value combine(Value a, Value b) const {
    const Value first = a.position < b.position ? a : b;
    const Value later = a.position < b.position ? b : a;
    if (first.value != first.value) return first;
    const bool largest =
        kernel.fn == kernels::ReduceFn::max || kernel.fn == kernels::ReduceFn::argmax;
    return (largest ? first.value >= later.value : first.value <= later.value) ? first : later;
  }

  SPOOL_HD void store(int64_t output, Value winner) const {
    if (gives_index(kernel.fn)) {
      static_cast<int64_t*>(kernel.y)[output] = winner.position;
    } else {
      static_cast<T*>(kernel.y)[output] = winner.value;
    }
  }
};

/// One index for each line along the axis.
template <class T>
struct ScanBody {
  kernels::Scan kernel;

  SPOOL_HD void operator()(int64_t line) const {
    const int64_t length = kernel.extents.length;
    const int64_t inner = kernel.extents.inner;
    const int64_t start = line / inner * length * inner + line % inner;
    RunningTotal<T> total = 0;
    for (int64_t step = 0; step < length; ++step) {
      const int64_t offset = start + (kernel.reverse ? length - 1 - step : step) * inner;
      total += static_cast<RunningTotal<T>>(static_cast<const T*>(kernel.x)[offset]);
      static_cast<T*>(kernel.y)[offset] = static_cast<T>(total);
    }
  }
};

}  // namespace

void run(const Executor& executor, const kernels::Reduce& kernel) {
  detail::visit_number(kernel.dtype, [&]<class T>(T) {
    if (kernel.fn == kernels::ReduceFn::sum) {
      executor.reduce(kernel.extents, SumReducer<T>{kernel});
    } else {
      executor.reduce(kernel.extents, ExtremeReducer<T>{kernel});
    }
  });
}

void run(const Executor& executor, const kernels::Scan& kernel) {
  detail::visit_number(kernel.dtype, [&]<class T>(T) {
    executor.map(kernel.extents.outer * kernel.extents.inner, ScanBody<T>{kernel},
                 kernel.extents.length);
  });
}

}  // namespace spool::portable
