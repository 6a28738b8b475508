// Resizing is most of what a picture costs after decoding, so bytes have a kernel of their own. It
// mixes source rows into one of floats, and that row's pixels into the result.
#include <algorithm>
#include <cstring>

#include "core/tensor_access.h"
#include "data/augment/picture.h"
#include "devices/kernels/resample.h"

// A second copy for AVX2, which gives the same bits, is chosen when the library is loaded.
#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__)
#define SPOOL_ALSO_FOR_AVX2 [[gnu::target_clones("avx2", "default")]]
#else
#define SPOOL_ALSO_FOR_AVX2
#endif

namespace spool::detail {
namespace {

/// Every output mixes `count` consecutive inputs, so that no loop's length is a surprise.
struct Taps {
  Taps(int64_t from, int64_t to, Interpolation interpolation) : firsts(to) {
    kernels::Resample axis = {};
    axis.fn = interpolation == Interpolation::bicubic ? kernels::ResampleFn::cubic
                                                      : kernels::ResampleFn::linear;
    axis.extents.length = from;
    axis.filter = {{from - to, 2 * from, 2 * to}, true, -0.5};
    std::vector<kernels::ResampleMix> mixes;
    mixes.reserve(to);
    for (int64_t output = 0; output < to; ++output) {
      const kernels::InputRange inputs = mixes.emplace_back(axis, output).inputs;
      count = std::max(count, inputs.last - inputs.first + 1);
    }
    weights.resize(to * count);
    for (int64_t output = 0; output < to; ++output) {
      const kernels::ResampleMix& mix = mixes[output];
      const double scale = 1 / mix.total_weight();
      firsts[output] = std::min(mix.inputs.first, from - count);
      for (int64_t input = mix.inputs.first; input <= mix.inputs.last; ++input) {
        weights[output * count + input - firsts[output]] =
            static_cast<float>(mix.weight(input) * scale);
      }
    }
  }

  int64_t count = 0;
  std::vector<int64_t> firsts;
  std::vector<float> weights;
};

constexpr int64_t quad = 4;
using Quad [[gnu::vector_size(quad * sizeof(float))]] = float;

/// Adds `count` weighted rows to `row`, or starts it with them.
template <int64_t count, bool is_start>
SPOOL_ALSO_FOR_AVX2 void add_rows(const uint8_t* first, int64_t stride, const float* weights,
                                  float* __restrict row, int64_t size) {
  for (int64_t i = 0; i < size; ++i) {
    float total = is_start ? 0 : row[i];
    for (int64_t k = 0; k < count; ++k)
      total += weights[k] * static_cast<float>(first[k * stride + i]);
    row[i] = total;
  }
}

void mix_rows(const uint8_t* first, int64_t stride, std::span<const float> weights,
              std::span<float> row) {
  constexpr std::array starts = {add_rows<1, true>, add_rows<2, true>, add_rows<3, true>,
                                 add_rows<4, true>};
  const std::size_t odd = (weights.size() - 1) % starts.size();
  starts[odd](first, stride, weights.data(), row.data(), std::ssize(row));
  for (std::size_t k = odd + 1; k < weights.size(); k += 4) {
    add_rows<4, false>(first + k * stride, stride, &weights[k], row.data(), std::ssize(row));
  }
}

/// It takes four channels at a time, so both rows need room for three more floats.
template <int64_t fixed_count>
SPOOL_ALSO_FOR_AVX2 void mix_pixels(const float* from, const Taps& taps, int64_t channels,
                                    float* to) {
  const int64_t count = fixed_count > 0 ? fixed_count : taps.count;
  const float* weights = taps.weights.data();
  for (const int64_t first : taps.firsts) {
    for (int64_t channel = 0; channel < channels; channel += quad) {
      Quad total = {};
      for (int64_t k = 0; k < count; ++k) {
        Quad pixel;
        std::memcpy(&pixel, from + (first + k) * channels + channel, sizeof pixel);
        total += weights[k] * pixel;
      }
      std::memcpy(to + channel, &total, sizeof total);
    }
    weights += count;
    to += channels;
  }
}

SPOOL_ALSO_FOR_AVX2 void round_to_bytes(std::span<const float> row, uint8_t* to) {
  for (std::size_t i = 0; i < row.size(); ++i) {
    // NOLINTNEXTLINE(bugprone-incorrect-roundings): what is negative becomes 0 anyway.
    to[i] = std::clamp<int16_t>(static_cast<int16_t>(row[i] + 0.5F), 0, 255);
  }
}

}  // namespace

Tensor resize_bytes(const Tensor& image, const Box& part, int64_t height, int64_t width,
                    Interpolation interpolation) {
  const int64_t channels = image.rank() == 3 ? image.dim(2) : 1;
  const int64_t stride = image.dim(1) * channels;
  const uint8_t* corner = image.values<uint8_t>().data() + part.top * stride + part.left * channels;
  Ints dims = image.shape();
  dims[0] = height;
  dims[1] = width;
  Tensor result = TensorAccess::allocate(dims, DType::u8);
  auto* out = static_cast<uint8_t*>(TensorAccess::writable(result));

  const Taps down(part.height, height, interpolation);
  const Taps across(part.width, width, interpolation);
  constexpr std::array unrolled = {mix_pixels<0>, mix_pixels<1>, mix_pixels<2>,
                                   mix_pixels<3>, mix_pixels<4>, mix_pixels<5>};
  const auto mix_across = unrolled[across.count < std::ssize(unrolled) ? across.count : 0];
  std::vector<float> wide(part.width * channels + quad);
  std::vector<float> narrow(width * channels + quad);
  for (int64_t y = 0; y < height; ++y) {
    mix_rows(corner + down.firsts[y] * stride, stride,
             std::span(down.weights).subspan(y * down.count, down.count),
             std::span(wide).first(part.width * channels));
    mix_across(wide.data(), across, channels, narrow.data());
    round_to_bytes(std::span(narrow).first(width * channels), out + y * width * channels);
  }
  return result;
}

}  // namespace spool::detail
