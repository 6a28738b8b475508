// Resizing in one to three spatial dims.
#pragma once

#include <spool/tensor.h>
#include <spool/window.h>

#include <optional>

namespace SPOOL_API spool {

/// Where output pixel o of m lies among n input pixels.
enum class PixelAlignment : uint8_t {
  /// As in PyTorch: `origins` for nearest and `centers` for the others.
  automatic,
  /// At (o + 1/2) * n / m - 1/2, as in TensorFlow 2 and PyTorch's "nearest-exact".
  centers,
  /// At o * (n - 1) / (m - 1): the other frameworks' align_corners.
  corners,
  /// At o * n / m, as in TensorFlow 1 and TensorFlow.js.
  origins,
};

struct ResizeOptions {
  detail::NamedFields named = {};
  Layout layout = {};
  PixelAlignment alignment = PixelAlignment::automatic;
  /// For bilinear and bicubic, as in PyTorch and Pillow: the filter widens where the image shrinks,
  /// and leaves out what is beyond an edge. With `corners` it follows PyTorch, which puts pixel o
  /// at (o + 1/2) * (n - 1) / (m - 1) - 1/2.
  bool antialias = false;
  /// Keys' a, from -1 to 0. Unless given it is PyTorch's: -0.75, or -0.5 with `antialias`.
  std::optional<double> cubic_coefficient = {};
};

/// For any dtype. `output_size` has one entry for all spatial dims, or one for each. A position is
/// rounded down with `origins`, and half up otherwise.
Tensor resize_nearest(const Tensor& x, const Ints& output_size, const ResizeOptions& options = {});

/// For floats: linear along each spatial dim. A position beyond an edge takes the edge's value.
Tensor resize_bilinear(const Tensor& x, const Ints& output_size, const ResizeOptions& options = {});
/// The same with a cubic over four pixels, so results may overshoot the range of the input.
Tensor resize_bicubic(const Tensor& x, const Ints& output_size, const ResizeOptions& options = {});

}  // namespace spool
