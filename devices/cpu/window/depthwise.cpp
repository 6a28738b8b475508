// Convolutions whose groups are narrower than a vector. Lanes run across the groups.
//
// With `width` channels to a group, channel c meets its partners c ^ 0 to c ^ (width - 1). Each of
// those pairings is a depthwise convolution, followed by a swap of lanes.
#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>

#include "devices/cpu/tuned.h"
#include "devices/cpu/window/window_pass.h"
#include "devices/kept_forms.h"
#include "devices/kernels/conv.h"
#include "devices/kernels/reduce.h"

namespace spool::cpu {
namespace {

using kernels::ConvPass;

int64_t group_width(const kernels::Conv& conv) { return conv.in_channels / conv.groups; }

/// Calls `body(paired, plain)` with each weight's place in [width, taps, row_step] and in the
/// filter.
template <class Body>
void for_each_weight(const kernels::Conv& conv, int64_t row_step, const Body& body) {
  const int64_t width = group_width(conv);
  const int64_t taps = conv.window.taps();
  const int64_t channels = conv.in_channels;
  const bool reads_outputs = conv.pass == ConvPass::input_grad;
  for (int64_t pairing = 0; pairing < width; ++pairing) {
    for (int64_t tap = 0; tap < taps; ++tap) {
      for (int64_t c = 0; c < channels; ++c) {
        const int64_t input = reads_outputs ? c ^ pairing : c;
        body((pairing * taps + tap) * row_step + c,
             (tap * width + (input & (width - 1))) * channels + (input ^ pairing));
      }
    }
  }
}

/// Each piece of the pixels sums into a filter of its own.
template <class T>
void run_filter_grad(const WindowRoutines& routines, const kernels::Conv& conv) {
  const int64_t width = group_width(conv);
  const WindowPass pass(conv.window, Stencil::Target::output, conv.dtype, conv.in_channels);
  const int64_t piece_groups = std::clamp<int64_t>(pass.groups() / 64, 16, 256);
  const int64_t pieces = kernels::divide_up(pass.groups(), piece_groups);
  const int64_t padded = kernels::divide_up(conv.in_channels, widest_vector) * widest_vector;
  const int64_t size = width * conv.window.taps() * padded;

  const detail::Scratch<T> sums((pieces + 1) * size);
  FilterGradJob job{pass.job(conv.a, nullptr), {width, size / width}, conv.b, padded};
  job.stream = false;
  parallel_for(pieces, grain_for(piece_groups * width * pass.cost_of_group()),
               [&](int64_t begin, int64_t end) {
                 FilterGradJob own = job;
                 for (int64_t piece = begin; piece < end; ++piece) {
                   own.to = std::memset(sums.data() + piece * size, 0, size * sizeof(T));
                   routines.filter_grad(own, piece * piece_groups,
                                        std::min(pass.groups(), (piece + 1) * piece_groups));
                 }
               });
  T* total = sums.data() + pieces * size;
  run_tuned(
      kernels::Reduce{kernels::ReduceFn::sum, conv.dtype, {1, pieces, size}, sums.data(), total});
  for_each_weight(conv, padded, [&](int64_t paired, int64_t plain) {
    T& weight = static_cast<T*>(conv.result)[plain];
    weight = conv.accumulate ? weight + total[paired] : total[paired];
  });
}

template <class T>
void apply_filter(const WindowRoutines& routines, const kernels::Conv& conv) {
  const int64_t width = group_width(conv);
  const int64_t pairing_size = conv.window.taps() * conv.in_channels;
  const bool forward = conv.pass == ConvPass::forward;
  const auto pair_weights = [&](std::byte* to) {
    for_each_weight(conv, conv.in_channels, [&](int64_t paired, int64_t plain) {
      reinterpret_cast<T*>(to)[paired] = static_cast<const T*>(conv.b)[plain];
    });
  };
  const auto filter = kernels::find_or_make(
      conv.kept, {"paired weights", {forward, width, conv.window.taps(), conv.in_channels}},
      width * pairing_size * sizeof(T), pair_weights);
  const WindowPass pass(conv.window, forward ? Stencil::Target::output : Stencil::Target::input,
                        conv.dtype, conv.in_channels);
  DepthwiseJob job{pass.job(conv.a, conv.result),
                   {width, pairing_size},
                   filter->data(),
                   conv.bias,
                   conv.relu,
                   conv.ceiling,
                   conv.accumulate};
  job.stream &= !conv.accumulate;
  pass.run(routines.depthwise, job);
}

template <class T>
void run_square_groups(const WindowRoutines& routines, const kernels::Conv& conv) {
  if (conv.pass == ConvPass::filter_grad) {
    run_filter_grad<T>(routines, conv);
  } else {
    apply_filter<T>(routines, conv);
  }
}

/// An input channel with several outputs is as many equal input channels with one each.
template <class T>
void run_multiplied(const WindowRoutines& routines, const kernels::Conv& conv) {
  const int64_t copies = conv.out_channels / conv.groups;
  const int64_t count = conv.window.batch * conv.window.input_pixels() * conv.in_channels;
  const detail::Scratch<T> repeated(count * copies);
  kernels::Conv square = conv;
  square.in_channels = square.groups = conv.out_channels;
  if (conv.pass != ConvPass::input_grad) {
    parallel_elements(count, copies, false, [&](int64_t begin, int64_t end) {
      for (int64_t copy = 0; copy < copies; ++copy) {
        for (int64_t i = begin; i < end; ++i) {
          repeated.data()[i * copies + copy] = static_cast<const T*>(conv.a)[i];
        }
      }
    });
    square.a = repeated.data();
    run_square_groups<T>(routines, square);
    return;
  }
  square.result = repeated.data();
  square.accumulate = false;
  apply_filter<T>(routines, square);
  parallel_elements(count, copies, false, [&](int64_t begin, int64_t end) {
    T* dx = static_cast<T*>(conv.result);
    for (int64_t i = begin; i < end; ++i) {
      const T* parts = repeated.data() + i * copies;
      dx[i] = std::accumulate(parts, parts + copies, conv.accumulate ? dx[i] : T{0});
    }
  });
}

}  // namespace

kernels::Path run_depthwise(const kernels::Conv& conv) {
  const WindowRoutines* routines = window_routines(conv.dtype);
  if (!routines || conv.groups == 1 || !Stencil::suits_sums(conv.window)) return kernels::declined;
  const int64_t inputs = group_width(conv);
  const int64_t outputs = conv.out_channels / conv.groups;
  const bool is_square = inputs == outputs && std::has_single_bit(static_cast<uint64_t>(inputs));
  if (outputs >= routines->lanes || !(is_square || inputs == 1)) return kernels::declined;
  detail::visit_float(conv.dtype, [&]<class T>(T) {
    (is_square ? run_square_groups<T> : run_multiplied<T>)(*routines, conv);
  });
  return "depthwise";
}

}  // namespace spool::cpu
