#pragma once

#include <spool/store.h>

namespace spool::detail {

uint64_t seed_for_name(uint64_t seed, std::string_view name);

struct FirstValue {
  /// For the entry at `entry`. It is drawn on the CPU in f64, so that neither the store's device
  /// nor its dtype changes the draw.
  static Tensor draw(const Scope& entry, const Shape& shape, const Init& init, Role role);
};

}  // namespace spool::detail
