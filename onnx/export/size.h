// One trace cannot tell the batch size from a constant that equals it. So a function is traced at
// several batch sizes, and each number is known by what it was in all of them.
#pragma once

#include <algorithm>
#include <functional>
#include <vector>

#include "core/fail.h"

namespace spool::exporting {

struct BatchNotFree : Error {
  explicit BatchNotFree(std::string_view cause)
      : Error("save_onnx",
              fmt::format("the batch size cannot be kept free: {}; .batch_axes can fix the shape "
                          "of an input",
                          cause)) {}
};

class Size {
 public:
  Size(int64_t value = 0) : samples_{value} {}
  explicit Size(std::vector<int64_t> samples) : samples_(std::move(samples)) {
    if (std::ranges::count(samples_, samples_[0]) == std::ssize(samples_)) samples_.resize(1);
  }

  bool is_fixed() const { return samples_.size() == 1; }
  /// In one trace. The first has the largest batch.
  int64_t in(std::size_t trace) const { return samples_[is_fixed() ? 0 : trace]; }
  int64_t fixed() const {
    if (!is_fixed()) throw BatchNotFree("a setting changes with it");
    return samples_[0];
  }

  bool operator==(const Size&) const = default;
  friend Size operator+(const Size& a, const Size& b) { return each(a, b, std::plus()); }
  friend Size operator-(const Size& a, const Size& b) { return each(a, b, std::minus()); }
  friend Size operator*(const Size& a, const Size& b) { return each(a, b, std::multiplies()); }
  friend Size operator/(const Size& a, const Size& b) {
    return each(a, b, [](int64_t x, int64_t y) { return y == 0 ? 0 : x / y; });
  }

 private:
  template <class Function>
  static Size each(const Size& a, const Size& b, Function function) {
    std::vector<int64_t> results(std::max(a.samples_.size(), b.samples_.size()));
    for (std::size_t i = 0; i < results.size(); ++i) results[i] = function(a.in(i), b.in(i));
    return Size(std::move(results));
  }

  std::vector<int64_t> samples_;
};

using Sizes = std::vector<Size>;

inline Sizes sizes_of(const Ints& values) { return {values.begin(), values.end()}; }

/// In the first trace.
inline Ints sample_of(const Sizes& sizes) {
  Ints values;
  for (const Size& size : sizes) values.push_back(size.in(0));
  return values;
}

inline Size product_of(std::span<const Size> sizes) {
  Size product = 1;
  for (const Size& size : sizes) product = product * size;
  return product;
}

}  // namespace spool::exporting
