// Splits a convolution into the kind that Winograd's algorithm can run.
#pragma once

#include <vector>

#include "devices/kernels/conv.h"

namespace spool::cpu::product {

/// How far apart the parts of a batch of images lie. Channels are adjacent.
struct ImageSteps {
  int64_t image;
  int64_t plane;
  int64_t row;
  int64_t pixel;
};

/// Some of a convolution's taps: one in depth, and those a stride apart down and across. They read
/// only pixels that lie a stride apart, so on those they are a convolution with stride 1.
struct Piece {
  /// Its pointers lead to the piece's first pixel of x and first tap. Its padding may be negative,
  /// and a forward pass may accumulate, before the relu.
  kernels::Conv conv;
  ImageSteps x;
  ImageSteps y;
  int64_t first_tap;  ///< Tells it from the convolution's other pieces.
  int64_t tap_step_down;
  int64_t tap_step_across;
};

/// Whether every input pixel belongs to some piece, and every piece has pixels.
bool splits_into_pieces(const kernels::Conv& conv);

/// Run in order, they give the whole f32 convolution.
std::vector<Piece> pieces_of(const kernels::Conv& conv);

/// A strided forward pass as one piece: the pixels of each cell, which is a stride high and wide,
/// become one pixel's channels. Needs one group, no dilation, and size and stride 1 in depth.
kernels::Conv folded(kernels::Conv conv);
/// Zeros fill the last taps' cells.
void fold_filter(const kernels::Conv& conv, float* to);
/// Returns whether they are finite, as they must be to meet those zeros.
bool fold_images(const kernels::Conv& conv, float* to);

}  // namespace spool::cpu::product
