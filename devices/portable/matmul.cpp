#include "devices/kernels/matmul.h"

#include "devices/kernels/element_functions.h"
#include "devices/portable/portable.h"

namespace spool::portable {
namespace {

/// One element of the product.
template <class T>
struct MatmulBody {
  kernels::Matmul kernel;
  bool repairs;

  SPOOL_HD void operator()(int64_t index) const {
    if (repairs && std::isfinite(static_cast<const T*>(kernel.y)[index])) return;
    const int64_t column = index % kernel.n;
    const int64_t row = index / kernel.n % kernel.m;
    const int64_t matrix = index / kernel.n / kernel.m;
    const T* a = static_cast<const T*>(kernel.a.data) + matrix * kernel.a.batch_stride +
                 (kernel.a.transposed ? row : row * kernel.k);
    const T* b = static_cast<const T*>(kernel.b.data) + matrix * kernel.b.batch_stride +
                 (kernel.b.transposed ? column * kernel.k : column);
    const int64_t a_step = kernel.a.transposed ? kernel.m : 1;
    const int64_t b_step = kernel.b.transposed ? 1 : kernel.n;
    double total = 0;
    for (int64_t i = 0; i < kernel.k && !std::isnan(total); ++i) {
      total += kernels::product_term(a[i * a_step], b[i * b_step], kernel.masked);
    }
    if (kernel.bias) total += static_cast<const T*>(kernel.bias)[column];
    static_cast<T*>(kernel.y)[index] = kernel.relu && total < 0 ? T{0} : static_cast<T>(total);
  }
};

void map_matmul(const Executor& executor, const kernels::Matmul& kernel, bool repairs) {
  detail::visit_float(kernel.dtype, [&](auto element) {
    executor.map(kernel.batch * kernel.m * kernel.n, MatmulBody<decltype(element)>{kernel, repairs},
                 kernel.k);
  });
}

}  // namespace

void run(const Executor& executor, const kernels::Matmul& kernel) {
  map_matmul(executor, kernel, false);
}

void repair(const Executor& executor, const kernels::Matmul& kernel) {
  map_matmul(executor, kernel, true);
}

}  // namespace spool::portable
