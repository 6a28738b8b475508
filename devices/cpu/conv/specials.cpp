#include "devices/cpu/conv/specials.h"

#include <atomic>

#include "devices/cpu/parallel.h"
#include "devices/kept_forms.h"

namespace spool::cpu {

template <class T>
Specials specials_in(std::span<const T> values) {
  const auto find = element_routines(dtype_of<T>)->find_specials;
  std::atomic<bool> zero = false;
  std::atomic<bool> spoilt = false;
  // So quick a loop is worth a task only when it is long.
  parallel_for(std::ssize(values), 8 * grain_for(1), [&](int64_t begin, int64_t end) {
    const Specials found = find(values.data() + begin, end - begin);
    if (found.zero) zero = true;
    if (found.spoilt) spoilt = true;
  });
  return {zero, spoilt};
}

template <class T>
Specials specials_in_filter(const kernels::Conv& conv) {
  const int64_t count = kernels::ConvCounts(conv).filter;
  const auto scan = [&] { return specials_in(elements_at<T>(conv.b, count)); };
  if (!conv.kept) return scan();
  const auto form =
      conv.kept->find({"specials", {reinterpret_cast<intptr_t>(conv.b), count}}, sizeof(Specials),
                      [&](std::byte* to) { new (to) Specials(scan()); });
  return *reinterpret_cast<const Specials*>(form->data());
}

template Specials specials_in(std::span<const float>);
template Specials specials_in(std::span<const double>);
template Specials specials_in_filter<float>(const kernels::Conv&);
template Specials specials_in_filter<double>(const kernels::Conv&);

}  // namespace spool::cpu
