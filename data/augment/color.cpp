#include <spool/arrange.h>
#include <spool/math.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/tensor_access.h"
#include "data/augment/picture.h"

namespace spool {

using detail::fail;

namespace {

/// Some pixels from 0 to 255, by channel, so that the compiler can vectorise each change.
struct Pixels {
  static constexpr int64_t most = 256;
  using Channel = std::array<float, most>;

  Channel red;
  Channel green;
  Channel blue;

  float grey(int64_t i) const { return 0.299F * red[i] + 0.587F * green[i] + 0.114F * blue[i]; }

  /// Multiplies each value's distance from `base(i)` by `factor`.
  void stretch(float factor, const auto& base) {
    for (int64_t i = 0; i < most; ++i) {
      const float offset = (1 - factor) * base(i);
      const auto change = [&](float& x) {
        x = std::min(std::max(factor * x + offset, 0.0F), 255.0F);
      };
      change(red[i]);
      change(green[i]);
      change(blue[i]);
    }
  }

  /// The circle of hues has 6 `sixths`.
  void turn_hue(float sixths) {
    for (int64_t i = 0; i < most; ++i) {
      const float r = red[i];
      const float g = green[i];
      const float b = blue[i];
      const float high = std::max(r, std::max(g, b));
      const float range = high - std::min(r, std::min(g, b));
      const std::array around = {g - b, b - r + 2 * range, r - g + 4 * range};
      const float scaled_hue = high == r ? around[0] : high == g ? around[1] : around[2];
      const float hue = scaled_hue / std::max(range, 1e-6F) + sixths;
      // A channel is at `high` within a sixth of its own hue, and lowest from two sixths away.
      const auto channel = [&](float own_hue) {
        const float distance = std::abs(hue - own_hue);
        const float nearest = std::min(distance, std::abs(distance - 6));
        return high - range * std::min(std::max(nearest - 1, 0.0F), 1.0F);
      };
      red[i] = channel(0);
      green[i] = channel(2);
      blue[i] = channel(4);
    }
  }
};

/// The last block is filled up with black, which brightness, saturation and hue leave black.
std::vector<Pixels> unpack(std::span<const uint8_t> bytes, int64_t channels) {
  std::vector<Pixels> blocks((std::ssize(bytes) / channels + Pixels::most - 1) / Pixels::most);
  for (Pixels& block : blocks) {
    const int64_t count = std::min(Pixels::most, std::ssize(bytes) / channels);
    for (int64_t i = 0; i < count; ++i) {
      block.red[i] = bytes[i * channels];
      block.green[i] = bytes[i * channels + channels / 2];
      block.blue[i] = bytes[i * channels + channels - 1];
    }
    bytes = bytes.subspan(count * channels);
  }
  return blocks;
}

Tensor pack(const std::vector<Pixels>& blocks, const Shape& shape, int64_t channels) {
  Tensor image = detail::TensorAccess::allocate(shape, DType::u8);
  std::span bytes(static_cast<uint8_t*>(detail::TensorAccess::writable(image)), shape.numel());
  for (const Pixels& block : blocks) {
    const int64_t count = std::min(Pixels::most, std::ssize(bytes) / channels);
    for (int64_t i = 0; i < count; ++i) {
      // NOLINTBEGIN(bugprone-incorrect-roundings): none is negative.
      bytes[i * channels] = static_cast<uint8_t>(block.red[i] + 0.5F);
      bytes[i * channels + channels / 2] = static_cast<uint8_t>(block.green[i] + 0.5F);
      bytes[i * channels + channels - 1] = static_cast<uint8_t>(block.blue[i] + 0.5F);
      // NOLINTEND(bugprone-incorrect-roundings)
    }
    bytes = bytes.subspan(count * channels);
  }
  return image;
}

float total_grey(const std::vector<Pixels>& blocks) {
  std::array<double, Pixels::most> totals = {};
  for (const Pixels& block : blocks) {
    for (int64_t i = 0; i < Pixels::most; ++i) totals[i] += block.grey(i);
  }
  return static_cast<float>(std::accumulate(totals.begin(), totals.end(), 0.0));
}

}  // namespace

Sample color_jitter(Sample sample, const Generator& random, const JitterOptions& options) {
  constexpr const char* op = "color_jitter";
  const Tensor& image = sample.input;
  const detail::Box whole = detail::box_of(op, image);
  const int64_t pixels = whole.height * whole.width;
  const int64_t channels = image.numel() / pixels;
  if (image.dtype() != DType::u8 || (channels != 1 && channels != 3)) {
    fail(op, "it takes u8 RGB or grey, and not {}; it comes before normalize_image", image.spec());
  }
  enum Change : uint8_t { brightness, contrast, saturation, hue };
  const std::array amounts = {options.brightness, options.contrast, options.saturation,
                              options.hue};
  if (!std::ranges::all_of(amounts, [](double x) { return x >= 0 && x <= 255; }) ||
      options.hue > 0.5) {
    fail(op,
         "its amounts are {}, {}, {} and {}, but must be in [0, 255], and the hue's at most 0.5",
         amounts[0], amounts[1], amounts[2], amounts[3]);
  }
  const std::vector<double> chances = detail::draw_chances(random, 8);
  std::array order = {brightness, contrast, saturation, hue};
  std::ranges::sort(order, {}, [&](Change change) { return chances[4 + change]; });

  const Tensor on_host = to(image, Device::cpu());
  std::vector<Pixels> blocks = unpack(on_host.values<uint8_t>(), channels);
  for (const Change change : order) {
    const double amount = amounts[change];
    if (amount == 0) continue;
    const auto factor =
        static_cast<float>(std::lerp(std::max(1 - amount, 0.0), 1 + amount, chances[change]));
    const float level = change == contrast ? total_grey(blocks) / static_cast<float>(pixels) : 0;
    for (Pixels& block : blocks) {
      if (change == hue) {
        block.turn_hue(6 * (factor - 1));
      } else if (change == saturation) {
        block.stretch(factor, [&](int64_t i) { return block.grey(i); });
      } else {
        block.stretch(factor, [&](int64_t) { return level; });
      }
    }
  }
  sample.input = to(pack(blocks, image.shape(), channels), image.device());
  return sample;
}

Tensor normalize_image(const Tensor& image, const NormalizeImageOptions& options) {
  constexpr const char* op = "normalize_image";
  const auto& [named, mean, deviation] = options;
  const std::size_t channels = image.rank() < 3 ? 1 : image.dim(-1);
  if ((mean.size() != 1 && mean.size() != channels) ||
      (deviation.size() != 1 && deviation.size() != channels)) {
    fail(op,
         "{} has its channels last, and needs a mean and a deviation for each or for all, but "
         "there are {} and {}",
         image.shape(), mean.size(), deviation.size());
  }
  const bool is_bytes = image.dtype() == DType::u8;
  if (!is_bytes && image.dtype() != DType::f32 && image.dtype() != DType::f64) {
    fail(op, "it takes u8, f32 or f64, and not {}", image.dtype());
  }
  std::vector<double> scales;
  std::vector<double> shifts;
  for (std::size_t channel = 0; channel < channels; ++channel) {
    const double middle = mean[channel % mean.size()];
    const double spread = deviation[channel % deviation.size()];
    if (!(spread > 0) || !std::isfinite(spread) || !std::isfinite(middle)) {
      fail(op, "a mean of {} and a deviation of {} cannot standardise", middle, spread);
    }
    scales.push_back(1 / (is_bytes ? 255 * spread : spread));
    shifts.push_back(-middle / spread);
  }
  const DType dtype = is_bytes ? DType::f32 : image.dtype();
  // A whole row of them, since three are too few for a vector.
  const Shape row = image.rank() < 3 ? Shape{1} : Shape{image.dim(-2), image.dim(-1)};
  const auto along_row = [&](std::vector<double> values) {
    values.resize(row.numel());
    for (std::size_t i = channels; i < values.size(); ++i) values[i] = values[i - channels];
    return to(cast(tensor(values, row), dtype), image.device());
  };
  return cast(image, dtype) * along_row(scales) + along_row(shifts);
}

Sample normalize_image(Sample sample, const NormalizeImageOptions& options) {
  sample.input = normalize_image(sample.input, options);
  return sample;
}

}  // namespace spool
