#pragma once

#include "devices/kernels/conv.h"

namespace spool::cpu::product {

/// Any pass of any convolution, as contractions that read the image's patches where they lie.
/// They obey its precision.
template <class T>
void convolve_directly(const kernels::Conv& conv);

}  // namespace spool::cpu::product
