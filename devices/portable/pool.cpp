#include "devices/kernels/pool.h"

#include <cmath>

#include "devices/kernels/reduce.h"
#include "devices/portable/portable.h"
#include "devices/portable/rules/taps.h"

namespace spool::portable {
namespace {

/// Reads and writes winners in the dtype that their window calls for.
struct WinnerFormat {
  explicit WinnerFormat(const kernels::Window& window)
      : bytes(kernels::winner_dtype(window) == DType::u8) {}

  SPOOL_HD int64_t load(const void* winners, int64_t i) const {
    return bytes ? static_cast<const uint8_t*>(winners)[i]
                 : static_cast<const int64_t*>(winners)[i];
  }
  SPOOL_HD void store(void* winners, int64_t i, int64_t tap) const {
    if (bytes) {
      static_cast<uint8_t*>(winners)[i] = static_cast<uint8_t>(tap);
    } else {
      static_cast<int64_t*>(winners)[i] = tap;
    }
  }

  bool bytes;
};

/// The input element that an output reads through one tap.
SPOOL_HD inline WindowElement element_at_tap(const kernels::Window& window, WindowElement at,
                                             int64_t tap) {
  for (int a = 2; a >= 0; --a) {
    const kernels::WindowAxis& axis = window.axes[a];
    at.position[a] = axis.source(at.position[a], tap % axis.size);
    tap /= axis.size;
  }
  return at;
}

template <class T>
struct MaxPoolBody {
  kernels::MaxPool kernel;
  WinnerFormat format;

  SPOOL_HD bool beats(T value, T best) const {
    if constexpr (std::is_floating_point_v<T>) {
      const bool value_is_nan = std::isnan(value);
      const bool best_is_nan = std::isnan(best);
      if (value_is_nan != best_is_nan) return value_is_nan == kernel.propagate_nans;
    }
    return value > best;
  }

  SPOOL_HD void operator()(int64_t i) const {
    const WindowElement at = locate_output(kernel.window, kernel.channels, i);
    const T* const x = static_cast<const T*>(kernel.x) + at.channel;
    T best = 0;
    int64_t winner = -1;
    for_each_input_of(kernel.window, at, [&](const Link& link) {
      const T value = x[link.pixel * kernel.channels];
      const bool wins = winner < 0 || beats(value, best);
      best = wins ? value : best;
      winner = wins ? link.tap : winner;
    });
    static_cast<T*>(kernel.y)[i] = best;
    if (kernel.winners) format.store(kernel.winners, i, winner);
  }
};

template <class T>
struct RouteToInputBody {
  kernels::WinnerRoute kernel;
  WinnerFormat format;

  SPOOL_HD void operator()(int64_t i) const {
    const WindowElement at = locate_input(kernel.window, kernel.channels, i);
    T total = 0;  // Not double: every path gives these very bits.
    for_each_output_of(kernel.window, at, [&](const Link& link) {
      const int64_t output = link.pixel * kernel.channels + at.channel;
      if (format.load(kernel.winners, output) == link.tap) {
        total += static_cast<const T*>(kernel.from)[output];
      }
    });
    static_cast<T*>(kernel.to)[i] = total;
  }
};

template <class T>
struct RouteToOutputBody {
  kernels::WinnerRoute kernel;
  WinnerFormat format;

  SPOOL_HD void operator()(int64_t i) const {
    const kernels::Window& window = kernel.window;
    const WindowElement at = element_at_tap(window, locate_output(window, kernel.channels, i),
                                            format.load(kernel.winners, i));
    int64_t pixel = at.image;
    for (int a = 0; a < 3; ++a) pixel = pixel * window.axes[a].input + at.position[a];
    static_cast<T*>(kernel.to)[i] =
        static_cast<const T*>(kernel.from)[pixel * kernel.channels + at.channel];
  }
};

SPOOL_HD inline int64_t strided_offset(const WindowElement& at,
                                       const kernels::WinnerIndex::Strides& strides) {
  return at.image * strides[0] + at.position[0] * strides[1] + at.position[1] * strides[2] +
         at.position[2] * strides[3] + at.channel * strides[4];
}

SPOOL_HD inline int64_t argmax_of(const kernels::WinnerIndex& kernel, const WindowElement& output,
                                  int64_t tap) {
  WindowElement at = element_at_tap(kernel.window, output, tap);
  at.channel = at.channel * kernel.channel_window + at.position[2] % kernel.channel_window;
  at.position[2] /= kernel.channel_window;
  return strided_offset(at, kernel.input_strides);
}

/// The tap that an argmax names, or else the first one that is inside the input.
SPOOL_HD inline int64_t tap_of(const kernels::WinnerIndex& kernel, const WindowElement& output,
                               int64_t argmax) {
  const auto& strides = kernel.input_strides;
  int64_t tap = 0;
  for (int a = 0; a < 3; ++a) {
    const kernels::WindowAxis& axis = kernel.window.axes[a];
    const int64_t folded = a == 2 ? kernel.channel_window : 1;
    const int64_t position =
        argmax / strides[a + 1] % (axis.input / folded) * folded + argmax / strides[4] % folded;
    const TapRun run = inputs_of(axis, output.position[a]);
    const int64_t step = (position - run.first_position) / run.position_step;
    tap = tap * axis.size + run.tap(step >= 0 && step < run.count ? step : 0);
  }
  return tap;
}

struct WinnerIndexBody {
  kernels::WinnerIndex kernel;
  WinnerFormat format;

