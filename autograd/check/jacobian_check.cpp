#include "autograd/check/jacobian_check.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "autograd/check/slope_check.h"

namespace spool::detail {
namespace {

using Values = std::vector<double>;
using Sparse = std::vector<Term>;

struct Precision {
  DType dtype;
  double step;
  double rtol;
  /// The share of a gradient's size to which differences must be sure for a pass.
  double resolution;
  double atol = 0;
};

Precision precision_for(const CheckedFunction& f, int input, const GradientCheckOptions& options) {
  const auto is_single = [](const Tensor& x) { return x.dtype() == DType::f32; };
  Precision chosen = is_single(f.inputs()[input]) || std::ranges::any_of(f.outputs(), is_single)
                         ? Precision{DType::f32, 4e-3, 2e-3, 1e-2}
                         : Precision{DType::f64, 1e-5, 1e-6, 3e-3};
  if (options.step > 0) chosen.step = options.step;
  if (options.rtol >= 0) chosen.rtol = options.rtol;
  if (options.atol >= 0) chosen.atol = options.atol;
  chosen.resolution = std::max(chosen.resolution, chosen.rtol);
  return chosen;
}

struct Finding {
  SlopeFinding slope = {};
  int64_t element = -1;  ///< In the input; -1 for a whole direction.
  int64_t output = -1;   ///< In the flat outputs.
  bool ignores_cotangent = false;

  bool is(GradientVerdict verdict) const { return slope.verdict == verdict; }
  auto rank() const { return std::pair(severity(slope.verdict), slope.error()); }
};

/// Narrows `terms` to one, keeping at each halving the half with the larger error.
int64_t bisect(Terms terms, FunctionRef<double(Terms)> error_of) {
  while (terms.size() > 1) {
    const Terms low = terms.first(terms.size() / 2);
    const Terms high = terms.subspan(low.size());
    terms = error_of(low) >= error_of(high) ? low : high;
  }
  return terms.front().index;
}

Ints unravel(int64_t flat, const Shape& shape) {
  Ints index = shape;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    index[axis] = flat % shape[axis];
    flat /= shape[axis];
  }
  return index;
}

/// The median size of the finite elements that are not 0, or 1 if there are none.
double typical_size(Values elements) {
  std::erase_if(elements, [](double x) { return !std::isnormal(x); });
  if (elements.empty()) return 1;
  const auto middle = elements.begin() + std::ssize(elements) / 2;
  std::ranges::nth_element(elements, middle, {}, [](double x) { return std::abs(x); });
  return std::abs(*middle);
}

/// Of the terms whose products with `values` are not 0, those that are far smaller than usual: the
/// lowest quarter, or else those below a wide gap. There may be none.
Sparse faint_part(Sparse terms, const Values& values) {
  const auto size = [&](const Term& term) { return std::abs(term.weight * values[term.index]); };
  std::erase_if(terms, [&](const Term& term) { return !std::isnormal(size(term)); });
  if (terms.empty()) return {};
  std::ranges::sort(terms, {}, size);
  const double faint =
      std::min(norm(terms, values) / std::sqrt(terms.size()), size(terms.back())) / 100;
  const auto quarter = terms.begin() + (std::ssize(terms) + 3) / 4;
  const auto clear = std::ranges::lower_bound(terms, faint, {}, size);
  if (clear >= quarter) return {terms.begin(), quarter};
  if (clear != terms.begin() && size(clear[-1]) < size(*clear) / 1000)
    return {terms.begin(), clear};
  return {};
}

/// The checks on one input. Each output tensor is held to the size of its own gradient.
class InputCheck {
 public:
  InputCheck(const CheckedFunction& f, int input, const GradientCheckOptions& options)
      : f_(f),
        input_(input),
        options_(options),
        precision_(precision_for(f, input, options)),
        x_(f.inputs()[input].to_vector<double>()),
        typical_(typical_size(x_)),
        left_out_(x_.size()),
        sizes_(f.outputs().size()) {}

  Finding run() {
    constexpr int64_t largest_whole_side = 1024;
    whole_ = options_.directions == 0 &&
             std::max(std::ssize(x_), std::ssize(f_.values())) <= largest_whole_side;
    check_zero_cotangent();
    if (!is_wrong()) check_finite();
    const int trials = options_.directions > 0 ? options_.directions : 3;
    for (int trial = 0; trial < trials && !is_wrong(); ++trial) check_random_direction(trial);
    if (whole_ && !is_wrong()) check_every_entry();
    return worst_;
  }

