#include "autograd/transforms/fingerprint.h"

#include <spool/tape.h>

#include <algorithm>
#include <atomic>
#include <cstring>

#include "autograd/op/registry.h"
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

struct FingerprintOp : NoAttributes {
  static constexpr const char* name = "fingerprint";

  /// Sums of the bits, which an infinity or a large value cannot swamp.
  static DType unit_of(const Tensor& x) { return size_of(x.dtype()) < 4 ? DType::u8 : DType::i32; }

  /// How many units stay as they are, and how many rows of sums follow them.
  static std::pair<int64_t, int64_t> rest_and_rows(const Tensor& x) {
    const int64_t count = byte_size(x.spec()) / size_of(unit_of(x));
    // An odd number, so that a change to one bit of every element cannot wrap round to none.
    const int64_t rows = count < fingerprint_sums ? 0 : (count / fingerprint_sums - 1) | 1;
    return {count - rows * fingerprint_sums, rows};
  }

  TensorSpec infer(Inputs inputs) const {
    const auto [rest, rows] = rest_and_rows(inputs[0]);
    return {rest + (rows > 0 ? fingerprint_sums : 0), unit_of(inputs[0]), inputs[0].device()};
  }

  void forward(Forward& call) const {
    const Tensor& x = call.input(0);
    const DType unit = unit_of(x);
    const auto add_rows = [&](int64_t start, int64_t height, int64_t width) {
      if (height * width == 0) return;
      const int64_t offset = start * size_of(unit);
      const auto* from = static_cast<const std::byte*>(TensorAccess::data(x)) + offset;
      void* const to = static_cast<std::byte*>(call.output_data()) + offset;
      if (x.device().is_cpu() && unit == DType::i32 && width == fingerprint_sums) {
        sum_words_on_host(from, height, static_cast<uint32_t*>(to));
      } else {
        kernels::launch(
            x.device(),
            kernels::Reduce{kernels::ReduceFn::sum, unit, {1, height, width}, from, to});
      }
    };
    const auto [rest, rows] = rest_and_rows(x);
    add_rows(0, 1, rest);
    add_rows(rest, rows, fingerprint_sums);
  }
};

struct CheckSameOp {
  static constexpr const char* name = "check_same";
  const char* op;
  const char* complaint;
  SPOOL_ATTRIBUTES(op, complaint);

  std::array<TensorSpec, 0> infer(Inputs /*inputs*/) const { return {}; }

  void forward(Forward& call) const {
    const void* const a = TensorAccess::data(call.input(0));
    const void* const b = TensorAccess::data(call.input(1));
    const int64_t bytes = byte_size(call.input(0).spec());
    const Device device = call.device();
    if (device.is_cpu()) {
      if (std::memcmp(a, b, bytes) != 0) fail(op, "{}", complaint);
      return;
    }
    const Scratch<bool> differs(bytes, TensorAccess::memory(call.input(0)));
    const Scratch<int64_t> flags(bytes, TensorAccess::memory(call.input(0)));
    kernels::Binary compare{kernels::BinaryFn::not_equal, DType::u8, {}, a, b, differs.data()};
    compare.walk.append(bytes, {1, 1});
    kernels::launch(device, compare);
    kernels::launch(device,
                    kernels::Cast{DType::boolean, DType::i64, bytes, differs.data(), flags.data()});
    kernels::launch(device, kernels::CheckIndices{op, nullptr, bytes, 1, flags.data(), complaint});
  }
};

}  // namespace

OpTypes fingerprint_ops() { return op_types<FingerprintOp, CheckSameOp>(); }

Tensor fingerprint(const Tensor& x) {
  return without_recording([&] { return apply_op(FingerprintOp{}, x); });
}

void require_same_fingerprint(const char* op, const char* complaint, const Tensor& a,
                              const Tensor& b) {
  if (a.spec() != b.spec()) fail(op, "{}", complaint);
  if (a.numel() > 0) apply_op(CheckSameOp{op, complaint}, a, b);
}

}  // namespace spool::detail
