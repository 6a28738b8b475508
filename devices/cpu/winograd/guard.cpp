#include "devices/cpu/winograd/guard.h"

#include <atomic>
#include <cmath>
#include <limits>
#include <optional>

#include "devices/cpu/conv/direct.h"
#include "devices/cpu/conv/narrow.h"
#include "devices/cpu/gemm/blocking.h"
#include "devices/cpu/winograd/magnitudes.h"

namespace spool::cpu::product {
namespace {

/// A batch of images, as a matrix with a row of channels for each pixel.
struct ImageBox {
  const float* data;
  Grid pixels;
  int64_t channels;
};

ImageBox box_of(Images<const float> images, const kernels::Window& window,
                int64_t kernels::WindowAxis::* extent, int64_t channels) {
  const Grid pixels = {{window.batch, images.steps.image},
                       {window.axes[0].*extent, images.steps.plane},
                       {window.axes[1].*extent, images.steps.row},
                       {window.axes[2].*extent, images.steps.pixel}};
  return {images.data, pixels, channels};
}

struct UsualValues {
  double size = 0;
  double density = 0;    ///< The share that is not 0.
  bool has_gap = false;  ///< Some lie far above the others, so `size` may be that of markers.
};

/// What a few outliers do not change: a quantile of the largest magnitude in each of some short
/// runs, spread over the rows of a matrix. Runs of zeros do not count.
UsualValues usual_values(const float* data, const Grid& rows, int64_t columns, double quantile) {
  constexpr int64_t samples = sample_count;
  const int64_t run = std::min<int64_t>(columns, 8);
  std::array<const float*, samples> starts;
  for (int64_t i = 0; i < samples; ++i) {
    // Steps by the golden ratio fall in with no period of the data.
    const double place = 0.6180339887498949 * static_cast<double>(i + 1);
    const auto row =
        static_cast<int64_t>((place - std::floor(place)) * static_cast<double>(rows.size()));
    starts[i] = data + rows.offset(row) + i * (columns - run + 1) / samples;
    __builtin_prefetch(starts[i]);
  }
  const MagnitudeKernels& kernels = magnitude_kernels();
  std::array<float, samples> found;
  std::array<float, samples> sorted;
  // A NaN counts as 0.
  for (int64_t i = 0; i < samples; ++i) found[i] = std::max(0.0F, kernels.largest(starts[i], run));
  kernels.sort(found.data(), sorted.data());
  const int64_t count = samples - std::ranges::count(sorted, 0.0F);
  if (count == 0) return {};
  const float* sizes = sorted.data() + samples - count;
  UsualValues usual = {sizes[static_cast<int64_t>(quantile * static_cast<double>(count - 1))],
                       static_cast<double>(count) / samples};
  for (int64_t i = 2; i < count; ++i) usual.has_gap = usual.has_gap || sizes[i] > 16 * sizes[i - 1];
  return usual;
}

/// Whether the weights `along` each of the lines add up to about 0, without all being 0.
bool cancels(const float* weights, const Grid& lines, Grid::Axis along) {
  bool has_weights = false;
  for (int64_t line = 0; line < lines.size(); ++line) {
    const float* from = weights + lines.offset(line);
    double sum = 0;
    double squares = 0;
    for (int64_t i = 0; i < along.extent; ++i) {
      const double weight = from[i * along.step];
      sum += weight;
      squares += weight * weight;
    }
    if (64 * sum * sum > squares) return false;
    has_weights = has_weights || squares > 0;
  }
  return has_weights;
}

/// Copies a pixel's window, with zeros for padding. Returns false instead if it holds only zeros.
bool gather_window(const FilteredImages& pass, const MagnitudeKernels& kernels, const Pixel& at,
                   float* to) {
  const auto& [images, depth, down, across] = pass.tiling;
  const int64_t plane = at.plane - depth.pad_before;
  if (plane < 0 || plane >= depth.input) return false;
  const int64_t top = at.row - down.pad_before;
  const int64_t left = at.pixel - across.pad_before;
  const Span rows = inside(top, down.taps, down.dilation, down.input);
  const Span pixels = inside(left, across.taps, across.dilation, across.input);
  if (rows.count == 0 || pixels.count == 0) return false;
  const float* corner = pass.from.at(at.image, plane, top + rows.first * down.dilation,
                                     left + pixels.first * across.dilation);
  const int64_t row_step = down.dilation * pass.from.steps.row;
  const int64_t pixel_step = across.dilation * pass.from.steps.pixel;
  if (kernels.is_blank(corner, {rows.count, row_step}, {pixels.count, pixel_step}, pass.inputs)) {
    return false;
  }
  const int64_t taps = pass.tiling.taps();
  if (rows.count * pixels.count < taps) std::fill_n(to, taps * pass.inputs, 0.0F);
  to += (rows.first * across.taps + pixels.first) * pass.inputs;
  for (int64_t a = 0; a < rows.count; ++a) {
    for (int64_t b = 0; b < pixels.count; ++b) {
      std::copy_n(corner + a * row_step + b * pixel_step, pass.inputs,
                  to + (a * across.taps + b) * pass.inputs);
    }
  }
  return true;
}

/// Some channels of all pixels, with no gaps.
class ChosenChannels {
 public:
  ChosenChannels(const ImageBox& box, const std::vector<int64_t>& channels) : data_(box.data) {
    const Grid& pixels = box.pixels;
    const int64_t count = std::ssize(channels);
    const int64_t step = pixels.inner().step;
    if (pixels.is_line() && step == count && count == box.channels) return;
    float* const copy = copy_.emplace(pixels.size() * count).data();
    constexpr int64_t cached_pixels = 64;
    const int64_t parts = divide_up(pixels.size(), cached_pixels);
    parallel_for(parts, grain_for(cached_pixels * count), [&](int64_t begin, int64_t end) {
      for (int64_t index = begin; index < end; ++index) {
        const Span part = part_of(pixels.size(), cached_pixels, index);
        pixels.for_each_run(part, [&](Span run, int64_t offset) {
          for (int64_t c = 0; c < count; ++c) {
            const float* from = data_ + offset + channels[c];
            float* to = copy + (part.first + run.first) * count + c;
            for (int64_t i = 0; i < run.count; ++i) to[i * count] = from[i * step];
          }
        });
      }
    });
    data_ = copy;
  }