  /// The input, moved off any kink or tie.
  Values nudged() const {
    Values elements = x_;
    for (const auto [index, weight] : random_direction(-1))
      elements[index] += weight * std::sqrt(precision_.step);
    return elements;
  }

  double max_error() const { return max_error_; }
  DType dtype() const { return precision_.dtype; }

 private:
  bool is_wrong() const { return worst_.is(GradientVerdict::wrong); }

  void keep(const Finding& finding) {
    max_error_ = std::max(max_error_, finding.slope.error());
    if (finding.rank() > worst_.rank()) worst_ = finding;
  }

  /// What a step is a share of.
  double scale(int64_t element) const {
    if (options_.step > 0) return 1;
    return std::isfinite(x_[element]) ? std::max(typical_, std::abs(x_[element])) : typical_;
  }

  /// Steps reach from the input's last bits to beyond both its size and 1, since the function may
  /// vary on any of those scales.
  Line line_along(Terms direction) const {
    double coarsest = 1e-6;
    double unit = 1;
    for (const auto [index, weight] : direction) {
      if (std::isfinite(x_[index])) coarsest = std::max(coarsest, std::abs(x_[index] / weight));
      unit = std::min(unit, scale(index));
    }
    const double smallest = 8 * limits_of(precision_.dtype).epsilon * coarsest;
    const double largest = options_.step > 0 ? options_.step : std::min(8 / unit, 1e30);
    return {f_, input_, direction, {smallest, precision_.step, largest}};
  }

  uint64_t seed(int trial) const { return ((options_.seed * 8191 + input_) * 8191 + trial) * 2; }

  Sparse random_direction(int trial) const {
    Sparse direction = random_terms(std::ssize(x_), seed(trial));
    std::erase_if(direction, [&](const Term& term) { return left_out_[term.index]; });
    for (auto& [index, weight] : direction) weight *= scale(index);
    return direction;
  }

  /// A cotangent for each output tensor. An infinite element, such as a masked logit, has no
  /// differences to compare. Odd trials turn the last one round, and take it beyond 1.
  std::vector<Sparse> random_cotangents(int trial) const {
    std::vector<Sparse> cotangents(f_.outputs().size());
    for (const auto [index, weight] : random_terms(std::ssize(f_.values()), seed(trial / 2) + 1)) {
      if (!std::isfinite(f_.values()[index])) continue;
      cotangents[f_.locate(index).first].push_back({index, trial % 2 == 0 ? weight : -4 * weight});
    }
    return cotangents;
  }

  /// For a slope whose entries may be as large as `size`, or 0 if they all vanish.
  SlopeTolerance tolerance(double size, double atol) const {
    return {precision_.rtol, atol, precision_.rtol * size,
            size == 0 ? INFINITY : precision_.resolution * size,
            8 * limits_of(precision_.dtype).epsilon * size};
  }

  SlopeFinding judge(Line& line, Terms weights, double analytic, const SlopeTolerance& tolerance) {
    return check_slope(line, weights, analytic, tolerance, precision_.dtype, attempts_);
  }

  /// No rounding, kink or scale excuses a gradient that comes from no cotangent.
  void check_zero_cotangent() {
    const Values gradient = f_.gradient(input_, {});
    for (int64_t element = 0; element < std::ssize(x_); ++element) {
      if (std::isnormal(gradient[element]))
        keep({{GradientVerdict::wrong, gradient[element], 0, 0}, element, -1, true});
    }
  }

