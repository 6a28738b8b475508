// An exponential moving average of a model's weights, which often predicts better than they do.
#pragma once

#include <spool/store.h>

namespace SPOOL_API spool {

namespace detail {
struct AverageState;
}

struct WeightAverageOptions {
  detail::NamedFields named = {};
  /// The share of the average that an update keeps.
  double decay = 0.999;
  /// TensorFlow's: after n updates, the decay is at most (1 + n) / (10 + n).
  bool warm_up = false;
  /// Also averages the floats that are not trained, such as running statistics.
  bool statistics = true;
};

/// Copies refer to the same average, on which threads take turns.
class WeightAverage {
 public:
  explicit WeightAverage(const ParameterStore& store, const WeightAverageOptions& options = {});
  // Moving copies, so that no WeightAverage is ever empty.
  WeightAverage(const WeightAverage&) = default;
  WeightAverage& operator=(const WeightAverage&) = default;

  /// Moves the average towards the store's values, frozen or not. The first update copies them, and
  /// so does any update where either is not finite. Call it after each step.
  void update();
  int64_t updates() const;

  /// `store.values()`, with the average in place of each entry that has one.
  TensorMap values() const;

  /// Returns `fn()`, during which the store holds the averages, for every thread. Then the entries
  /// get their own values back, also if `fn` throws, and batch norm's new statistics are dropped;
  /// generators go on. Meanwhile steps, assignments, loads, updates, other averages' `with_weights`
  /// and checkpoints with training state are refused.
  template <class Fn>
  decltype(auto) with_weights(Fn&& fn) const {
    const Loan loan(state_);
    return std::forward<Fn>(fn)();
  }

 private:
  friend struct detail::NnAccess;

  class Loan {
   public:
    explicit Loan(std::shared_ptr<detail::AverageState> state);
    Loan(const Loan&) = delete;
    Loan& operator=(const Loan&) = delete;
    ~Loan();

   private:
    std::shared_ptr<detail::AverageState> state_;
  };

  std::shared_ptr<detail::AverageState> state_;
};

}  // namespace spool
