// Winograd convolution in f32: fewer multiplications, for filters with more taps than stride.
#pragma once

#include "devices/cpu/winograd/pieces.h"
#include "devices/cpu/winograd/tiling.h"

namespace spool::cpu::product {

/// For the passes that have a filter. See guard.h.
bool filter_hides_outliers(const Piece& piece, const Tiling& tiling);

/// Needs a filter that is not wild and hides no outliers.
void convolve_by_winograd(const Piece& piece, const Tiling& tiling);

}  // namespace spool::cpu::product
