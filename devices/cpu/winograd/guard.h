// Keeps Winograd's rounding errors out of sight. They follow the largest value of a tile, so a
// result that misses an outlier beside it can drown in them. Such results are computed directly.
#pragma once

#include <vector>

#include "devices/cpu/winograd/stages.h"

namespace spool::cpu::product {

/// Whether the weights are not all finite and of one scale, as the check of pixels needs them.
bool has_wild_filter(const kernels::Conv& conv);

/// One group's forward pass or input gradient.
struct FilteredImages {
  const Tiling& tiling;
  Images<const float> from;
  int64_t inputs;
  TapMatrices<const float> filter;
  Images<float> to;
  int64_t outputs;
  Epilogue<float> epilogue;
};

/// Whether the filter cancels a marker that fills a pixel's channels, a row or a column, in every
/// output. The marker would round its neighbours away, and leave no large product to show for it.
bool hides_outliers(const FilteredImages& pass);

/// Computes some channels of the pixels that an ImageWriter left out.
void fill_pixels(const FilteredImages& pass, const std::vector<Pixel>& pixels, Span channels);

/// One group's filter gradient.
struct TapSums {
  const kernels::Conv& conv;
  Images<const float> x;
  int64_t inputs;
  Images<const float> dy;
  int64_t outputs;
  TapMatrices<float> result;
};

/// Computes the channels again whose drowned sums may be visibly wrong. `swings` is
/// [inputs, outputs].
void mend_channels(const TapSums& sums, const float* swings);

}  // namespace spool::cpu::product