  SPOOL_HD void operator()(int64_t i) const {
    const WindowElement at = locate_output(kernel.window, kernel.channels, i);
    const int64_t place = strided_offset(at, kernel.output_strides);
    if (kernel.direction == kernels::WinnerIndex::Direction::to_index) {
      static_cast<int64_t*>(kernel.to)[place] = argmax_of(kernel, at, format.load(kernel.from, i));
    } else {
      format.store(kernel.to, i,
                   tap_of(kernel, at, static_cast<const int64_t*>(kernel.from)[place]));
    }
  }
};

/// Finds the first argmax that its winner does not translate back to, or `count` if there is none.
struct StrayArgmaxReducer {
  using Value = int64_t;
  kernels::WinnerIndex kernel;
  WinnerFormat format;
  int64_t count;
  kernels::IndexFault* fault;
  /// Set on the host, which could not read a literal of the GPU's.
  const char* noun = "argmax";
  const char* complaint =
      "is outside its window; give the indices that max_pool_with_argmax returned for the same "
      "input shape and options";

  SPOOL_HD int64_t argmax(int64_t place) const {
    return static_cast<const int64_t*>(kernel.from)[place];
  }
  SPOOL_HD Value load(ReducePosition at) const {
    const WindowElement output = locate_output(kernel.window, kernel.channels, at.offset);
    const int64_t place = strided_offset(output, kernel.output_strides);
    const int64_t tap = format.load(kernel.to, at.offset);
    return argmax_of(kernel, output, tap) == argmax(place) ? count : place;
  }
  SPOOL_HD Value combine(Value a, Value b) const { return a < b ? a : b; }
  SPOOL_HD void store(int64_t /*output*/, Value place) const {
    if (place == count || fault->op) return;
    *fault = {kernel.op, noun, place, argmax(place), 0, complaint};
  }
};

SPOOL_HD inline double average_divisor(const kernels::AvgPool& kernel,
                                       const std::array<int64_t, 3>& output) {
  int64_t divisor = 1;
  for (int a = 0; a < 3; ++a) {
    kernels::WindowAxis axis = kernel.window.axes[a];
    if (kernel.count_padding) {
      axis.input += axis.pad_before + axis.pad_after;
      axis.pad_before = 0;
    }
    divisor *= inputs_of(axis, output[a]).count;
  }
  return static_cast<double>(divisor);
}

template <class T>
struct AvgPoolBody {
  kernels::AvgPool kernel;
  double scale = kernels::overflow_guard(kernel.window.taps());

  SPOOL_HD void operator()(int64_t i) const {
    const WindowElement at = locate_output(kernel.window, kernel.channels, i);
    const T* const x = static_cast<const T*>(kernel.from) + at.channel;
    double total = 0;
    for_each_input_of(kernel.window, at,
                      [&](const Link& link) { total += x[link.pixel * kernel.channels] * scale; });
    static_cast<T*>(kernel.to)[i] =
        static_cast<T>(total / (average_divisor(kernel, at.position) * scale));
  }
};

template <class T>
struct AvgPoolAdjointBody {
  kernels::AvgPool kernel;

  SPOOL_HD void operator()(int64_t i) const {
    const WindowElement at = locate_input(kernel.window, kernel.channels, i);
    const T* const dy = static_cast<const T*>(kernel.from) + at.channel;
    double total = 0;
    for_each_output_of(kernel.window, at, [&](const Link& link) {
      total += dy[link.pixel * kernel.channels] / average_divisor(kernel, link.position);
    });
    static_cast<T*>(kernel.to)[i] = static_cast<T>(total);
  }
};

template <class Pool>
int64_t pool_input_count(const Pool& kernel) {
  return kernel.window.batch * kernel.window.input_pixels() * kernel.channels;
}

template <class Pool>
int64_t pool_output_count(const Pool& kernel) {
  return kernel.window.batch * kernel.window.output_pixels() * kernel.channels;
}

}  // namespace

void run(const Executor& executor, const kernels::MaxPool& kernel) {
  detail::visit_number(kernel.dtype, [&]<class T>(T) {
    executor.map(pool_output_count(kernel), MaxPoolBody<T>{kernel, WinnerFormat(kernel.window)},
                 kernel.window.taps());
  });
}

void run(const Executor& executor, const kernels::WinnerRoute& kernel) {
  const WinnerFormat format(kernel.window);
  detail::visit_float(kernel.dtype, [&]<class T>(T) {
    if (kernel.direction == kernels::WinnerRoute::Direction::to_input) {
      executor.map(pool_input_count(kernel), RouteToInputBody<T>{kernel, format}, 16);
    } else {
      executor.map(pool_output_count(kernel), RouteToOutputBody<T>{kernel, format}, 16);
    }
  });
}

void run(const Executor& executor, const kernels::WinnerIndex& kernel) {
  const WinnerFormat format(kernel.window);
  const int64_t count = pool_output_count(kernel);
  executor.map(count, WinnerIndexBody{kernel, format}, 16);
  if (kernel.direction == kernels::WinnerIndex::Direction::to_winner) {
    executor.reduce({1, count, 1}, StrayArgmaxReducer{kernel, format, count, executor.fault()});
  }
}

void run(const Executor& executor, const kernels::AvgPool& kernel) {
  detail::visit_float(kernel.dtype, [&]<class T>(T) {
    if (kernel.adjoint) {
      executor.map(pool_input_count(kernel), AvgPoolAdjointBody<T>{kernel}, 16);
    } else {
      executor.map(pool_output_count(kernel), AvgPoolBody<T>{kernel}, kernel.window.taps());
    }
  });
}

}  // namespace spool::portable
