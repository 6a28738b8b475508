#include "autograd/check/finite_differences.h"

#include <spool/transforms.h>

#include <algorithm>
#include <cmath>

#include "core/elements.h"
#include "core/fail.h"
#include "core/tensor_access.h"

namespace spool::detail {
namespace {

Tensor tensor_like(const Tensor& model, std::span<const double> values) {
  const Tensor on_host = visit_float(model.dtype(), [&]<class T>(T) {
    return tensor(std::vector<T>(values.begin(), values.end()), model.shape());
  });
  return TensorAccess::transfer(on_host, TensorAccess::memory(model));
}

std::vector<double> flat_values(const std::vector<Tensor>& outputs) {
  std::vector<double> flat;
  for (const Tensor& y : outputs) {
    if (!is_checked(y)) continue;
    const std::vector<double> values = y.to_vector<double>();
    flat.insert(flat.end(), values.begin(), values.end());
  }
  return flat;
}

}  // namespace

double dot(Terms terms, const std::vector<double>& values) {
  double total = 0;
  for (const auto [index, weight] : terms) total += weight * values[index];
  return total;
}

double norm(Terms terms, const std::vector<double>& values) {
  double total = 0;
  for (const auto [index, weight] : terms) {
    if (std::isfinite(values[index])) total = std::hypot(total, weight * values[index]);
  }
  return total;
}

void unless_out_of_domain(FunctionRef<void()> action) {
  try {
    action();
  } catch (const OutOfMemory&) {
    throw;
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception&) {
    return;
  }
}

CheckedFunction::CheckedFunction(const Function& f, std::vector<Tensor> inputs)
    : f_(f), inputs_(std::move(inputs)) {
  if (std::ranges::none_of(inputs_, is_checked))
    fail("check_gradients", "no input has dtype f32 or f64");
  auto [outputs, pullback] = vjp(f_, inputs_);
  if (std::ranges::none_of(outputs, is_checked))
    fail("check_gradients", "no output has dtype f32 or f64");
  outputs_ = std::move(outputs);
  pullback_ = pullback;
  values_ = flat_values(outputs_);
  const auto same = [](double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); };
  if (!std::ranges::equal(values_, flat_values(f_(inputs_)), same)) {
    fail("check_gradients",
         "the function gave two results for the same inputs; draw its random "
         "numbers from a Generator, or outside it");
  }
}

std::vector<Tensor> CheckedFunction::inputs_with(int input,
                                                 const std::vector<double>& elements) const {
  std::vector<Tensor> moved = inputs_;
  moved[input] = tensor_like(inputs_[input], elements);
  return moved;
}

CheckedFunction CheckedFunction::at(int input, const std::vector<double>& elements) const {
  CheckedFunction moved(f_, inputs_with(input, elements));
  if (moved.values_.size() != values_.size()) fail("check_gradients", "the outputs change shape");
  return moved;
}

std::vector<double> CheckedFunction::values_at(int input,
                                               const std::vector<double>& elements) const {
  std::vector<double> values;
  unless_out_of_domain([&] { values = flat_values(f_(inputs_with(input, elements))); });
  if (values.size() != values_.size()) values.assign(values_.size(), NAN);
  return values;
}

std::vector<Tensor> CheckedFunction::cotangents(Terms weights) const {
  std::vector<double> dense(values_.size());
  for (const auto [index, weight] : weights) dense[index] = weight;
  std::vector<Tensor> result;
  std::span<const double> rest = dense;
  for (const Tensor& y : outputs_) {
    result.push_back(is_checked(y) ? tensor_like(y, rest.first(y.numel())) : Tensor());
    if (is_checked(y)) rest = rest.subspan(y.numel());
  }
  return result;
}

std::vector<double> CheckedFunction::gradient(int input, Terms weights) const {
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access)
  return (*pullback_)(cotangents(weights))[input].to_vector<double>();
}

std::pair<int, int64_t> CheckedFunction::locate(int64_t flat) const {
  for (int output = 0;; ++output) {
    const int64_t count = is_checked(outputs_[output]) ? outputs_[output].numel() : 0;
    if (flat < count) return {output, flat};
    flat -= count;
  }
}

Line::Line(const CheckedFunction& f, int input, Terms direction, const StepRange& steps)
    : f_(f),
      input_(input),
      direction_(direction),
      origin_(f.inputs()[input].to_vector<double>()),
      range_(steps),
      first_(&ladder_.emplace_back(across(steps.first))) {}

const Differences& Line::farthest() {
  if (!farthest_) farthest_ = across(range_.largest);
  return *farthest_;
}

bool Line::widen() {
  // With an irrational ratio, the steps' rounding errors do not fall in line.
  const double ratio = std::exp(++widenings_);
  const std::size_t before = ladder_.size();
  if (range_.first / ratio >= range_.smallest) ladder_.push_front(across(range_.first / ratio));
  if (range_.first * ratio <= range_.largest) ladder_.push_back(across(range_.first * ratio));
  return ladder_.size() > before;
}

/// A move that the input's dtype holds exactly on both sides.
double Line::rounded_move(const Term& term, double step) const {
  const double size = std::abs(origin_[term.index]);
  const double move = step * term.weight;
  const double far = size + std::abs(move);
  if (!std::isfinite(far)) return move;
  const auto rounded = [far]<class T>(T) -> double { return static_cast<T>(far); };
  return std::copysign(visit_float(f_.inputs()[input_].dtype(), rounded) - size, move);
}

std::vector<double> Line::moved(double step) const {
  std::vector<double> elements = origin_;
  for (const Term& term : direction_) elements[term.index] += rounded_move(term, step);
  return elements;
}

Differences Line::across(double step) const {
  Differences result{0, f_.values_at(input_, moved(step)), f_.values_at(input_, moved(-step))};
  for (const Term& term : direction_) result.step += rounded_move(term, step) / term.weight;
  result.step /= std::ssize(direction_);
  for (std::size_t i = 0; i < f_.values().size(); ++i) {
    // An infinity that stays has not changed.
    const auto change = [here = f_.values()[i]](double y) { return y == here ? 0 : y - here; };
    const double ahead = change(result.central[i]);
    const double behind = change(result.bend[i]);
    result.central[i] = (ahead - behind) / 2;
    result.bend[i] = (ahead + behind) / 2;
  }
  return result;
}

double Line::analytic_across(double step, Terms weights) const {
  const auto slope = [&](double to) {
    return dot(direction_, f_.at(input_, moved(to)).gradient(input_, weights));
  };
  double mean = NAN;
  unless_out_of_domain([&] { mean = (slope(step) + slope(-step)) / 2; });
  return mean;
}

}  // namespace spool::detail
