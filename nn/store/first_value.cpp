#include "nn/store/first_value.h"

#include <algorithm>
#include <cmath>

#include "core/settings.h"
#include "nn/store/store_state.h"

namespace spool::detail {
namespace {

const TensorOptions drawn_wide{.dtype = DType::f64};

/// By rejection, of which a third or more of the proposals survive.
Tensor draw_truncated(const Generator& random, const Shape& shape,
                      const std::array<double, 4>& arguments) {
  const auto [mean, deviation, low, high] = arguments;
  require_not_negative("truncated_normal", "the deviation", deviation);
  if (!std::isfinite(mean) || !(low <= mean && mean <= high)) {
    fail("truncated_normal", "the mean {} must be finite and within the bounds [{}, {}]", mean, low,
         high);
  }
  const bool is_narrow = high - low < deviation;
  std::vector<double> kept;
  while (const int64_t count = shape.numel() - std::ssize(kept)) {
    const Tensor proposals = is_narrow ? random.uniform(count, low, high, drawn_wide)
                                       : random.normal(count, mean, deviation, drawn_wide);
    const Tensor luck = random.uniform(is_narrow ? count : 0, 0, 1, drawn_wide);
    const double* next_luck = luck.values<double>().data();
    for (const double x : proposals.values<double>()) {
      const bool survives = is_narrow
                                ? *next_luck++ < std::exp(-std::pow((x - mean) / deviation, 2) / 2)
                                : low <= x && x <= high;
      if (survives) kept.push_back(x);
    }
  }
  return tensor(kept, shape);
}

double fan_deviation(const Shape& shape, Role role, double gain, double share_in) {
  require_not_negative("Init", "the gain", gain);
  if (shape.rank() < 2) {
    fail("Init", "the Kaiming and Xavier ones need two dims to find the fans, but it is {}", shape);
  }
  if (shape.numel() == 0) return 0;
  const bool is_plain = role == Role::plain;
  const int64_t fan_in = shape.numel() / shape[is_plain ? 0 : -1];
  const int64_t fan_out = shape.numel() / shape[is_plain ? 1 : -2];
  return gain / std::sqrt(std::lerp(fan_out, fan_in, share_in));
}

}  // namespace

// FNV-1a over the seed's bytes and then the name's. Saved models depend on it never changing.
uint64_t seed_for_name(uint64_t seed, std::string_view name) {
  uint64_t hash = 0xCBF29CE484222325;
  const auto absorb = [&hash](uint8_t byte) { hash = (hash ^ byte) * 0x100000001B3; };
  for (int shift = 0; shift < 64; shift += 8) absorb(static_cast<uint8_t>(seed >> shift));
  for (const char letter : name) absorb(static_cast<uint8_t>(letter));
  return hash;
}

Tensor FirstValue::draw(const Scope& entry, const Shape& shape, const Init& init, Role role) {
  using Kind = Init::Kind;
  const Generator random(seed_for_name(NnAccess::state(entry).options.seed, entry.path()));
  return as_layer(entry, [&] {
    const double first = init.arguments_[0];
    const double second = init.arguments_[1];
    if (init.kind_ == Kind::constant) return full(shape, first, drawn_wide);
    if (init.kind_ == Kind::uniform) return random.uniform(shape, first, second, drawn_wide);
    if (init.kind_ == Kind::normal) return random.normal(shape, first, second, drawn_wide);
    if (init.kind_ == Kind::truncated_normal) return draw_truncated(random, shape, init.arguments_);
    const double deviation = fan_deviation(shape, role, first, second);
    if (init.kind_ == Kind::fan_normal) return random.normal(shape, 0, deviation, drawn_wide);
    const double bound = std::numbers::sqrt3 * deviation;
    return random.uniform(shape, -bound, bound, drawn_wide);
  });
}

}  // namespace spool::detail