  /// A gradient that is not finite is wrong if the function is finite and smooth there. Its element
  /// is left out of the other checks, which it would spoil.
  void check_finite() {
    const Values& values = f_.values();
    Sparse weights = random_terms(std::ssize(values), seed(0) + 1);
    const bool all_finite = std::erase_if(weights, [&](const Term& term) {
                              return !std::isfinite(values[term.index]);
                            }) == 0;
    const auto nan = std::ranges::find_if(values, [](double y) { return std::isnan(y); });
    if (nan != values.end() || weights.empty()) {
      keep({{GradientVerdict::not_smooth, NAN, NAN, 0},
            -1,
            nan == values.end() ? 0 : nan - values.begin()});
    }
    const Values gradient = f_.gradient(input_, weights);
    int looks = 8;
    for (int64_t element = 0; element < std::ssize(x_); ++element) {
      left_out_[element] = !std::isfinite(gradient[element]);
      if (!left_out_[element] || is_wrong() || looks-- <= 0) continue;
      const Term along{element, scale(element)};
      Line line = line_along({&along, 1});
      const bool wrong =
          all_finite && judge(line, weights, gradient[element], tolerance(0, 0)).verdict ==
                            GradientVerdict::wrong;
      const Values& change = line.first().central;
      const auto most = std::ranges::max_element(change, {}, [](double y) { return std::abs(y); });
      const SlopeFinding slope{wrong ? GradientVerdict::wrong : GradientVerdict::not_smooth,
                               gradient[element], *most / (line.first().step * along.weight), 0};
      keep({slope, element, most - change.begin()});
    }
  }

  /// Whether a gradient is only what rounding leaves of zero, as for a bias before a batch norm.
  /// Then the last bits of the input and the cotangent change it. A kink does so on one side only,
  /// and a fast wave has a slope far beyond its height.
  bool is_rounding(const Line& line, Terms weights, const Values& gradient) {
    const Terms direction = line.direction();
    double height = 0;
    for (const Differences& across : line.ladder())
      height = std::max(height, norm(weights, across.central));
    if (height > 0 && norm(direction, gradient) > 1000 * height) return false;
    const auto is_unsettled = [&](double ulps) {
      const double factor = 1 + ulps * limits_of(precision_.dtype).epsilon;
      Values elements = x_;
      for (double& element : elements) element *= factor;
      Sparse scaled(weights.begin(), weights.end());
      for (Term& term : scaled) term.weight *= 1 + ulps * 1e-5;
      Values change = gradient;
      unless_out_of_domain([&] { change = f_.at(input_, elements).gradient(input_, scaled); });
      for (std::size_t i = 0; i < change.size(); ++i) change[i] -= gradient[i];
      return norm(direction, change) > norm(direction, gradient) / 20;
    };
    constexpr std::array<double, 8> moves = {1, 2, 3, 5, 8, 13, 21, 34};
    return std::ranges::any_of(moves, is_unsettled) &&
           std::ranges::any_of(moves, is_unsettled, std::negate());
  }

  /// Sets `size` to that of the slope's terms, or to 0 if they vanish. To confirm that takes every
  /// step, unless an earlier direction has done so.
  Finding along(Line& line, Terms weights, const Values& gradient, bool vanished, double& size) {
    const double analytic = dot(line.direction(), gradient);
    size = norm(line.direction(), gradient);
    // A larger cotangent can overflow a gradient that was finite.
    if (!std::isfinite(analytic))
      return {{GradientVerdict::inconclusive, analytic, NAN, precision_.step},
              -1,
              weights.front().index};
    const double atol = precision_.atol + precision_.rtol * size;
    SlopeTolerance for_zero = tolerance(0, atol);
    if (vanished) for_zero.goal = INFINITY;
    SlopeFinding slope =
        judge(line, weights, analytic, size > 0 ? tolerance(size, atol) : for_zero);
    const bool undecided =
        slope.verdict != GradientVerdict::passed && slope.verdict != GradientVerdict::wrong;
    if (undecided && size > 0 && is_rounding(line, weights, gradient)) {
      size = 0;
      slope = judge(line, weights, 0, for_zero);
      slope.analytic = analytic;
    }
    return {slope, -1, weights.front().index};
  }

