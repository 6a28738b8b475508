#include "autograd/check/slope_check.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace spool::detail {
namespace {

/// Stairs wider than this are taken for the function's own, and narrower ones for rounding.
constexpr double coarse_step = 1e-3;

/// The differences at one step, as slopes.
struct Quotients {
  double step;
  double central;
  double bend;
};

/// The slope by one step of the ladder and the next.
struct Estimate {
  int rung;
  double slope;
  double doubt;
};

class SlopeCheck {
 public:
  SlopeCheck(Line& line, Terms weights, double analytic, const SlopeTolerance& tolerance,
             DType dtype)
      : line_(line),
        weights_(weights),
        analytic_(analytic),
        tolerance_(tolerance),
        dtype_(dtype),
        size_(norm(weights, line.function().values())),
        rounding_(limits_of(dtype).epsilon * size_ + limits_of(dtype).least_normal) {}

  SlopeFinding run(int& attempts) {
    const Quotients first = quotients(line_.first());
    // Agreement is no accident, unless it is that of a zero with a step too small to show.
    if (error(first.central) <= allowed(first.central) &&
        (analytic_ != 0 || rounding_ / first.step <= tolerance_.goal + tolerance_.atol ||
         is_constant())) {
      return {GradientVerdict::passed, analytic_, first.central, first.step};
    }
    do {
      estimate();
      const Estimate* sure = agreeing(tolerance_.goal);
      if (sure && suspects_.empty()) return finding(GradientVerdict::passed, *sure);
    } while (line_.widen());

    const Estimate* proof = !suspects_.empty() && attempts-- > 0 ? upheld() : nullptr;
    while (proof) {
      const double stair = stair_above(*proof);
      if (stair == 0) break;
      stair_ = 2 * stair_ + stair;
      estimate();
      proof = upheld();
    }
    if (proof && !may_be_jumps(*proof)) return finding(GradientVerdict::wrong, *proof);

    const bool disputed = is_disputed(proof != nullptr);
    const double resolution = disputed ? std::abs(analytic_) / 100 : INFINITY;
    const Estimate* sure = agreeing(std::min(resolution, tolerance_.resolution));
    if (sure && !(disputed && proof)) return finding(GradientVerdict::passed, *sure);
    if (estimates_.empty() || kink_ < std::ssize(rungs_)) {
      const Quotients& at = estimates_.empty() ? first : rungs_[kink_];
      return {GradientVerdict::not_smooth, analytic_, at.central, at.step};
    }
    const auto distance = [&](const Estimate& at) { return error(at.slope) + at.doubt; };
    return finding(GradientVerdict::inconclusive,
                   *std::ranges::min_element(estimates_, {}, distance));
  }

 private:
  double error(double slope) const { return SlopeFinding{{}, analytic_, slope, 0}.error(); }
  double allowed(double slope) const {
    return std::isfinite(slope) ? tolerance_.atol + tolerance_.rtol * std::abs(slope) : -1;
  }

  bool is_mirrored(const Estimate& at) const {
    return std::signbit(analytic_) != std::signbit(at.slope) && analytic_ != 0 &&
           std::abs(at.slope + analytic_) <= error(at.slope) / 8 + at.doubt;
  }

  /// Cancellation loses a slope's digits, but does not turn it round.
  double forgiven(const Estimate& at) const {
    return allowed(at.slope) + (is_mirrored(at) ? 0 : tolerance_.cancellation);
  }

  SlopeFinding finding(GradientVerdict verdict, const Estimate& at) const {
    return {verdict, analytic_, at.slope, rungs_[at.rung].step};
  }

  Quotients quotients(const Differences& across) const {
    return {across.step, dot(weights_, across.central) / across.step,
            dot(weights_, across.bend) / across.step};
  }

  /// About how far a step of 1 moves an element.
  double unit() const { return std::abs(line_.direction().front().weight); }

  bool is_constant() const {
    const Quotients far = quotients(line_.farthest());
    return far.central == 0 && far.bend == 0;
  }

  /// Whether `size` stands clear of rounding, and is level from `rung` over `count` rungs.
  bool is_level(int rung, int count, FunctionRef<double(const Quotients&)> size) const {
    if (rung + count > std::ssize(rungs_)) return false;
    const Quotients& first = rungs_[rung];
    const auto is_alike = [&](const Quotients& q) {
      return std::abs(size(q) / size(first) - 1) < 0.05;
    };
    return std::abs(first.bend) * first.step > 64 * rounding_ &&
           std::ranges::all_of(std::span(rungs_).subspan(rung, count), is_alike);
  }

