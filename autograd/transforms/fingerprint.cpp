#include "autograd/transforms/fingerprint.h"

#include <algorithm>
#include <atomic>
#include <cstring>

#include "core/fail.h"
#include "core/tensor_access.h"
#include "devices/backend.h"
#include "devices/cpu/parallel.h"
#include "devices/kernels/elementwise.h"
#include "devices/kernels/index.h"
#include "devices/kernels/reduce.h"

namespace spool::detail {
namespace {

// Four times a prime: the loop vectorises, and swapping rows moves elements to other sums.
constexpr int64_t fingerprint_sums = 4 * 61;

/// The CPU has no tuned reduction of integers, and the portable one is ten times slower than this.
void sum_words_on_host(const std::byte* words, int64_t rows, uint32_t* sums) {
  std::fill_n(sums, fingerprint_sums, 0);
  cpu::parallel_for(rows, 1024, [&](int64_t begin, int64_t end) {
    std::array<uint32_t, fingerprint_sums> own{};
    for (int64_t row = begin; row < end; ++row) {
      const std::byte* const first = words + row * sizeof own;
      for (int64_t i = 0; i < fingerprint_sums; ++i) {
        uint32_t word = 0;
        std::memcpy(&word, first + i * sizeof word, sizeof word);
        own[i] += word;
      }
    }
    for (int64_t i = 0; i < fingerprint_sums; ++i) std::atomic_ref(sums[i]) += own[i];
  });
}

}  // namespace

Tensor fingerprint(const Tensor& x) {
  constexpr int64_t sums = fingerprint_sums;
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
    const auto* from = static_cast<const std::byte*>(TensorAccess::data(x)) + start * size_of(unit);
    void* const to = static_cast<std::byte*>(TensorAccess::writable(print)) + start * size_of(unit);
    if (x.device().is_cpu() && unit == DType::i32 && width == sums) {
      sum_words_on_host(from, height, static_cast<uint32_t*>(to));
    } else {
      kernels::launch(x.device(),
                      kernels::Reduce{kernels::ReduceFn::sum, unit, {1, height, width}, from, to});
    }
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
