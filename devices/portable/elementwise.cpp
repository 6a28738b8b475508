#include "devices/kernels/elementwise.h"

#include "devices/portable/portable.h"

namespace spool::portable {
namespace {

template <class T>
struct FillBody {
  T value;
  T* y;

  SPOOL_HD void operator()(int64_t i) const { y[i] = value; }
};

template <class From, class To>
struct CastBody {
  const From* x;
  To* y;

  SPOOL_HD void operator()(int64_t i) const { y[i] = detail::convert<To>(x[i]); }
};

template <kernels::UnaryFn fn, class T>
struct UnaryBody {
  const T* x;
  void* y;

  SPOOL_HD void operator()(int64_t i) const {
    static_cast<kernels::ResultOf<fn, T>*>(y)[i] = kernels::unary_value<fn>(x[i]);
  }
};

template <kernels::BinaryFn fn, class T>
struct BinaryBody {
  kernels::Binary kernel;

  SPOOL_HD void operator()(int64_t i) const {
    const auto at = kernel.walk.offsets(i);
    static_cast<kernels::ResultOf<fn, T>*>(kernel.y)[i] = kernels::binary_value<fn>(
        static_cast<const T*>(kernel.a)[at[0]], static_cast<const T*>(kernel.b)[at[1]],
        static_cast<T>(kernel.slope));
  }
};

template <class T>
struct SelectBody {
  kernels::Select kernel;

  SPOOL_HD void operator()(int64_t i) const {
    const auto at = kernel.walk.offsets(i);
    static_cast<T*>(kernel.y)[i] = kernel.condition[at[0]] ? static_cast<const T*>(kernel.a)[at[1]]
                                                           : static_cast<const T*>(kernel.b)[at[2]];
  }
};

template <auto fn, class Visitor>
void visit_operand(DType dtype, const Visitor& visitor) {
  if constexpr (traits_of(fn).takes == kernels::Takes::floats) {
    detail::visit_float(dtype, visitor);
  } else {
    // A bool is a byte of 0 or 1.
    detail::visit_number(dtype == DType::boolean ? DType::u8 : dtype, visitor);
  }
}

}  // namespace

void run(const Executor& executor, const kernels::Fill& kernel) {
  detail::visit_bits(kernel.dtype, [&]<class T>(T) {
    executor.map(kernel.count, FillBody<T>{static_cast<T>(kernel.bits), static_cast<T*>(kernel.y)});
  });
}

void run(const Executor& executor, const kernels::Cast& kernel) {
  detail::visit_any(kernel.from, [&]<class From>(From) {
    detail::visit_any(kernel.to, [&]<class To>(To) {
      executor.map(kernel.count, CastBody<From, To>{static_cast<const From*>(kernel.x),
                                                    static_cast<To*>(kernel.y)});
    });
  });
}

void run(const Executor& executor, const kernels::Unary& kernel) {
  visit_function(kernel.fn, [&]<kernels::UnaryFn fn>() {
    visit_operand<fn>(kernel.dtype, [&]<class T>(T) {
      executor.map(kernel.count, UnaryBody<fn, T>{static_cast<const T*>(kernel.x), kernel.y}, 4);
    });
  });
}

void run(const Executor& executor, const kernels::Binary& kernel) {
  visit_function(kernel.fn, [&]<kernels::BinaryFn fn>() {
    visit_operand<fn>(kernel.dtype, [&]<class T>(T) {
      executor.map(kernel.walk.count(), BinaryBody<fn, T>{kernel}, 2);
    });
  });
}

void run(const Executor& executor, const kernels::Select& kernel) {
  detail::visit_bits(kernel.dtype, [&]<class T>(T) {
    executor.map(kernel.walk.count(), SelectBody<T>{kernel}, 2);
  });
}

}  // namespace spool::portable