  /// As steps shrink, a kink keeps its bend, and a jump its height.
  bool is_kinked(int rung) const {
    return std::abs(rungs_[rung].bend) > tolerance_.goal &&
           (is_level(rung, 3, [](const Quotients& q) { return q.bend; }) ||
            (rung == 0 && is_level(0, 7, [](const Quotients& q) { return q.central * q.step; })));
  }

  /// Richardson's estimate from `rung` and the next, or NaN past the ladder's end.
  double extrapolated(int rung) const {
    if (rung + 1 >= std::ssize(rungs_)) return NAN;
    const Quotients& near = rungs_[rung];
    const Quotients& far = rungs_[rung + 1];
    return near.central + (near.central - far.central) / (std::pow(far.step / near.step, 2) - 1);
  }

  /// What a cubic leaves unexplained over two steps is rounding, kinks or higher terms. It is
  /// no smaller at any larger step, and bounds the error of the slope.
  void estimate() {
    rungs_.clear();
    estimates_.clear();
    suspects_.clear();
    for (const Differences& across : line_.ladder()) {
      const Quotients rung = quotients(across);
      if (std::isfinite(rung.central + rung.bend)) rungs_.push_back(rung);
    }
    kink_ = std::ssize(rungs_);
    double unexplained = 0;
    double closest = INFINITY;
    for (int rung = 0; rung + 1 < std::ssize(rungs_); ++rung) {
      const Quotients& near = rungs_[rung];
      const Quotients& far = rungs_[rung + 1];
      const double slope = extrapolated(rung);
      // Where the next estimate is closer than the next step, the drift was a cubic term.
      const double drift =
          std::fmin(std::abs(near.central - far.central), std::abs(slope - extrapolated(rung + 1)));
      const double unbent = std::abs(near.bend - far.bend * near.step / far.step);
      unexplained = std::max({unexplained, near.step * drift, near.step * unbent});
      const Estimate at{rung, slope, (2 * unexplained + rounding_ + stair_) / near.step};
      if (!std::isfinite(at.slope)) continue;
      estimates_.push_back(at);
      if (rung < kink_ && is_kinked(rung)) kink_ = rung;
      const double off = error(at.slope);
      if (suspects_.empty()) confirmed_below_ = off > 2 * closest;
      if (rung < kink_ && off > forgiven(at) + 3 * at.doubt && rung + 2 < std::ssize(rungs_) &&
          std::abs(rungs_[rung + 2].central - slope) <= off / 4) {
        suspects_.push_back(at);
      }
      closest = std::min(closest, off + at.doubt);
    }
  }

  /// The surest estimate that bears out the analytic slope, if it is sure enough.
  const Estimate* agreeing(double largest_doubt) const {
    const Estimate* best = nullptr;
    for (const Estimate& at : estimates_) {
      if (at.rung < kink_ && at.doubt <= (best ? best->doubt : largest_doubt + tolerance_.atol) &&
          error(at.slope) <= forgiven(at) + at.doubt) {
        best = &at;
      }
    }
    return best;
  }

  /// A mismatch that proves nothing still stands in the way of a pass, unless it is slight, or a
  /// smaller step explains it. In f32 that step may have been too small to show.
  bool is_disputed(bool is_upheld) const {
    if (suspects_.empty() || error(suspects_.front().slope) <= tolerance_.goal) return false;
    return !confirmed_below_ || (is_upheld && dtype_ == DType::f32);
  }

  /// A central difference is the mean of the true slope over its step, kinks or not. So a suspect
  /// proves something only if the analytic slope holds still over its steps. Gives the surest one.
  const Estimate* upheld() const {
    const Estimate* proof = nullptr;
    double spread = 0;
    const auto holds_still = [&](double step, double off) {
      if (std::isinf(off)) return true;
      if (spread <= off / 4)
        spread = std::max(spread, error(line_.analytic_across(step, weights_)));
      return spread <= off / 4;
    };
    int next = 0;
    for (const Estimate& at : suspects_) {
      const double off = error(at.slope);
      if (proof && at.doubt >= proof->doubt) break;
      // Steps between the rungs leave a fast wave little chance to look still.
      for (const double share : {0.6, 0.8, 1.3, 1.7, 2.1, 4.0}) {
        if (!proof && !holds_still(share * rungs_[at.rung].step, off)) return nullptr;
      }
      for (next = std::max(next, at.rung); next <= at.rung + 2; ++next) {
        if (!holds_still(rungs_[next].step, off)) return proof;
      }
      proof = &at;
      if (at.doubt < off / 1e4) break;
    }
    return proof;
  }

