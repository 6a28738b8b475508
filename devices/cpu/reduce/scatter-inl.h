// The sum of the updates that land on one row. Part of reduction_routines.cpp.

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {

template <class T>
void add_chain(const void* updates, int64_t width, const int64_t* next, int64_t first, void* y) {
  constexpr int64_t block = 1024;
  const Tag<double> d;
  const hn::Rebind<T, Tag<double>> narrow;
  const auto widened = [&](auto lanes, const T* from) SPOOL_SIMD_LAMBDA {
    if constexpr (std::is_same_v<T, double>) {
      return lanes.load(d, from);
    } else {
      return hn::PromoteTo(d, lanes.load(narrow, from));
    }
  };
  HWY_ALIGN double totals[block];
  for (int64_t column = 0; column < width; column += block) {
    const int64_t count = HWY_MIN(block, width - column);
    T* const row = static_cast<T*>(y) + column;
    for (int64_t k = first; k >= 0; k = next[k]) {
      const T* const update = static_cast<const T*>(updates) + k * width + column;
      const bool is_last = next[k] < 0;
      // The rows of a chain lie far apart, so the CPU cannot guess the next.
      const int64_t ahead = is_last ? 0 : (next[k] - k) * width * int64_t{sizeof(T)};
      for_each_vector<double>(count, [&](int64_t i, auto lanes) SPOOL_SIMD_LAMBDA {
        prefetch(update + i, ahead);
        const auto before = k == first ? widened(lanes, row + i) : hn::Load(d, totals + i);
        const auto total = hn::Add(before, widened(lanes, update + i));
        if (!is_last) {
          hn::Store(total, d, totals + i);
        } else if constexpr (std::is_same_v<T, double>) {
          lanes.store(total, d, row + i);
        } else {
          lanes.store(hn::DemoteTo(narrow, total), narrow, row + i);
        }
      });
    }
  }
}

}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
