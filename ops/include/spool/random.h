// Counter-based random numbers: the same on every device and for any number of threads.
#pragma once

#include <spool/fill.h>
#include <spool/parameter.h>

namespace SPOOL_API spool {

struct IntegerOptions {
  detail::NamedFields named = {};
  /// It must hold every value that can be drawn.
  DType dtype = DType::i64;
  Device device = {};
};

/// A stream of random tensors. Each draw advances it, and copies share their position. Threads
/// that share one get different numbers, in the order that they come.
class Generator {
 public:
  explicit Generator(uint64_t seed);
  /// Keeps its position in `state`, a CPU i64 [2] of the seed and the number of draws so far, so
  /// that a checkpoint can hold it. Generators that differ in `stream` are independent.
  explicit Generator(const Parameter& state, uint64_t stream = 0);

  /// f32 or f64 in [low, high), a finite range.
  Tensor uniform(const Shape& shape, double low = 0, double high = 1,
                 const TensorOptions& options = {}) const;
  /// f32 or f64, with a standard deviation that is not negative.
  Tensor normal(const Shape& shape, double mean = 0, double deviation = 1,
                const TensorOptions& options = {}) const;
  /// In [low, high), which must not be empty.
  Tensor integers(const Shape& shape, int64_t low, int64_t high,
                  const IntegerOptions& options = {}) const;
  /// The numbers 0 to `count` - 1, shuffled.
  Tensor permutation(int64_t count, const IntegerOptions& options = {}) const;
  /// A class for each row of f32 or f64 `logits` [..., classes], with the chances that `softmax`
  /// gives, as i64 [...] on their device. A logit of -inf is never drawn. A row that has NaN or
  /// +inf, or only -inf, is refused; on a GPU, when a value is next read back.
  Tensor categorical(const Tensor& logits) const;
  /// [..., draws], with replacement.
  Tensor categorical(const Tensor& logits, int64_t draws) const;

  /// What the second constructor takes.
  const Parameter& state() const& { return state_; }
  Parameter state() const&& { return state_; }
  uint64_t stream() const { return stream_; }

 private:
  Parameter state_;
  uint64_t stream_ = 0;
};

/// Zeroes each element with probability `rate`, and divides the rest by 1 - `rate`. `x` is f32 or
/// f64, and `rate` from 0 to 1.
Tensor dropout(Tensor x, double rate, const Generator& generator);

}  // namespace spool
