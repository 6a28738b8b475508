// Masked products on the tuned kernels, which know only plain ones. The two differ only where a NaN
// or an infinity meets a 0, and a look at a small part rules that out. Where it does not, two more
// products put the result right, however many such terms there are.
#include <algorithm>
#include <cmath>
#include <optional>
#include <span>
#include <string_view>

#include "devices/cpu/conv/specials.h"
#include "devices/cpu/simd/traffic.h"
#include "devices/cpu/tuned.h"
#include "devices/kernels/conv.h"
#include "devices/kernels/matmul.h"

namespace spool::cpu {
namespace {

void run_plain(kernels::Matmul matmul, DType dtype, const void* a, const void* b, void* y) {
  matmul.dtype = dtype;
  matmul.a.data = a;
  matmul.b.data = b;
  matmul.y = y;
  matmul.masked = false;
  matmul.kept = nullptr;
  kernels::cpu_backend().run(&matmul);
}

void run_plain(kernels::Conv conv, DType dtype, const void* a, const void* b, void* y) {
  conv.dtype = dtype;
  conv.a = a;
  conv.b = b;
  conv.result = y;
  conv.accumulate = conv.masked = false;
  conv.kept = nullptr;
  kernels::cpu_backend().run(&conv);
}

template <class T>
struct Factors {
  std::span<const T> a;
  std::span<const T> b;

  /// Writes the plain product of the factors with `change` applied to each element.
  template <class Product, class U, class Change>
  void multiply_changed(const Product& product, U* result, Change change) const {
    const auto fill = [&](std::span<const T> from, U* to) {
      parallel_elements(std::ssize(from), 1, false, [&](int64_t begin, int64_t end) {
        std::transform(from.begin() + begin, from.begin() + end, to + begin, change);
      });
    };
    const detail::Scratch<U> left(std::ssize(a));
    const detail::Scratch<U> right(std::ssize(b));
    fill(a, left.data());
    fill(b, right.data());
    run_plain(product, dtype_of<U>, left.data(), right.data(), result);
  }
};

/// Replaces each of `count` results that only masked terms have spoilt. `addend` may be null.
template <class T, class Product>
void repair_masked(const Product& product, kernels::Path path, Factors<T> factors, T* result,
                   int64_t count, const T* addend = nullptr) {
  if (!specials_in(factors.a).zero && !specials_in(factors.b).zero) return;
  // From 0x1.FFp127 on, bf16 rounds to infinity.
  const T limit = std::string_view(path).ends_with("_bf16") ? 0x1.FFp127F : INFINITY;
  // With each spoilt factor as `huge`, and each other but 0 as 1, a sum reaches `huge` only if it
  // really uses a spoilt one. In f64 no algorithm mixes the terms of different sums.
  constexpr double huge = 0x1p100;
  const detail::Scratch<double> uses(count);
  factors.multiply_changed(product, uses.data(), [=](T value) {
    return std::abs(value) < limit ? static_cast<double>(value != 0) : huge;
  });
  const auto is_clean = [](double use) { return use < huge; };
  if (std::none_of(uses.data(), uses.data() + count, is_clean)) return;

  const detail::Scratch<T> clean(count);
  factors.multiply_changed(product, clean.data(),
                           [=](T value) { return std::abs(value) < limit ? value : T{0}; });
  parallel_elements(count, 2, false, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      if (std::isfinite(result[i]) || !is_clean(uses.data()[i])) continue;
      result[i] = addend ? addend[i] + clean.data()[i] : clean.data()[i];
    }
  });
}

/// A spoilt factor spoils a whole row or column of the result, and so the first of the other kind.
template <class T>
bool has_spoilt_edge(const kernels::Matmul& matmul) {
  const T* const y = static_cast<const T*>(matmul.y);
  for (int64_t matrix = 0; matrix < matmul.batch; ++matrix) {
    const T* const first = y + matrix * matmul.m * matmul.n;
    if (specials_in(elements_at<T>(first, matmul.n)).spoilt) return true;
    for (int64_t row = 1; row < matmul.m; ++row) {
      if (!std::isfinite(first[row * matmul.n])) return true;
    }
  }
  return false;
}

template <class T>
kernels::Path run_masked_conv(const kernels::Conv& conv) {
  const kernels::ConvCounts counts(conv);
  const Factors<T> factors{elements_at<T>(conv.a, counts.a), elements_at<T>(conv.b, counts.b)};
  // The filter is the small side: a factor here, and otherwise the result.
  if (conv.pass != kernels::ConvPass::filter_grad) {
    const Specials in_filter = specials_in_filter<T>(conv);
    if (!in_filter.zero && !in_filter.spoilt) return run_tuned(conv);
  }
  T* const result = static_cast<T*>(conv.result);
  std::optional<detail::Scratch<T>> addend;
  if (conv.accumulate) std::copy_n(result, counts.result, addend.emplace(counts.result).data());
  const kernels::Path path = run_tuned(conv);
  if (path && specials_in(elements_at<T>(result, counts.result)).spoilt) {
    repair_masked(conv, path, factors, result, counts.result, addend ? addend->data() : nullptr);
  }
  return path;
}

}  // namespace

kernels::Path run_masked(const kernels::Matmul& matmul) {
  if (!element_routines(matmul.dtype)) return kernels::declined;
  const kernels::Path path = run_tuned(matmul);
  detail::visit_float(matmul.dtype, [&]<class T>(T) {
    if (!path || !has_spoilt_edge<T>(matmul)) return;
    const auto factor = [&](const kernels::Matmul::Operand& operand, int64_t lines) {
      return elements_at<T>(operand.data,
                            (matmul.batch - 1) * operand.batch_stride + lines * matmul.k);
    };
    repair_masked(matmul, path, Factors<T>{factor(matmul.a, matmul.m), factor(matmul.b, matmul.n)},
                  static_cast<T*>(matmul.y), matmul.batch * matmul.m * matmul.n);
  });
  return path;
}

kernels::Path run_masked(const kernels::Conv& conv) {
  if (!element_routines(conv.dtype)) return kernels::declined;
  return detail::visit_float(conv.dtype, [&]<class T>(T) { return run_masked_conv<T>(conv); });
}

}  // namespace spool::cpu
