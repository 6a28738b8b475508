// Winograd convolution in f32: fewer multiplications, for filters with more taps than stride.
#pragma once

#include "devices/cpu/winograd/pieces.h"
#include "devices/cpu/winograd/tiling.h"

namespace spool::cpu::product {

/// For the passes that have a filter: it is not wild and hides no outliers. See guard.h.
bool filter_suits_winograd(const kernels::Conv& conv, const std::vector<Piece>& pieces);

/// Needs a filter that suits it.
void convolve_by_winograd(const Piece& piece, const Tiling& tiling);

/// Runs `folded(conv)`, unless the filter does not suit it or the images are not finite.
bool convolve_folded(const kernels::Conv& conv, const Tiling& tiling);

}  // namespace spool::cpu::product
