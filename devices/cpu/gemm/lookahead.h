// Fetches memory into the cache a little at a time, while the register tile is busy.
#pragma once

#include <cstdint>

#include "devices/cpu/gemm/grid.h"

namespace spool::cpu::product {

inline constexpr int64_t line_bytes = 64;
/// How far a tile goes along the depth between two portions of a lookahead.
inline constexpr int64_t steps_per_advance = 32;

/// `runs` stretches of `length` elements, `step` apart.
template <class T>
struct Region {
  const T* data = nullptr;
  int64_t length = 0;
  int64_t runs = 1;
  int64_t step = 0;
};

/// Walks through a region in equal portions.
class Lookahead {
 public:
  Lookahead() = default;

  template <class T>
  Lookahead(Region<T> region, int64_t portions) {
    if (region.length <= 0 || region.runs <= 0) return;
    if (region.step <= region.length && region.step >= 0) {
      region = {region.data, (region.runs - 1) * region.step + region.length};
    }
    constexpr int64_t bytes = sizeof(T);
    next_ = reinterpret_cast<uintptr_t>(region.data);
    run_lines_ = lines_left_ = divide_up(region.length * bytes, line_bytes);
    gap_bytes_ = region.step * bytes - run_lines_ * line_bytes;
    runs_left_ = region.runs;
    portion_ = divide_up(region.runs * run_lines_, portions);
  }

  [[gnu::always_inline]] void advance() {
    if (portion_ < lines_left_) {
      fetch(portion_);
      return;
    }
    for (int64_t wanted = portion_; wanted > 0 && runs_left_ > 0;) {
      const int64_t lines = std::min(wanted, lines_left_);
      fetch(lines);
      wanted -= lines;
      if (lines_left_ > 0 || --runs_left_ == 0) return;
      next_ += gap_bytes_;
      lines_left_ = run_lines_;
    }
  }

 private:
  [[gnu::always_inline]] void fetch(int64_t lines) {
    const uintptr_t end = next_ + lines * line_bytes;
    for (uintptr_t line = next_; line != end; line += line_bytes) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      __builtin_prefetch(reinterpret_cast<const void*>(line), 0, 2);
    }
    next_ = end;
    lines_left_ -= lines;
  }

  uintptr_t next_ = 0;
  int64_t lines_left_ = 0;  ///< In this run.
  int64_t runs_left_ = 0;
  int64_t run_lines_ = 0;
  int64_t gap_bytes_ = 0;
  int64_t portion_ = 0;
};

}  // namespace spool::cpu::product