  /// Keeps what a direction shows, as a single entry if one shows it too. A direction that only
  /// adds to other checks counts when it finds a fault.
  void keep_traced(const Finding& whole, Terms direction, Terms weights, const Values& gradient,
                   bool decides) {
    if (!decides && !whole.is(GradientVerdict::wrong)) return;
    if (whole.is(GradientVerdict::passed) || whole.rank().first < worst_.rank().first) {
      keep(whole);
      return;
    }
    const StepRange step{whole.slope.step, whole.slope.step, whole.slope.step};
    const auto error = [](const Line& line, Terms part, const Values& its_gradient) {
      const double numeric = dot(part, line.first().central) / line.first().step;
      return SlopeFinding{{}, dot(line.direction(), its_gradient), numeric, 0}.error();
    };
    const int64_t element = bisect(
        direction, [&](Terms part) { return error({f_, input_, part, step}, weights, gradient); });
    const Term along{element, scale(element)};
    const Line column(f_, input_, {&along, 1}, step);
    const int64_t output =
        bisect(weights, [&](Terms part) { return error(column, part, f_.gradient(input_, part)); });
    Line line = line_along({&along, 1});
    const Finding traced = entry(line, output, row(output)[element]);
    keep(traced.is(whole.slope.verdict) || traced.is(GradientVerdict::wrong) ? traced : whole);
  }

  void check_random_direction(int trial) {
    const Sparse direction = random_direction(trial);
    if (direction.empty()) return;
    Line line = line_along(direction);
    const std::vector<Sparse> cotangents = random_cotangents(trial);
    for (std::size_t output = 0; output < cotangents.size() && !is_wrong(); ++output) {
      const Sparse& weights = cotangents[output];
      if (weights.empty()) continue;
      const Values gradient = f_.gradient(input_, weights);
      double size = 0;
      const Finding finding =
          along(line, weights, gradient, trial > 0 && sizes_[output] == 0, size);
      const double each = size / std::sqrt(direction.size());
      const double usual = each / std::abs(weights.front().weight);
      // One trial's terms may cancel by chance, but they all vanish only if the gradient does.
      if (trial == 0 || usual == 0 || (sizes_[output] > 0 && usual > sizes_[output]))
        sizes_[output] = usual;
      keep_traced(finding, direction, weights, gradient, !whole_ || size == 0);
      if (trial > 0 || size == 0 || !std::isfinite(dot(direction, gradient))) continue;
      if (!finding.is(GradientVerdict::passed)) check_uphill(direction, weights, gradient, each);
      check_faint_elements(direction, weights, gradient, each);
      if (whole_) continue;
      const Sparse faint = faint_part(weights, line.first().central);
      if (!faint.empty()) check_uphill(direction, faint, f_.gradient(input_, faint), each);
    }
  }

  /// Along the gradient's own signs the slope is a sum without cancellation, which stands far
  /// above rounding and kinks. `each` is an element's usual share in the whole output's slope.
  void check_uphill(Sparse direction, Terms weights, const Values& gradient, double each,
                    bool must_show = false) {
    if (is_wrong() || direction.empty()) return;
    double turned = 0;
    for (auto& [index, weight] : direction) {
      if (gradient[index] == 0) continue;
      weight = std::copysign(weight, gradient[index]);
      ++turned;
    }
    Line line = line_along(direction);
    const double analytic = dot(direction, gradient);
    SlopeTolerance rough = tolerance(analytic, precision_.atol);
    rough.resolution = analytic / 2;
    rough.cancellation = tolerance(each * (turned + std::sqrt(direction.size())), 0).cancellation;
    const Finding finding{judge(line, weights, analytic, rough), -1, weights.front().index};
    keep_traced(finding, direction, weights, gradient,
                must_show && finding.is(GradientVerdict::inconclusive) &&
                    !is_rounding(line, weights, gradient));
  }

  /// Looks apart at the elements that the others drown. Where f32 cannot show even their sign,
  /// f64 may.
  void check_faint_elements(Sparse direction, Terms weights, const Values& gradient, double each) {
    const Sparse faint = faint_part(direction, gradient);
    const auto stays_faint = [&] {
      // One cotangent can cancel an element's gradient by chance.
      Sparse other = random_terms(std::ssize(weights), seed(-2));
      for (Term& term : other) term.index = weights[term.index].index;
      return norm(faint, f_.gradient(input_, other)) < each * std::sqrt(faint.size()) / 20;
    };
    check_uphill(faint, weights, gradient, each,
                 precision_.dtype == DType::f32 && !faint.empty() && stays_faint());
    std::erase_if(direction, [&](const Term& term) { return gradient[term.index] != 0; });
    check_uphill(direction, weights, gradient, each);
  }

