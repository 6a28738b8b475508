// A function near a point, seen from the host in f64: what the gradient checker measures.
#pragma once

#include <spool/function.h>

#include <deque>
#include <optional>

#include "core/function_ref.h"

namespace spool::detail {

/// One element of a sparse vector: a direction in an input, or a cotangent for the flat outputs.
struct Term {
  int64_t index;
  double weight;
};
using Terms = std::span<const Term>;

double dot(Terms terms, const std::vector<double>& values);
/// The root of the sum of the squares of `dot`'s finite products.
double norm(Terms terms, const std::vector<double>& values);

inline bool is_checked(const Tensor& x) {
  return x.dtype() == DType::f32 || x.dtype() == DType::f64;
}

/// Runs `action`, which moves an input and so may leave the function's domain. Only a lack of
/// memory escapes.
void unless_out_of_domain(FunctionRef<void()> action);

/// All of a function's f32 and f64 outputs are flattened into one list of numbers.
class CheckedFunction {
 public:
  CheckedFunction(const Function& f, std::vector<Tensor> inputs);

  const std::vector<Tensor>& inputs() const { return inputs_; }
  const std::vector<Tensor>& outputs() const { return outputs_; }
  const std::vector<double>& values() const { return values_; }

  /// The same function where one input has other elements, and only its values there.
  CheckedFunction at(int input, const std::vector<double>& elements) const;
  std::vector<double> values_at(int input, const std::vector<double>& elements) const;

  /// The analytic gradient of the outputs' sum under `weights`.
  std::vector<double> gradient(int input, Terms weights) const;

  /// `weights` as a cotangent for each output; undefined for those that are not checked.
  std::vector<Tensor> cotangents(Terms weights) const;

  /// Which output, and which of its elements, a place in the flat list is.
  std::pair<int, int64_t> locate(int64_t flat) const;

 private:
  std::vector<Tensor> inputs_with(int input, const std::vector<double>& elements) const;

  Function f_;
  std::vector<Tensor> inputs_;
  std::vector<Tensor> outputs_;
  std::optional<Function> pullback_;
  std::vector<double> values_;
};

/// Each flat output's differences across one step to either side of the point. They are NaN
/// outside the function's domain.
struct Differences {
  /// What the input really moved by, once rounded to its dtype.
  double step;
  /// Half the change from one side to the other.
  std::vector<double> central;
  /// How far the mean of the two sides is from the point: large at a kink.
  std::vector<double> bend;
};

struct StepRange {
  double smallest;
  double first;
  double largest;
};

/// The function along a direction in one input, at a ladder of steps that grows on demand.
class Line {
 public:
  Line(const CheckedFunction& f, int input, Terms direction, const StepRange& steps);

  const CheckedFunction& function() const { return f_; }
  Terms direction() const { return direction_; }
  /// By rising step.
  const std::deque<Differences>& ladder() const { return ladder_; }
  const Differences& first() const { return *first_; }
  /// At the largest step of the range, which need not be on the ladder.
  const Differences& farthest();

  /// Adds a step at each end of the ladder. False once it spans the range.
  bool widen();

  Differences across(double step) const;
  /// The mean of the analytic slopes at one step to either side.
  double analytic_across(double step, Terms weights) const;

 private:
  double rounded_move(const Term& term, double step) const;
  std::vector<double> moved(double step) const;

  const CheckedFunction& f_;
  int input_;
  Terms direction_;
  std::vector<double> origin_;
  StepRange range_;
  int widenings_ = 0;
  std::deque<Differences> ladder_;
  const Differences* first_;
  std::optional<Differences> farthest_;
};

}  // namespace spool::detail