  /// Whether an output that never moves may have rounded `slope` away. The tail of a curve does so
  /// on coarser stairs than a straight line does.
  bool may_be_saturated(double slope) const {
    const double step = rungs_.back().step;
    if (size_ == 0 || slope * step < size_ * std::sqrt(limits_of(dtype_).epsilon)) return true;
    return slope * step < size_ / 100 && error(line_.analytic_across(step, weights_)) > slope / 4;
  }

  /// Rounding inside the function, as in `(x + 1e6) - 1e6`, can swallow small steps whole. The
  /// slope that they miss comes back as a stair, where a true change of slope is continuous.
  /// Gives the stair's height, or 0.
  double stair_above(const Estimate& at) const {
    const double off = error(at.slope);
    if (std::isinf(off)) return 0;
    const auto departs = [&](const Quotients& q) {
      return std::abs(q.central - at.slope) > off / 4;
    };
    const auto outside = std::find_if(rungs_.begin() + at.rung + 2, rungs_.end(), departs);
    const bool flat = at.slope == 0;
    if (outside == rungs_.end())
      return flat && may_be_saturated(off) ? off * rungs_.back().step : 0;
    const auto comes_back = [&](const Quotients& q) { return error(q.central) < off / 2; };
    if (!flat && std::none_of(outside, rungs_.end(), comes_back)) return 0;

    Quotients near = outside[-1];
    Quotients far = *outside;
    for (int halving = 0; halving < 20; ++halving) {
      const Quotients middle = quotients(line_.across((near.step + far.step) / 2));
      (departs(middle) ? far : near) = middle;
    }
    const double jump = std::abs(far.central - near.central) * far.step;
    const bool continuous = !(jump > off * far.step / 1000 + 2 * at.doubt * rungs_[at.rung].step);
    const double width = jump / off * std::min(1.0, unit());
    const bool too_coarse =
        dtype_ == DType::f64 && width > coarse_step && (!flat || jump > coarse_step);
    return continuous || too_coarse ? 0 : std::max(jump, off * far.step);
  }

  /// The jumps of a `floor` add up to a slope that its rule rightly lacks. They show as a mismatch
  /// that only coarse steps can see, and never as the slope's mirror image.
  bool may_be_jumps(const Estimate& proof) const {
    if (is_mirrored(proof)) return false;
    const Estimate& finest = suspects_.front();
    const double step = rungs_[finest.rung].step;
    const bool single = dtype_ == DType::f32;
    if (single && (confirmed_below_ || rungs_.front().step * unit() > coarse_step)) return true;
    // The smallest step is some sixteen times the input's own rounding. Both that and the stairs
    // average out over many elements.
    const double averaging = std::sqrt(line_.direction().size());
    const double rounding =
        rounding_ + std::abs(proof.slope) * rungs_.front().step / 16 / averaging;
    const bool noisy = finest.doubt * step > 8 * rounding;
    const double width = step * averaging;
    if (!single) return noisy && (width > coarse_step || width * unit() > coarse_step / 100);
    // In f32 the rounding of a sum can hide the stairs of its terms.
    return (noisy || averaging > 1) &&
           width * std::max(1.0, unit()) > (noisy ? coarse_step / 10 : coarse_step);
  }

  Line& line_;
  Terms weights_;
  double analytic_;
  SlopeTolerance tolerance_;
  DType dtype_;
  double size_;       ///< Of the weighted outputs.
  double rounding_;   ///< The least error in their sum.
  double stair_ = 0;  ///< What rounding inside the function has been seen to add to that.
  std::vector<Quotients> rungs_;
  std::vector<Estimate> estimates_;
  /// The estimates that are clearly at odds with the analytic slope, and that a third step shares.
  std::vector<Estimate> suspects_;
  /// Whether a smaller step agrees where the first of them does not.
  bool confirmed_below_ = false;
  /// The first rung that straddles a kink at the point, or else their count.
  int kink_ = 0;
};

}  // namespace

double SlopeFinding::error() const {
  const double difference = std::abs(analytic - numeric);
  return std::isnan(difference) ? std::numeric_limits<double>::infinity() : difference;
}

SlopeFinding check_slope(Line& line, Terms weights, double analytic,
                         const SlopeTolerance& tolerance, DType dtype, int& attempts) {
  return SlopeCheck(line, weights, analytic, tolerance, dtype).run(attempts);
}

}  // namespace spool::detail
