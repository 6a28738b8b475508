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

}  // namespace spool::cpu::product
