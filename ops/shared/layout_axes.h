#pragma once

#include <spool/window.h>

#include "ops/shared/partial_dims.h"

namespace spool::detail {

/// Where each letter of a layout is.
class LayoutAxes {
 public:
  explicit LayoutAxes(const Layout& layout);

  std::string_view letters() const { return layout_.letters(); }
  int rank() const { return order_.size(); }
  bool has_batch() const { return first_spatial_ == 1; }
  int batch() const { return static_cast<int>(order_[0]); }
  int channel() const { return static_cast<int>(order_[-1]); }
  int spatial_count() const { return rank() - 1 - first_spatial_; }
  /// The axis of a spatial dim, counted in the order D, H, W, and its letter.
  int spatial(int dim) const { return static_cast<int>(order_[first_spatial_ + dim]); }
  char letter(int dim) const { return letters()[spatial(dim)]; }

  /// The permutation that puts a tensor of this layout in the order N, D, H, W, C.
  const Ints& channels_last_order() const { return order_; }

  void require_rank(std::string_view op, std::string_view noun, const PartialShape& shape) const;
  /// The dims of `shape`, which must have this layout's rank if it has any.
  Ints dims(std::string_view op, std::string_view noun, const PartialShape& shape) const;
  /// One entry for each spatial dim, from `values` with one for all or one for each.
  Ints per_spatial_dim(std::string_view op, std::string_view noun, const Ints& values) const;

 private:
  Layout layout_;
  Ints order_;
  int first_spatial_ = 0;
};

}  // namespace spool::detail
