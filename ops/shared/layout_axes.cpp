#include "ops/shared/layout_axes.h"

#include <algorithm>

namespace spool {

Layout::Layout(std::string_view letters) : letters_{} {
  constexpr std::array<std::string_view, 6> alphabets = {"WC",  "HWC",  "DHWC",
                                                         "NWC", "NHWC", "NDHWC"};
  const auto is_arrangement_of = [&](std::string_view alphabet) {
    return std::is_permutation(letters.begin(), letters.end(), alphabet.begin(), alphabet.end());
  };
  if (std::none_of(alphabets.begin(), alphabets.end(), is_arrangement_of)) {
    detail::fail("layout",
                 "\"{}\" is not an arrangement of the capitals C, then W, HW or DHW, and "
                 "optionally N; try \"NHWC\", \"NCHW\" or \"NWC\"",
                 letters);
  }
  letters.copy(letters_.data(), letters.size());
}

namespace detail {

LayoutAxes::LayoutAxes(const Layout& layout) : layout_(layout) {
  const std::string_view present = letters();
  for (const char letter : {'N', 'D', 'H', 'W', 'C'}) {
    const std::size_t axis = present.find(letter);
    if (axis == std::string_view::npos) continue;
    if (letter == 'N') first_spatial_ = 1;
    order_.push_back(static_cast<int64_t>(axis));
  }
}

void LayoutAxes::require_rank(std::string_view op, std::string_view noun,
                              const PartialShape& shape) const {
  if (shape.has_rank() && shape.rank() != rank()) {
    fail(op, "{} {} has rank {}, but layout {} needs rank {}; set .layout, or reshape it", noun,
         shape, shape.rank(), letters(), rank());
  }
}

Ints LayoutAxes::dims(std::string_view op, std::string_view noun, const PartialShape& shape) const {
  require_rank(op, noun, shape);
  return dims_of(shape, rank());
}

Ints LayoutAxes::per_spatial_dim(std::string_view op, std::string_view noun,
                                 const Ints& values) const {
  if (values.size() != 1 && values.size() != spatial_count()) {
    fail(op, "{} {} has {} entries; give one for all, or one for each of the {} spatial dims of {}",
         noun, values, values.size(), spatial_count(), letters());
  }
  Ints each;
  for (int dim = 0; dim < spatial_count(); ++dim) {
    each.push_back(values[values.size() == 1 ? 0 : dim]);
  }
  return each;
}

}  // namespace detail
}  // namespace spool
