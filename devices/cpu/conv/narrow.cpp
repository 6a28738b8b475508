#include "devices/cpu/conv/narrow.h"

#include "devices/cpu/conv/direct.h"
#include "devices/cpu/gemm/blocking.h"
#include "devices/kept_forms.h"

namespace spool::cpu::product {
namespace {

/// The outputs whose taps from `first_tap` to `last_tap` reach into `inputs`.
Span outputs_reaching(const kernels::WindowAxis& axis, Span inputs, int64_t first_tap,
                      int64_t last_tap) {
  return inside(axis.source(0, last_tap) - inputs.first, axis.output, axis.stride,
                inputs.count + (last_tap - first_tap) * axis.dilation);
}

/// A task owns a box of one plane of dx, and multiplies every pixel of dy that reaches into it.
template <class T>
class Scatter {
 public:
  explicit Scatter(const kernels::Conv& conv) : conv_(conv) {}

  void run() const {
    const auto& [depth, height, width] = conv_.window.axes;
    const int64_t planes = conv_.window.batch * depth.input;
    // Boxes overlap in dy, so they stay much larger than the window.
    Cut rows = {height.input, 4 * std::max(height.stride, height.span() - height.stride)};
    Cut pixels = {width.input, 48 * width.stride + 4 * width.span()};
    rows.limit(divide_up(height.input * planes, wanted_tasks));
    pixels.limit(divide_up(width.input * planes * rows.parts(), wanted_tasks));
    const int64_t boxes = rows.parts() * pixels.parts();
    const int64_t work = divide_up(rows.size, height.stride) *
                         divide_up(pixels.size, width.stride) * depth.size * conv_.out_channels *
                         product_step_ / kernels_.lanes;
    run_tasks(planes * boxes, work, [&](int64_t begin, int64_t end) {
      const detail::Scratch<T> products(stretch * product_step_);
      for (int64_t task = begin; task < end; ++task) {
        fill_box(task / boxes, part_of(height.input, rows.size, task % boxes / pixels.parts()),
                 part_of(width.input, pixels.size, task % pixels.parts()), products.data());
      }
    });
  }

 private:
  static constexpr int64_t stretch = 48;  ///< The pixels of dy that are multiplied at once.

  /// [output channels, taps and input channels] for one plane of the filter.
  Panels<T> filter_panels(std::byte* filter, int64_t plane) const {
    return {reinterpret_cast<T*>(filter) + plane * plane_size_, panel_width_, panel_width_,
            conv_.out_channels * panel_width_};
  }

  void pack_filter(std::byte* to) const {
    const int64_t panels = divide_up(columns_, panel_width_);
    const int64_t outputs = conv_.out_channels;
    const int64_t tasks = conv_.window.axes[0].size * panels;
    run_tasks(tasks, outputs * panel_width_ / 4, [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        const int64_t plane = task / panels;
        const Span columns = part_of(columns_, panel_width_, task % panels);
        const T* from =
            static_cast<const T*>(conv_.b) + (plane * columns_ + columns.first) * outputs;
        kernels_.pack({from, 1, outputs}, outputs, columns.count,
                      filter_panels(to, plane).from(0, columns.first));
      }
    });
  }

  void fill_box(int64_t plane, Span rows, Span pixels, T* products) const {
    const auto& [depth, height, width] = conv_.window.axes;
    const int64_t channels = conv_.in_channels;
    T* const dx = static_cast<T*>(conv_.result) + plane * height.input * width.input * channels;
    const auto for_each_row = [&](const auto& body) {
      for (int64_t y = rows.first; y < rows.end(); ++y) {
        body(dx + (y * conv_.window.axes[2].input + pixels.first) * channels,
             pixels.count * channels);
      }
    };
    for_each_row([&](T* row, int64_t length) { start_row(row, length); });

    const Span dy_rows = outputs_reaching(height, rows, 0, height.size - 1);
    const Span dy_pixels = outputs_reaching(width, pixels, 0, width.size - 1);
    for (int64_t tap = 0; tap < depth.size; ++tap) {
      const Span z = outputs_reaching(depth, {plane % depth.input, 1}, tap, tap);
      if (z.count == 0) continue;
      const int64_t dy_plane = plane / depth.input * depth.output + z.first;
      for (int64_t y = dy_rows.first; y < dy_rows.end(); ++y) {
        for (int64_t x = dy_pixels.first; x < dy_pixels.end(); x += stretch) {
          const Span part = {x, std::min(stretch, dy_pixels.end() - x)};
          multiply((dy_plane * height.output + y) * width.output + x, part.count, tap, products);
          add_products(products, y, part, rows, pixels, dx);
        }
      }
    }
    if (!conv_.relu) return;
    for_each_row([&](T* row, int64_t length) {
      kernels_.sum_rows(row, 1, 0, length, row,
                        {.relu = true, .ceiling = static_cast<T>(conv_.ceiling)});
    });
  }

  void start_row(T* row, int64_t length) const {
    const auto* bias = static_cast<const T*>(conv_.bias);
    if (!conv_.accumulate) std::fill_n(row, length, T{0});
    for (int64_t c = 0; bias && c < conv_.in_channels; ++c) {
      for (int64_t i = c; i < length; i += conv_.in_channels) row[i] += bias[c];
    }
  }

