// What the drivers of pools and depthwise convolutions share.
#pragma once

#include <algorithm>

#include "devices/cpu/simd/traffic.h"
#include "devices/cpu/window/remembered.h"
#include "devices/cpu/window/window_routines.h"
#include "devices/kernels/divide_up.h"

namespace spool::cpu {

/// A gather over a whole batch, from which each kernel makes its job.
class WindowPass {
 public:
  WindowPass(const kernels::Window& window, Stencil::Target target, DType dtype, int64_t channels,
             Stencil::GroupSize largest = {1, Stencil::full_group})
      : stencil_(remembered(window, {static_cast<int64_t>(target), largest.rows, largest.columns},
                            [&] { return Stencil(window, target, largest); })),
        has_large_groups_(largest.columns > Stencil::full_group),
        window_(window),
        target_(target),
        channels_(channels),
        pixel_bytes_(channels * size_of(dtype)) {}

  /// A small pool in f32 gets large groups, except where `for_each_block` suits memory better.
  static WindowPass of_pool(const kernels::Window& window, Stencil::Target target, DType dtype,
                            int64_t channels) {
    Stencil::GroupSize largest = {1, Stencil::full_group};
    if (dtype == DType::f32 && window.taps() <= 9) {
      const bool shrinks = target == Stencil::Target::output && window.axes[2].stride > 1;
      if (WorkingAlone::is_on() && is_cached(window, channels * size_of(dtype))) {
        largest = {64, 64};
      } else if ((shrinks && channels >= 8 * widest_vector) || channels < widest_vector) {
        largest.columns *= std::clamp<int64_t>(512 / channels, 2, 16);
      }
    }
    return {window, target, dtype, channels, largest};
  }

  int64_t groups() const { return window_.batch * stencil_->groups_per_sample(); }

  /// A few channels take as long as a vector of them, and a tap is cheaper than a pass.
  int64_t cost_of_group() const {
    return (channels_ + 16) * kernels::divide_up(window_.taps(), 4) * targets() / groups();
  }

  StencilJob job(const void* from, void* to) const {
    const bool stream =
        outgrows_cache((targets() + sources()) * pixel_bytes_) && is_whole_lines(to, pixel_bytes_);
    return {stencil_.get(), channels_, from, to, stream, has_large_groups_, read_ahead()};
  }

  template <class Job>
  void run(WindowRoutines::Routine<Job> routine, const Job& job) const {
    parallel_for(groups(), grain_for(cost_of_group()),
                 [&](int64_t begin, int64_t end) { routine(job, begin, end); });
  }

 private:
  static bool is_cached(const kernels::Window& window, int64_t pixel_bytes) {
    return window.batch * (window.input_pixels() + window.output_pixels()) * pixel_bytes <=
           768 << 10;
  }

  int64_t targets() const { return window_.batch * stencil_->targets_per_sample(); }
  int64_t sources() const { return window_.batch * stencil_->sources_per_sample(); }

  /// The lead is the farthest that any gather reads beyond the even pace.
  ReadAhead read_ahead() const {
    constexpr int64_t longest_lead = int64_t{1} << 20;
    if (is_cached(window_, pixel_bytes_)) return {};
    const bool forward = target_ == Stencil::Target::output;
    int64_t lead = 0;
    for (const kernels::WindowAxis& axis : window_.axes) {
      if (axis.stride > axis.size) return {};
      const int64_t beyond =
          forward ? axis.span() - 1 - axis.pad_before
                  : kernels::divide_up(axis.pad_before + axis.stride - 1, axis.stride);
      lead = lead * (forward ? axis.input : axis.output) + std::max<int64_t>(beyond, 0);
    }
    lead = (lead + Stencil::full_group * stencil_->source_spacing()) * pixel_bytes_;
    if (lead > longest_lead) return {};
    return {lead + prefetch_distance, static_cast<double>(sources() * pixel_bytes_) /
                                          static_cast<double>(targets() * channels_)};
  }

  std::shared_ptr<const Stencil> stencil_;
  bool has_large_groups_;
  kernels::Window window_;
  Stencil::Target target_;
  int64_t channels_;
  int64_t pixel_bytes_;
};

}  // namespace spool::cpu
