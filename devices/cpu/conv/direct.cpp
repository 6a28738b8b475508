#include "devices/cpu/conv/direct.h"

#include <numeric>
#include <vector>

#include "devices/cpu/conv/padded.h"
#include "devices/cpu/conv/specials.h"
#include "devices/cpu/gemm/contraction.h"

namespace spool::cpu::product {
namespace {

using kernels::ConvPass;

/// Evenly spaced pixels or taps along one axis.
struct Run {
  int64_t first;
  int64_t count;
  int64_t step;
  int64_t read_step;  ///< How far each moves the window over the padded images.
};

/// Some of an axis's pixels, with some of its taps. The pixels are those of y or dy, but in the
/// input gradient those of dx.
struct Stretch {
  Run pixels;
  Run taps;
  int64_t first_read;  ///< What the first tap of the first pixel reads.

  /// Narrows one of the two runs.
  void keep(Run& run, Span part) {
    first_read += part.first * run.read_step;
    run = {run.first + part.first * run.step, part.count, run.step, run.read_step};
  }
};
using Stretches = std::vector<Stretch>;

Stretch whole_axis(const kernels::WindowAxis& axis) {
  return {{0, axis.output, 1, axis.stride}, {0, axis.size, 1, axis.dilation}, -axis.pad_before};
}

/// The inputs that leave the same remainder by the stride. The same taps reach them all, so their
/// gradient is a convolution of dy with those taps and stride 1.
Stretch phase_of(const kernels::WindowAxis& axis, int64_t remainder) {
  const int64_t common = std::gcd(axis.stride, axis.dilation);
  const int64_t tap_step = axis.stride / common;
  const int64_t read_step = axis.dilation / common;
  const Run inputs = {remainder, divide_up(axis.input - remainder, axis.stride), axis.stride, 1};
  for (int64_t tap = 0; tap < std::min(axis.size, tap_step); ++tap) {
    const int64_t position = remainder + axis.pad_before - tap * axis.dilation;
    if (position % axis.stride != 0) continue;
    // From the last tap back, so that the window reads along the image.
    const int64_t last = (axis.size - 1 - tap) / tap_step;
    const Run taps = {tap + last * tap_step, last + 1, -tap_step, read_step};
    return {inputs, taps, position / axis.stride - last * read_step};
  }
  return {inputs, {0, 0, tap_step, read_step}, 0};
}

/// Cuts the result's side of each stretch into parts that read nothing outside [0, extent).
Stretches without_padding(const Stretches& stretches, int64_t extent, ConvPass pass) {
  const auto cut = pass == ConvPass::filter_grad ? &Stretch::taps : &Stretch::pixels;
  const auto summed = pass == ConvPass::filter_grad ? &Stretch::pixels : &Stretch::taps;
  Stretches parts;
  for (const Stretch& whole : stretches) {
    const auto reach = [&, terms = whole.*summed](int64_t i) {
      const int64_t read = whole.first_read + i * (whole.*cut).read_step;
      return inside(read, terms.count, terms.read_step, extent);
    };
    for (int64_t first = 0, end = 0; first < (whole.*cut).count; first = end) {
      const Span reached = reach(first);
      while (end < (whole.*cut).count && reach(end) == reached) ++end;
      Stretch& part = parts.emplace_back(whole);
      part.keep(part.*cut, {first, end - first});
      part.keep(part.*summed, reached.count > 0 ? reached : Span{});
    }
  }
  return parts;
}

/// y = patches * filter, dx = patches * transposed filter, and dfilter = transposed patches * dy,
/// for a box of pixels and taps. Element (pixel, tap and channel) of the patches lies at the sum of
/// two offsets.
template <class T>
void multiply_patches(const kernels::Conv& conv, const PaddedImages<T>& images,
                      const std::array<Stretch, 3>& box) {
  const bool is_flipped = conv.pass == ConvPass::input_grad;
  const int64_t outputs = conv.out_channels / conv.groups;
  const int64_t channels = is_flipped ? outputs : conv.in_channels / conv.groups;
  const int64_t columns = is_flipped ? conv.in_channels / conv.groups : outputs;
  const T* corner = images.origin();
  std::array<Grid::Axis, 3> read_pixels, read_taps, own_pixels, own_taps;
  int64_t pixel_start = 0;
  int64_t pixel_step = columns * conv.groups;
  int64_t tap_start = 0;
  int64_t tap_step = channels * columns * conv.groups;
  for (int i = 2; i >= 0; --i) {
    const kernels::WindowAxis& axis = conv.window.axes[i];
    const auto& [pixels, taps, first_read] = box[i];
    corner += first_read * images.step(i);
    read_pixels[i] = {pixels.count, taps.count > 0 ? pixels.read_step * images.step(i) : 0};
    read_taps[i] = {taps.count, taps.read_step * images.step(i)};
    pixel_start += pixels.first * pixel_step;
    own_pixels[i] = {pixels.count, pixels.step * pixel_step};
    tap_start += taps.first * tap_step;
    own_taps[i] = {taps.count, taps.step * tap_step};
    pixel_step *= is_flipped ? axis.input : axis.output;
    tap_step *= axis.size;
  }
  // Rounded images hold two channels in each word, or else several interleaved images in the
  // words of each channel.
  const int64_t together = images.interleaved();
  const int64_t batch = conv.window.batch / together;
  const int64_t channel_step = divide_up(together, 2);
  const int64_t read_channels = images.is_rounded() && together == 1 ? channels / 2 : channels;
  const auto nested = [](Grid::Axis outer, const std::array<Grid::Axis, 3>& axes,
                         Grid::Axis inner) {
    return Grid{outer, axes[0], axes[1], axes[2], inner};
  };
  Grid rows = nested({batch, images.image_step()}, read_pixels, {channel_step, 1});
  Grid depth = nested({}, read_taps, {read_channels, channel_step});
  Grid result = nested({batch, together * pixel_step}, own_pixels, {together, pixel_step});
  Grid right = nested({}, own_taps, {channels, is_flipped ? 1 : conv.out_channels});
  if (is_flipped && conv.accumulate && depth.size() == 0) return;
  const bool sums_pixels = conv.pass == ConvPass::filter_grad;
  if (sums_pixels) {
    std::swap(rows, depth);
    std::swap(result, right);
  }
  contract<T>(
      {.count = conv.groups,
       .columns = columns,
       .left = {corner, rows, depth, read_channels * channel_step, images.is_rounded()},
       .right = {static_cast<const T*>(conv.b) + (sums_pixels ? pixel_start : tap_start), right,
                 is_flipped ? conv.out_channels : 1, outputs, sums_pixels ? nullptr : conv.kept},
       .result = {static_cast<T*>(conv.result) + (sums_pixels ? tap_start : pixel_start), result,
                  columns},
       .epilogue = {static_cast<const T*>(conv.bias), conv.accumulate, conv.relu,
                    static_cast<T>(conv.ceiling)},
       .bias_stride = columns,
       .precision = conv.precision});
}

template <class T>
void multiply_boxes(const kernels::Conv& conv, const PaddedImages<T>& images, bool skips_padding) {
  const bool is_flipped = conv.pass == ConvPass::input_grad;
  const auto& axes = conv.window.axes;
  const auto first_part = [&](int i) {
    return is_flipped ? phase_of(axes[i], 0) : whole_axis(axes[i]);
  };
  const bool has_phases =
      is_flipped && std::max({axes[0].stride, axes[1].stride, axes[2].stride}) > 1;
  if (!has_phases && !skips_padding) {
    return multiply_patches(conv, images, {first_part(0), first_part(1), first_part(2)});
  }
  std::array<Stretches, 3> parts;
  for (int i = 0; i < 3; ++i) {
    const kernels::WindowAxis& axis = axes[i];
    const int64_t phases = is_flipped ? std::min(axis.stride, axis.input) : 1;
    for (int64_t remainder = 0; remainder < phases; ++remainder) {
      parts[i].push_back(is_flipped ? phase_of(axis, remainder) : whole_axis(axis));
    }
    const int64_t extent = is_flipped ? axis.output : axis.input;
    if (skips_padding) parts[i] = without_padding(parts[i], extent, conv.pass);
  }
  for (const Stretch& z : parts[0]) {
    for (const Stretch& y : parts[1]) {
      for (const Stretch& x : parts[2]) multiply_patches(conv, images, {z, y, x});
    }
  }
}

/// In the forward pass and the filter gradient, padding that has met a NaN or an infinity shows in
/// the result's first or last row. That is less to look at than an operand.
template <class T>
void multiply_until_clean(const kernels::Conv& conv, const PaddedImages<T>& images) {
  multiply_boxes(conv, images, /*skips_padding=*/false);
  const int64_t rows = conv.pass == ConvPass::forward
                           ? conv.window.output_pixels()
                           : conv.window.taps() * conv.in_channels / conv.groups;
  const auto is_spoilt = [&](int64_t row) {
    const T* first = static_cast<const T*>(conv.result) + row * conv.out_channels;
    return specials_in(elements_at<T>(first, conv.out_channels)).spoilt;
  };
  if (is_spoilt(0) || is_spoilt(rows - 1)) multiply_boxes(conv, images, /*skips_padding=*/true);
}

}  // namespace

// Padding times a NaN or infinity is NaN, but should add nothing. So it is left out if there is
// one.
template <class T>
void convolve_directly(const kernels::Conv& conv) {
  const PaddedImages<T> images(conv);
  if (!images.has_margin()) {
    multiply_boxes(conv, images, is_dear_to_pad(conv));
  } else if (conv.pass != ConvPass::input_grad && !conv.accumulate) {
    multiply_until_clean(conv, images);
  } else if (conv.pass != ConvPass::filter_grad) {
    multiply_boxes(conv, images, specials_in_filter<T>(conv).spoilt);
  } else {
    const int64_t size = kernels::ConvCounts(conv).filter;
    const detail::Scratch<T> sums(size);
    kernels::Conv apart = conv;
    apart.result = sums.data();
    apart.accumulate = false;
    multiply_until_clean(apart, images);
    tile_kernels<T>()->sum_rows(sums.data(), 1, 0, size, static_cast<T*>(conv.result),
                                {.accumulate = true});
  }
}

template void convolve_directly<float>(const kernels::Conv&);
template void convolve_directly<double>(const kernels::Conv&);

}  // namespace spool::cpu::product
