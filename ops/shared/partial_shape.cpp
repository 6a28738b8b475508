#include <spool/shape_inference.h>

#include <ostream>

#include "ops/shared/partial_dims.h"

namespace spool {

PartialShape::PartialShape(const Ints& dims) : dims_(dims) {
  Ints smallest = dims;
  for (int64_t& dim : smallest) {
    if (dim == unknown) dim = 1;
    if (dim < 0) {
      detail::fail("shape", "{} has a negative dim; write spool::unknown for one that is not known",
                   *this);
    }
  }
  static_cast<void>(Shape(smallest));  // It checks the size.
}

PartialShape PartialShape::unknown_rank() {
  PartialShape shape;
  shape.has_rank_ = false;
  return shape;
}

int PartialShape::rank() const {
  if (!has_rank_) detail::fail("shape", "its rank is unknown; ask has_rank() first");
  return dims_.size();
}

bool PartialShape::is_known() const {
  for (const int64_t dim : dims_) {
    if (dim == unknown) return false;
  }
  return has_rank_;
}

Shape PartialShape::to_shape() const {
  if (!is_known()) detail::fail("shape", "{} is not fully known", *this);
  return dims_;
}

std::string to_string(const PartialShape& shape) {
  if (!shape.has_rank()) return "[...]";
  std::string text = "[";
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (axis > 0) text += ',';
    text += shape[axis] == unknown ? "?" : std::to_string(shape[axis]);
  }
  return text + ']';
}

std::ostream& operator<<(std::ostream& out, const PartialShape& shape) {
  return out << to_string(shape);
}

}  // namespace spool