  Values row(int64_t output) const {
    const Term cotangent{output, random_terms(1, seed(-1) + output).front().weight};
    Values gradient = f_.gradient(input_, {&cotangent, 1});
    for (double& element : gradient) element /= cotangent.weight;
    return gradient;
  }

  Finding entry(Line& column, int64_t output, double analytic) {
    const auto [element, scale] = column.direction().front();
    const Term weight{output, 1};
    const double size = sizes_[f_.locate(output).first];
    SlopeFinding slope =
        judge(column, {&weight, 1}, analytic * scale, tolerance(size, precision_.atol * scale));
    slope.analytic = analytic;
    slope.numeric /= scale;
    return {slope, element, output};
  }

  void check_every_entry() {
    std::vector<std::pair<int64_t, Values>> rows;
    for (int64_t output = 0; output < std::ssize(f_.values()); ++output) {
      // The directions have settled a gradient that vanishes.
      if (std::isfinite(f_.values()[output]) && sizes_[f_.locate(output).first] > 0)
        rows.emplace_back(output, row(output));
    }
    for (int64_t element = 0; element < std::ssize(x_) && !rows.empty() && !is_wrong(); ++element) {
      if (left_out_[element]) continue;
      const Term along{element, scale(element)};
      Line column = line_along({&along, 1});
      for (const auto& [output, slopes] : rows) {
        if (!is_wrong()) keep(entry(column, output, slopes[element]));
      }
    }
  }

  const CheckedFunction& f_;
  int input_;
  const GradientCheckOptions& options_;
  Precision precision_;
  Values x_;
  double typical_;
  std::vector<bool> left_out_;
  /// For each output tensor, its usual change for one scale of one element; 0 if that vanishes.
  Values sizes_;
  bool whole_ = false;
  int attempts_ = 256;
  Finding worst_;
  double max_error_ = 0;
};

}  // namespace

std::vector<Term> random_terms(int64_t count, uint64_t seed) {
  Sparse terms;
  terms.reserve(count);
  uint64_t state = (seed + 1) * 0x9E3779B97F4A7C15;
  for (int64_t index = 0; index < count; ++index) {
    state = state * 6364136223846793005 + 1442695040888963407;
    const double centred = static_cast<double>(state >> 11) * 0x1p-53 - 0.5;
    terms.push_back({index, static_cast<float>(0.8 * (centred + std::copysign(0.5, centred)))});
  }
  return terms;
}

int severity(GradientVerdict verdict) {
  constexpr std::array rising = {GradientVerdict::passed, GradientVerdict::not_smooth,
                                 GradientVerdict::inconclusive, GradientVerdict::wrong};
  return std::ranges::find(rising, verdict) - rising.begin();
}

GradientReport check_jacobian(const CheckedFunction& f, const GradientCheckOptions& options) {
  GradientReport report;
  Finding worst;
  // A fault spoils the gradients of all earlier layers, so the last wrong input lies nearest to it.
  for (int input = std::ssize(f.inputs()) - 1; input >= 0 && !worst.is(GradientVerdict::wrong);
       --input) {
    const Tensor& x = f.inputs()[input];
    if (!is_checked(x) || x.numel() == 0 || f.values().empty()) continue;
    InputCheck check(f, input, options);
    Finding finding = check.run();
    if (finding.is(GradientVerdict::not_smooth)) {
      // A kink must not hide a rule that is wrong all around it.
      unless_out_of_domain([&] {
        const Finding nearby = InputCheck(f.at(input, check.nudged()), input, options).run();
        if (nearby.is(GradientVerdict::wrong)) finding = nearby;
      });
    }
    report.max_error = std::max({report.max_error, check.max_error(), finding.slope.error()});
    if (finding.rank() < worst.rank()) continue;
    worst = finding;
    report.input = input;
    report.dtype = check.dtype();
  }
  report.verdict = worst.slope.verdict;
  report.analytic = worst.slope.analytic;
  report.numeric = worst.slope.numeric;
  report.ignores_cotangent = worst.ignores_cotangent;
  if (worst.element >= 0)
    report.input_index = unravel(worst.element, f.inputs()[report.input].shape());
  if (worst.output < 0) return report;
  const auto [output, place] = f.locate(worst.output);
  report.output = output;
  if (worst.element >= 0) report.output_index = unravel(place, f.outputs()[output].shape());
  return report;
}

}  // namespace spool::detail