  const float* data() const { return data_; }

 private:
  const float* data_;
  std::optional<detail::Scratch<float>> copy_;
};

void sum_directly(const TapSums& sums, const ImageBox& x, const std::vector<int64_t>& rows,
                  const ImageBox& dy, const std::vector<int64_t>& columns) {
  if (rows.empty() || columns.empty()) return;
  const ChosenChannels a(x, rows);
  const ChosenChannels b(dy, columns);
  kernels::Conv conv = sums.conv;
  conv.groups = 1;
  conv.in_channels = std::ssize(rows);
  conv.out_channels = std::ssize(columns);
  const detail::Scratch<float> result(conv.window.taps() * conv.in_channels * conv.out_channels);
  conv.a = a.data();
  conv.b = b.data();
  conv.result = result.data();
  if (conv.out_channels < std::min(conv.in_channels, tile_kernels<float>()->lanes)) {
    convolve_mirrored<float>(conv);
  } else {
    convolve_directly<float>(conv);
  }
  const float* from = result.data();
  const int64_t across = conv.window.axes[2].size;
  for (int64_t tap = 0; tap < conv.window.taps(); ++tap) {
    for (const int64_t row : rows) {
      for (const int64_t column : columns) {
        *sums.result.at(tap / across, tap % across, row, column) = *from++;
      }
    }
  }
}

}  // namespace

bool has_wild_filter(const kernels::Conv& conv) {
  // Beyond this, the transforms could take one operand out of range where the product is not.
  constexpr double most_size = 0x1p40;
  constexpr double most_spread = 128;
  const auto* filter = static_cast<const float*>(conv.b);
  const int64_t rows = conv.window.taps() * conv.in_channels / conv.groups;
  const int64_t columns = conv.out_channels;
  const double usual = usual_values(filter, {{rows, columns}}, columns, 0.5).size;
  if (usual > 0 && usual < 1 / most_size) return true;
  const double limit = usual > 0 ? std::min(usual * most_spread, most_size) : most_size;
  std::atomic<bool> is_wild = false;
  parallel_for(rows, grain_for(divide_up(columns, 8)), [&](int64_t begin, int64_t end) {
    const float most =
        magnitude_kernels().largest(filter + begin * columns, (end - begin) * columns);
    if (std::isnan(most) || most > limit) is_wild = true;
  });
  return is_wild;
}

bool hides_outliers(const FilteredImages& pass) {
  const TapMatrices<const float>& filter = pass.filter;
  const Grid::Axis down = {pass.tiling.down.taps, filter.step_down};
  const Grid::Axis across = {pass.tiling.across.taps, filter.step_across};
  const Grid::Axis outputs = {pass.outputs, filter.column_step};
  const Grid rows = {outputs, down};
  const Grid columns = {outputs, across};
  for (int64_t input = 0; input < pass.inputs && down.extent > 1 && across.extent > 1; ++input) {
    const float* weights = filter.at(0, 0, input, 0);
    if (cancels(weights, rows, across) || cancels(weights, columns, down)) return true;
  }
  return cancels(filter.data, {outputs, down, across}, {pass.inputs, filter.row_step});
}

void fill_pixels(const FilteredImages& pass, const std::vector<Pixel>& pixels, Span channels) {
  constexpr int64_t batch = 96;
  const TileKernels<float>& kernels = *tile_kernels<float>();
  const MagnitudeKernels& magnitudes = magnitude_kernels();
  const TapMatrices<const float>& filter = pass.filter;
  const Grid taps = {{pass.tiling.down.taps, filter.step_down},
                     {pass.tiling.across.taps, filter.step_across},
                     {pass.inputs, filter.row_step}};
  const int64_t depth = taps.size();
  const int64_t columns = channels.count;
  Epilogue<float> epilogue = pass.epilogue;
  if (epilogue.bias) epilogue.bias += channels.first;
  const int64_t batches = divide_up(std::ssize(pixels), batch);
  run_tasks(batches, batch * depth, [&](int64_t begin, int64_t end) {
    const detail::Scratch<float> windows(batch * depth);
    const detail::Scratch<float> sums(batch * columns);
    std::array<float*, batch> targets;
    for (int64_t index = begin; index < end; ++index) {
      const Span part = part_of(std::ssize(pixels), batch, index);
      int64_t count = 0;
      for (int64_t i = part.first; i < part.end(); ++i) {
        const Pixel& at = pixels[i];
        float* const to = pass.to.at(at.image, at.plane, at.row, at.pixel) + channels.first;
        if (gather_window(pass, magnitudes, at, windows.data() + count * depth)) {
          targets[count++] = to;
        } else {
          kernels.sum_rows(sums.data(), 0, 0, columns, to, epilogue);
        }
      }
      if (count == 0) continue;
      contract<float>({.count = 1,
                       .columns = columns,
                       .left = {windows.data(), {{count, depth}}, {{depth, 1}}, 0},
                       .right = {filter.at(0, 0, 0, channels.first), taps, filter.column_step, 0},
                       .result = {sums.data(), {{count, columns}}, 0}});
      for (int64_t i = 0; i < count; ++i) {
        kernels.sum_rows(sums.data() + i * columns, 1, 0, columns, targets[i], epilogue);
      }
    }
  });
}

void mend_channels(const TapSums& sums, const float* swings) {
  const kernels::Window& window = sums.conv.window;
  const ImageBox x = box_of(sums.x, window, &kernels::WindowAxis::input, sums.inputs);
  const ImageBox dy = box_of(sums.dy, window, &kernels::WindowAxis::output, sums.outputs);
  // A few sums in a hundred come out near zero by chance, and more do between sparse channels.
  // Their errors vanish beside a sum of usual values, unless outliers swell the swing.
  double usual_sum = std::sqrt(dy.pixels.size()) / 4;
  bool has_gap = false;
  for (const ImageBox& box : {x, dy}) {
    const UsualValues usual = usual_values(box.data, box.pixels, box.channels, 0.94);
    usual_sum *= usual.size * std::sqrt(usual.density);
    has_gap = has_gap || usual.has_gap;
  }
  const auto harmless_level =
      static_cast<float>(std::fmin(usual_sum, std::numeric_limits<float>::max()));
  // Markers that are common pass for usual. A tap that misses them all drowns across channels.
  const auto beyond_chance = [&](int64_t of) {
    return static_cast<float>(std::min(of, 4 + (has_gap ? of / 4 : of * 7 / 8)));
  };

  const int64_t across = window.axes[2].size;
  std::vector<std::atomic<bool>> is_spoilt(sums.inputs + sums.outputs);
  const int64_t work = sums.inputs * divide_up(sums.outputs, 4);
  run_tasks(window.taps(), work, [&](int64_t begin, int64_t end) {
    std::vector<float> counts(is_spoilt.size());
    const std::array limits = {beyond_chance(sums.outputs), beyond_chance(sums.inputs)};
    for (int64_t tap = begin; tap < end; ++tap) {
      std::ranges::fill(counts, 0.0F);
      magnitude_kernels().count_drowned(
          {sums.result.at(tap / across, tap % across, 0, 0), sums.result.row_step, swings,
           sums.inputs, sums.outputs, harmless_level},
          counts.data(), counts.data() + sums.inputs);
      for (int64_t i = 0; i < std::ssize(counts); ++i) {
        if (counts[i] >= limits[i < sums.inputs ? 0 : 1]) is_spoilt[i] = true;
      }
    }
  });
  if (std::ranges::none_of(is_spoilt, [](bool spoilt) { return spoilt; })) return;

  const auto list = [&](int64_t first, int64_t count, bool all) {
    std::vector<int64_t> channels;
    for (int64_t i = 0; i < count; ++i) {
      if (all || is_spoilt[first + i]) channels.push_back(i);
    }
    return channels;
  };
  const std::vector<int64_t> rows = list(0, sums.inputs, false);
  const std::vector<int64_t> columns = list(sums.inputs, sums.outputs, false);
  // Past half of the work, it costs less to do it all than to pick out channels.
  const bool redoes_all =
      2 * (std::ssize(rows) * sums.outputs + std::ssize(columns) * sums.inputs) >
      sums.inputs * sums.outputs;
  sum_directly(sums, x, list(0, sums.inputs, redoes_all), dy, list(0, sums.outputs, true));
  if (!redoes_all) sum_directly(sums, x, list(0, sums.inputs, true), dy, columns);
}

}  // namespace spool::cpu::product