  void multiply(int64_t first_pixel, int64_t count, int64_t filter_plane, T* products) const {
    const int64_t outputs = conv_.out_channels;
    for (int64_t k = 0; k < outputs; k += most_block_depth) {
      const T* dy = static_cast<const T*>(conv_.a) + first_pixel * outputs + k;
      kernels_.multiply(
          {.rows = count,
           .columns = product_step_,
           .depth = std::min(most_block_depth, outputs - k),
           .left = {dy, dy_offsets_.data(), channel_offsets_.data(), true},
           .right = filter_panels(filter_->data(), filter_plane).from(k, 0).read_only(),
           .result = products,
           .result_rows = product_offsets_.data(),
           .epilogue = {.accumulate = k > 0}});
    }
  }

  /// Adds the products of `part` of dy's row `y` to the box.
  void add_products(const T* products, int64_t y, Span part, Span rows, Span pixels, T* dx) const {
    const auto& [depth, height, width] = conv_.window.axes;
    const int64_t channels = conv_.in_channels;
    const int64_t from_step = product_step_;
    const int64_t to_step = width.stride * channels;
    for (int64_t b = 0; b < width.size; ++b) {
      const Span reaching = outputs_reaching(width, pixels, b, b);
      const int64_t first = std::max(reaching.first, part.first);
      const int64_t count = std::min(reaching.end(), part.end()) - first;
      for (int64_t a = 0; a < height.size && count > 0; ++a) {
        const int64_t row = height.source(y, a);
        if (row < rows.first || row >= rows.end()) continue;
        const T* from =
            products + (first - part.first) * from_step + (a * width.size + b) * channels;
        T* to = dx + (row * width.input + width.source(first, b)) * channels;
        for (int64_t c = 0; c < channels; ++c) {
#pragma GCC unroll 4
          for (int64_t i = 0; i < count; ++i) to[i * to_step + c] += from[i * from_step + c];
        }
      }
    }
  }

  const kernels::Conv& conv_;
  const TileKernels<T>& kernels_ = *tile_kernels<T>();
  int64_t columns_ = conv_.window.axes[1].size * conv_.window.axes[2].size * conv_.in_channels;
  int64_t product_step_ = round_up(columns_, kernels_.lanes);
  int64_t panel_width_ = kernels_.panel_width(columns_);
  int64_t plane_size_ = conv_.out_channels * round_up(columns_, panel_width_);
  /// The pass tells a mirrored filter from the plain one.
  kernels::KeptForms::Form filter_ = kernels::find_or_make(
      conv_.kept,
      {"scatter panels",
       {static_cast<int>(conv_.pass), columns_, conv_.out_channels, panel_width_}},
      conv_.window.axes[0].size* plane_size_ * sizeof(T),
      [this](std::byte* to) { pack_filter(to); });
  Steps channel_offsets_{most_block_depth, 1};
  Steps dy_offsets_{stretch, conv_.out_channels};
  Steps product_offsets_{stretch, product_step_};
};

/// Reverses the order of `taps` matrices of [rows, columns], and transposes each.
template <class T>
void mirror_filter(const T* from, int64_t taps, int64_t rows, int64_t columns, T* to,
                   bool accumulate) {
  for (int64_t tap = taps - 1; tap >= 0; --tap) {
    for (int64_t j = 0; j < columns; ++j) {
      for (int64_t i = 0; i < rows; ++i, ++to) {
        const T weight = from[(tap * rows + i) * columns + j];
        *to = accumulate ? *to + weight : weight;
      }
    }
  }
}

}  // namespace

template <class T>
void convolve_by_scattering(const kernels::Conv& conv) {
  Scatter<T>(conv).run();
}

template <class T>
void convolve_mirrored(const kernels::Conv& conv) {
  kernels::Conv mirror = conv;
  std::swap(mirror.in_channels, mirror.out_channels);
  for (kernels::WindowAxis& axis : mirror.window.axes) {
    std::swap(axis.input, axis.output);
    axis.pad_before = axis.span() - 1 - axis.pad_before;
    axis.pad_after = axis.span() - 1 - axis.pad_after;
  }
  const int64_t taps = conv.window.taps();
  const int64_t size = taps * conv.in_channels * conv.out_channels;
  if (conv.pass == kernels::ConvPass::forward) {
    const auto filter =
        kernels::find_or_make(conv.kept, {"mirrored", {conv.in_channels, conv.out_channels}},
                              size * sizeof(T), [&](std::byte* to) {
                                mirror_filter(static_cast<const T*>(conv.b), taps, conv.in_channels,
                                              conv.out_channels, reinterpret_cast<T*>(to), false);
                              });
    mirror.b = filter->data();
    convolve_by_scattering<T>(mirror);
  } else {
    const detail::Scratch<T> filter(size);
    std::swap(mirror.a, mirror.b);
    mirror.result = filter.data();
    mirror.accumulate = false;
    convolve_directly<T>(mirror);
    mirror_filter(filter.data(), taps, conv.out_channels, conv.in_channels,
                  static_cast<T*>(conv.result), conv.accumulate);
  }
}

template void convolve_by_scattering<float>(const kernels::Conv&);
template void convolve_by_scattering<double>(const kernels::Conv&);
template void convolve_mirrored<float>(const kernels::Conv&);
template void convolve_mirrored<double>(const kernels::Conv&);

}  // namespace spool::cpu::product
