#include "devices/kernels/random.h"

#include <spool/arrange.h>
#include <spool/normalize.h>
#include <spool/random.h>
#include <spool/reduce.h>
#include <spool/tape.h>

#include <cmath>

#include "autograd/tape/parameter_access.h"
#include "ops/shared/building_blocks.h"
#include "ops/shared/checks.h"
#include "ops/shared/families.h"

namespace spool {
namespace detail {
namespace {

using kernels::Distribution;

struct RandomOp {
  static constexpr const char* name = "random";
  TensorSpec spec;
  Distribution distribution;
  std::array<double, 2> parameters;
  uint64_t key;
  uint64_t draw;
  SPOOL_ATTRIBUTES(spec, distribution, parameters, key, draw);

  TensorSpec infer(Inputs /*inputs*/) const { return spec; }

  void forward(Forward& call) const {
    kernels::launch(spec.device, kernels::Random{distribution, spec.dtype, spec.shape.numel(), key,
                                                 draw, parameters, call.output_data()});
  }
};

/// SplitMix64's finaliser. It keeps the streams of one seed far from those of the next seed.
uint64_t scatter_stream(uint64_t stream) {
  stream = (stream ^ stream >> 30) * 0xBF58476D1CE4E5B9;
  stream = (stream ^ stream >> 27) * 0x94D049BB133111EB;
  return stream ^ stream >> 31;
}

Tensor generator_position(uint64_t seed, uint64_t draws) {
  return tensor<int64_t>({static_cast<int64_t>(seed), static_cast<int64_t>(draws)});
}

Tensor draw_tensor(const Generator& generator, const TensorSpec& spec, Distribution distribution,
                   const std::array<double, 2>& parameters = {}) {
  const Held state = hold(generator.state());
  if (const uint64_t reader = this_thread().reader_call;
      reader != 0 && reader != state->mutex.made_in_reader) {
    fail("DataLoader",
         "its reader draws from a Generator that it did not make, so what a sample gets would "
         "depend on the threads; draw from the reader's own argument, `random`");
  }
  const Tensor& position = state->value;
  const auto seed = static_cast<uint64_t>(position.values<int64_t>()[0]);
  const auto draws = static_cast<uint64_t>(position.values<int64_t>()[1]);
  const uint64_t key = seed ^ scatter_stream(generator.stream());
  Tensor drawn = draw_for_each_example(state->made_in_mapping, spec.shape, [&](const Shape& shape) {
    return apply_op(RandomOp{with_shape(spec, shape), distribution, parameters, key, draws});
  });
  state->set(generator_position(seed, draws + 1));
  return drawn;
}

/// For numbers that the host works on, where vmap cannot follow.
Tensor for_each_example(const Generator& generator, const Shape& shape,
                        FunctionRef<Tensor(const Shape&)> draw) {
  const uint64_t since = hold(generator.state())->made_in_mapping;
  return draw_for_each_example(since, shape, draw);
}

/// `count` numbers of 63 random bits, on the CPU.
Tensor draw_words(const Generator& generator, int64_t count) {
  return draw_tensor(generator, {count, DType::i64}, Distribution::bits);
}

TensorSpec floating_draw(const char* op, const Shape& shape, const TensorOptions& options) {
  if (!is_full_float(options.dtype)) {
    fail(op, "it draws dtype f32 or f64, not {}; use integers, or convert with cast",
         options.dtype);
  }
  return {shape, options.dtype, options.device};
}

bool is_finite_in(DType dtype, double value) { return std::abs(value) <= limits_of(dtype).largest; }

}  // namespace

OpTypes random_ops() { return op_types<RandomOp>(); }

}  // namespace detail

Generator::Generator(uint64_t seed) : state_("generator", detail::generator_position(seed, 0)) {}

Generator::Generator(const Parameter& state, uint64_t stream) : state_(state), stream_(stream) {
  if (state.value().spec() != TensorSpec{2, DType::i64}) {
    detail::fail("Generator", "its state {} is {}, but must be i64[2] on the CPU", state.name(),
                 state.value().spec());
  }
}

Tensor Generator::uniform(const Shape& shape, double low, double high,
                          const TensorOptions& options) const {
  const TensorSpec spec = detail::floating_draw("uniform", shape, options);
  if (!detail::is_finite_in(spec.dtype, low) || !detail::is_finite_in(spec.dtype, high) ||
      !std::isfinite(high - low) || low > high) {
    detail::fail("uniform", "[{}, {}) is not a finite range of {} from low to high", low, high,
                 spec.dtype);
  }
  return detail::draw_tensor(*this, spec, kernels::Distribution::uniform, {low, high});
}

Tensor Generator::normal(const Shape& shape, double mean, double deviation,
                         const TensorOptions& options) const {
  const TensorSpec spec = detail::floating_draw("normal", shape, options);
  if (!detail::is_finite_in(spec.dtype, mean) || !detail::is_finite_in(spec.dtype, deviation) ||
      deviation < 0) {
    detail::fail("normal",
                 "mean {} and deviation {} must be finite, and the deviation not negative", mean,
                 deviation);
  }
  return detail::draw_tensor(*this, spec, kernels::Distribution::normal, {mean, deviation});
}

Tensor Generator::integers(const Shape& shape, int64_t low, int64_t high,
                           const IntegerOptions& options) const {
  if (low >= high) detail::fail("integers", "the range [{}, {}) is empty", low, high);
  for (const int64_t end : {low, high - 1}) detail::element_bits("integers", end, options.dtype);
  return detail::for_each_example(*this, shape, [&](const Shape& all) {
    // With two words for each, the remainders are even whatever the range.
    const Tensor drawn = detail::draw_words(*this, 2 * all.numel());
    const std::span<const int64_t> words = drawn.values<int64_t>();
    std::vector<int64_t> values(all.numel());
    for (std::size_t i = 0; i < values.size(); ++i) {
      const __int128_t wide = static_cast<__int128_t>(words[2 * i]) << 63 | words[2 * i + 1];
      values[i] = static_cast<int64_t>(low + wide % (static_cast<__int128_t>(high) - low));
    }
    return to(cast(tensor(values, all), options.dtype), options.device);
  });
}

Tensor Generator::permutation(int64_t count, const IntegerOptions& options) const {
  detail::require_at_least("permutation", "the count", count, 0);
  if (count > 0) detail::element_bits("permutation", count - 1, options.dtype);
  return detail::for_each_example(*this, count, [&](const Shape& all) {
    const Tensor drawn = detail::draw_words(*this, all.numel());
    const std::span<const int64_t> words = drawn.values<int64_t>();
    std::vector<int64_t> orders(all.numel());
    for (int64_t at = 0; at < all.numel(); ++at) {
      const int64_t i = at % count;
      orders[at] = i;
      std::swap(orders[at], orders[at - i + words[at] % (i + 1)]);
    }
    return to(cast(tensor(orders, all), options.dtype), options.device);
  });
}

Tensor Generator::categorical(const Tensor& logits) const {
  return squeeze(categorical(logits, 1), -1);
}

Tensor Generator::categorical(const Tensor& logits, int64_t draws) const {
  constexpr const char* op = "categorical";
  detail::require_float(op, logits);
  detail::require_at_least(op, "the number of draws", draws, 0);
  if (logits.rank() == 0 || logits.dim(-1) == 0) {
    detail::fail(op, "logits of shape {} have no class to draw on their last axis", logits.shape());
  }
  const int64_t classes = logits.dim(-1);
  const int64_t rows = logits.numel() / classes;
  const Device device = logits.device();
  // Each class owns a stretch of the running sum, which is empty if its chance is 0.
  const Tensor ends = flatten(cumsum(cast(softmax(detach(logits)), DType::f64), -1));
  const Tensor row_starts =
      unsqueeze(arange(rows, {.dtype = DType::i64, .device = device}) * classes, 1);
  const Tensor totals = take(ends, row_starts + (classes - 1));
  detail::require_none(op, is_nan(totals), "a row of logits has NaN or +inf, or only -inf");
  const Tensor points =
      totals * uniform({rows, draws}, 0, 1, {.dtype = DType::f64, .device = device});
  // Bisects for the first end beyond each point.
  Tensor found = broadcast_to(row_starts, points.shape());
  for (int64_t left = classes; left > 1; left -= left / 2) {
    const Tensor middle = found + left / 2;
    found = where(take(ends, middle - 1) <= points, middle, found);
  }
  Ints dims = logits.shape();
  dims[-1] = draws;
  return reshape(found - row_starts, dims);
}

Tensor dropout(Tensor x, double rate, const Generator& generator) {
  detail::require_float("dropout", x);
  detail::require_fraction("dropout", "the rate", rate);
  if (rate == 0) return x;
  const double kept = 1 - rate;
  Tensor mask = detail::draw_tensor(generator, x.spec(), kernels::Distribution::bernoulli,
                                    {kept, kept > 0 ? 1 / kept : 0});
  return detail::masked_mul(std::move(x), std::move(mask));
}

}  // namespace spool
