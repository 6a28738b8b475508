#include "autograd/fingerprint.h"

#include <cstring>

#include "core/fail.h"
#include "core/tensor_access.h"
#include "devices/backend.h"
#include "devices/kernels/elementwise.h"
#include "devices/kernels/index.h"
#include "devices/kernels/reduce.h"

namespace spool::detail {

Tensor fingerprint(const Tensor& x) {
  // A prime, so that swapping rows moves elements from one sum to another.
  constexpr int64_t sums = 251;
  // Sums of the bits, which an infinity or a large value cannot swamp.
  const DType unit = size_of(x.dtype()) < 4 ? DType::u8 : DType::i32;
  const int64_t count = byte_size(x.spec()) / size_of(unit);
  // An odd number, so that a change to one bit of every element cannot wrap round to none.
  const int64_t rows = count < sums ? 0 : (count / sums - 1) | 1;
  const int64_t rest = count - rows * sums;
  Tensor print =
      TensorAccess::allocate(rest + (rows > 0 ? sums : 0), unit, TensorAccess::memory(x));
  const auto add_rows = [&](int64_t start, int64_t height, int64_t width) {
    if (height * width == 0) return;
    const int64_t offset = start * size_of(unit);
    kernels::launch(
        x.device(),
        kernels::Reduce{kernels::ReduceFn::sum,
                        unit,
                        {1, height, width},
                        static_cast<const std::byte*>(TensorAccess::data(x)) + offset,
                        static_cast<std::byte*>(TensorAccess::writable(print)) + offset});
  };
  add_rows(0, 1, rest);
  add_rows(rest, rows, sums);
  return print;
}

void require_same_fingerprint(const char* op, const char* complaint, const Tensor& a,
                              const Tensor& b) {
  if (a.spec() != b.spec()) fail(op, "{}", complaint);
  const void* const first = TensorAccess::data(a);
  const void* const second = TensorAccess::data(b);
  const int64_t bytes = byte_size(a.spec());
  if (bytes == 0) return;
  const Device device = a.device();
  if (device.is_cpu()) {
    if (std::memcmp(first, second, bytes) != 0) fail(op, "{}", complaint);
    return;
  }
  const Scratch<bool> differs(bytes, TensorAccess::memory(a));
  const Scratch<int64_t> flags(bytes, TensorAccess::memory(a));
  kernels::Binary compare{
      kernels::BinaryFn::not_equal, DType::u8, {}, first, second, differs.data()};
  compare.walk.append(bytes, {1, 1});
  kernels::launch(device, compare);
  kernels::launch(device,
                  kernels::Cast{DType::boolean, DType::i64, bytes, differs.data(), flags.data()});
  kernels::launch(device, kernels::CheckIndices{op, nullptr, bytes, 1, flags.data(), complaint});
}

}  // namespace spool::detail
