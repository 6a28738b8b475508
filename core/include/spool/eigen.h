// Exchanges CPU tensors with Eigen. Opt-in: the program that includes it supplies Eigen.
#pragma once

#include <spool/foreign.h>

#include <Eigen/Core>

namespace SPOOL_API spool {

/// A tensor's layout, in Eigen's terms.
template <Element T>
using RowMajorMatrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

namespace detail {

template <Element T>
struct EigenView : Eigen::Map<const RowMajorMatrix<T>> {
  Tensor viewed;
};

}  // namespace detail

/// A read-only `Eigen::Map` of a CPU tensor of `T`, which keeps the elements alive and unchanged.
/// Rank 2 gives a matrix, rank 1 a column and rank 0 a single element; a higher rank is refused.
template <Element T>
detail::EigenView<T> as_eigen(const Tensor& x) {
  if (x.rank() > 2) {
    throw Error("as_eigen", "shape " + to_string(x.shape()) + " has over two dims; reshape it");
  }
  return {{x.values<T>().data(), x.rank() > 0 ? x.dim(0) : 1, x.rank() > 1 ? x.dim(1) : 1}, x};
}
/// Eigen's expressions keep only a pointer, so one that is made of a temporary would dangle.
template <Element T>
void as_eigen(const Tensor&&) = delete;

/// A CPU tensor from any dense matrix, array or expression: of rank 1 if its type is a vector's,
/// and of rank 2 otherwise. A vector or a row-major matrix that is moved in is not copied.
template <class Dense, class Plain = typename std::remove_cvref_t<Dense>::PlainObject>
  requires Element<typename Plain::Scalar>
Tensor from_eigen(Dense&& dense) {
  using T = typename Plain::Scalar;
  using Held = std::conditional_t<Plain::IsVectorAtCompileTime || Plain::IsRowMajor, Plain,
                                  RowMajorMatrix<T>>;
  const Shape shape =
      Plain::IsVectorAtCompileTime ? Shape(dense.size()) : Shape(dense.rows(), dense.cols());
  // Eigen would visit every row, however many, of a matrix without columns.
  if (shape.numel() == 0) return detail::import_array({nullptr, shape, dtype_of<T>}, nullptr);
  const auto held = std::make_shared<const Held>(std::forward<Dense>(dense));
  return detail::import_array({held->data(), shape, dtype_of<T>}, held);
}

}  // namespace spool
