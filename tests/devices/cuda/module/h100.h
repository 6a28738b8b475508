// Lets the real cuDNN plan with no GPU.
#pragma once

#include "devices/cuda/conv_plan.h"
#include "tests/support/paths.h"

namespace spool::testing {

inline cuda::PlanTarget h100() {
  // Never destroyed, since cuDNN may shut down first.
  static const cuda::Descriptor* const properties = [] {
    const std::string text = read_file(source_path("tests/devices/cuda/module/h100.json"));
    cuda::Descriptor chip(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR);
    chip.set(CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR, std::ssize(text),
             text.data());
    chip.finalize();
    return new cuda::Descriptor(chip);
  }();
  return {.compute_capability = 90, .device_properties = properties};
}

/// A 3x3 convolution of 64 channels, for which cuDNN has many engines.
inline cuda::ConvProblem common_problem(kernels::ConvPass pass, int64_t batch = 8) {
  const cuda::ConvProblem::Array images{{batch, 64, 28, 28}, {50176, 1, 1792, 64}};
  return {.pass = pass,
          .dtype = DType::f32,
          .alignment = 16,
          .spatial_rank = 2,
          .x = images,
          .w = {{64, 64, 3, 3}, {576, 1, 192, 64}},
          .y = images,
          .pad_before = {1, 1},
          .pad_after = {1, 1},
          .strides = {1, 1},
          .dilations = {1, 1}};
}

}  // namespace spool::testing
