// Convolutions whose result has too few channels to fill a vector, such as an RGB image's gradient.
#pragma once

#include "devices/kernels/conv.h"

namespace spool::cpu::product {

/// An input gradient with one group. Multiplies each pixel of dy by all taps at once, which fills
/// the vectors, and then adds each tap's product to the pixel that it belongs to.
template <class T>
void convolve_by_scattering(const kernels::Conv& conv);

/// With stride 1 and one group, x and y can trade places if the filter is flipped and transposed.
/// That turns a forward pass into an input gradient, which scatters, and a filter gradient into one
/// whose vectors run along the input channels.
template <class T>
void convolve_mirrored(const kernels::Conv& conv);

}  // namespace spool::cpu::product
