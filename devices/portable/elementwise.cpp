#include "devices/portable/portable.h"
#include "devices/portable/rules/element_math.h"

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
    const auto value = unary_value<fn>(x[i]);
    static_cast<std::remove_const_t<decltype(value)>*>(y)[i] = value;
  }
};

template <kernels::BinaryFn fn, class T>
struct BinaryBody {
  kernels::Binary kernel;

  SPOOL_HD void operator()(int64_t i) const {
    const auto at = kernel.walk.offsets(i);
    const auto value = binary_value<fn>(static_cast<const T*>(kernel.a)[at[0]],
                                        static_cast<const T*>(kernel.b)[at[1]], kernel.weights);
    static_cast<std::remove_const_t<decltype(value)>*>(kernel.y)[i] = value;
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

template <class T>
void run_unary(const Executor& executor, const kernels::Unary& kernel) {
  visit_enum<kernels::UnaryFn::is_finite>(kernel.fn, [&](auto chosen) {
    constexpr kernels::UnaryFn fn = decltype(chosen)::value;
    if constexpr (std::is_floating_point_v<T> || takes_integers(fn)) {
      executor.map(kernel.count, UnaryBody<fn, T>{static_cast<const T*>(kernel.x), kernel.y}, 4);
    }
  });
}

template <class T>
void run_binary(const Executor& executor, const kernels::Binary& kernel) {
  visit_enum<kernels::BinaryFn::less_equal>(kernel.fn, [&](auto chosen) {
    constexpr kernels::BinaryFn fn = decltype(chosen)::value;
    if constexpr (std::is_floating_point_v<T> || takes_integers(fn)) {
      executor.map(kernel.walk.count(), BinaryBody<fn, T>{kernel}, 2);
    }
  });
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
  detail::visit_number(kernel.dtype, [&]<class T>(T) { run_unary<T>(executor, kernel); });
}

void run(const Executor& executor, const kernels::Binary& kernel) {
  // A bool is a byte of 0 or 1.
  detail::visit_number(kernel.dtype == DType::boolean ? DType::u8 : kernel.dtype,
                       [&]<class T>(T) { run_binary<T>(executor, kernel); });
}

void run(const Executor& executor, const kernels::Select& kernel) {
  detail::visit_bits(kernel.dtype, [&]<class T>(T) {
    executor.map(kernel.walk.count(), SelectBody<T>{kernel}, 2);
  });
}

}  // namespace spool::portable
