// Spares a kernel that runs on a few images at a time the making of its tables on every call.
#pragma once

#include <array>
#include <memory>

#include "devices/kernels/window.h"

namespace spool::cpu {

/// What `make()` gives for a sample of `window`, which must depend on nothing else but `details`.
/// A thread keeps its last few results of each `make`, if they are small.
template <class Make>
auto remembered(const kernels::Window& window, const std::array<int64_t, 3>& details,
                const Make& make) -> std::shared_ptr<const decltype(make())> {
  using Value = decltype(make());
  struct Entry {
    std::array<int64_t, 3> details;
    std::array<kernels::WindowAxis, 3> axes;
    std::shared_ptr<const Value> value;
  };
  // A static object's destructor may run kernels after those of its thread's objects.
  thread_local bool has_ended = false;
  struct Recent {
    ~Recent() { has_ended = true; }
    std::array<Entry, 16> entries{};
    size_t made = 0;
  };
  const bool is_small =
      window.taps() <= 64 && window.input_pixels() + window.output_pixels() <= 32768;
  if (!is_small || has_ended) return std::make_shared<const Value>(make());
  thread_local Recent recent;
  for (const Entry& entry : recent.entries) {
    if (entry.details == details && entry.axes == window.axes && entry.value) return entry.value;
  }
  Entry& oldest = recent.entries[recent.made++ % recent.entries.size()];
  oldest = {details, window.axes, std::make_shared<const Value>(make())};
  return oldest.value;
}

}  // namespace spool::cpu
