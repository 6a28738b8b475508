// Factorisations, on Eigen. The ops take f64 alone, which keeps Eigen to one instantiation of each.
#include <spool/linalg.h>
#include <spool/reduce.h>

#include <Eigen/Cholesky>
#include <Eigen/LU>
#include <cmath>
#include <limits>

#include "core/elements.h"
#include "ops/shared/building_blocks.h"
#include "ops/shared/checks.h"
#include "ops/shared/families.h"
#include "ops/shared/matrix_shapes.h"

namespace spool {
namespace detail {
namespace {

using RowMajorMatrix = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using CholeskyFactors = Eigen::LLT<Eigen::MatrixXd>;
using LuFactors = Eigen::PartialPivLU<Eigen::MatrixXd>;

int64_t matrix_count(const Tensor& x) { return batch_dims(x.shape()).numel(); }

Eigen::MatrixXd read_matrix(const Tensor& x, int64_t index) {
  const double* first = x.values<double>().data() + index * x.dim(-2) * x.dim(-1);
  return Eigen::Map<const RowMajorMatrix>(first, x.dim(-2), x.dim(-1));
}

void write_matrix(Forward& call, int64_t index, const Eigen::MatrixXd& matrix) {
  double* first = call.output<double>() + index * matrix.size();
  Eigen::Map<RowMajorMatrix>(first, matrix.rows(), matrix.cols()) = matrix;
}

constexpr double f64_epsilon = std::numeric_limits<double>::epsilon();

// The sizes of the terms that add up to each entry of a factored matrix.

Eigen::MatrixXd term_sizes(const LuFactors& factors) {
  const Eigen::MatrixXd sizes = factors.matrixLU().cwiseAbs();
  const Eigen::MatrixXd lower = sizes.triangularView<Eigen::UnitLower>();
  const Eigen::MatrixXd upper = sizes.triangularView<Eigen::Upper>();
  return factors.permutationP().transpose() * Eigen::MatrixXd(lower * upper);
}

Eigen::MatrixXd term_sizes(const CholeskyFactors& factors) {
  const Eigen::MatrixXd lower = Eigen::MatrixXd(factors.matrixL()).cwiseAbs();
  return lower * Eigen::MatrixXd(lower.transpose());
}

/// Whether rounding, of the entries and in the factorisation, may account for the whole
/// determinant. Unlike a condition number, that does not depend on the scale of rows and columns.
template <class Factors>
bool is_lost_in_rounding(const Eigen::MatrixXd& a, const Factors& factors, double epsilon) {
  // This estimate is cheap beside an inverse, and clears most large matrices.
  if (a.rows() > 16 && factors.rcond() > 100 * epsilon) return false;
  // The determinant's relative slope is the transposed inverse. The rows' sizes keep that in range.
  const Eigen::VectorXd sizes = a.cwiseAbs().rowwise().maxCoeff();
  const Eigen::MatrixXd slopes = factors.solve(Eigen::MatrixXd(sizes.asDiagonal()));
  const Eigen::MatrixXd terms = term_sizes(factors);
  double squares = 0;
  for (int64_t column = 0; column < a.cols(); ++column) {
    for (int64_t row = 0; row < a.rows(); ++row) {
      const double error = epsilon * (std::abs(a(row, column)) / sizes[row]) +
                           std::min(epsilon, f64_epsilon) * (terms(row, column) / sizes[row]);
      const double change = 2 * error * slopes.transpose()(row, column);
      if (std::isfinite(change)) squares += change * change;
    }
  }
  return squares >= 1;
}

/// The LU factors of a matrix that is not empty, and whether it is singular to working precision.
class PivotedMatrix {
 public:
  PivotedMatrix(const Eigen::MatrixXd& a, double epsilon)
      : row_scales_(Eigen::VectorXd::Ones(a.rows())) {
    const Eigen::VectorXd sizes = a.cwiseAbs().rowwise().maxCoeff();
    if (sizes.minCoeff() > 1e-100 && sizes.maxCoeff() < 1e100 && factor(a, epsilon)) return;
    // Rows of very different sizes mislead the choice of pivots, and extreme ones leave the range.
    for (int64_t row = 0; row < a.rows(); ++row) {
      if (std::isnormal(sizes[row])) row_scales_[row] = std::ldexp(1.0, -std::ilogb(sizes[row]));
    }
    is_singular_ = !factor(row_scales_.asDiagonal() * a, epsilon);
  }

  bool is_singular() const { return is_singular_; }

  Eigen::MatrixXd solve(const Eigen::MatrixXd& b) const {
    return factors_.solve(Eigen::MatrixXd(row_scales_.asDiagonal() * b));
  }

  double log_determinant() const {
    if (is_singular_) return -std::numeric_limits<double>::infinity();
    bool negative = factors_.permutationP().determinant() < 0;
    double total = 0;
    for (int64_t k = 0; k < factors_.rows(); ++k) {
      const double pivot = factors_.matrixLU()(k, k);
      negative = negative != (pivot < 0);
      total += std::log(std::abs(pivot)) - std::log(row_scales_[k]);
    }
    return negative && std::isfinite(total) ? std::numeric_limits<double>::quiet_NaN() : total;
  }

 private:
  /// Returns whether the factors can be used.
  bool factor(const Eigen::MatrixXd& a, double epsilon) {
    factors_.compute(a);
    if (a.hasNaN()) return true;
    if ((factors_.matrixLU().diagonal().array() == 0).any()) return false;
    return !is_lost_in_rounding(a, factors_, epsilon);
  }

  Eigen::VectorXd row_scales_;
  LuFactors factors_;
  bool is_singular_ = false;
};

Tensor swap_matrix_axes(const Tensor& x) {
  Ints order;
  for (int axis = 0; axis < x.rank(); ++axis) order.push_back(axis);
  std::swap(order[-2], order[-1]);
  return transpose(x, order);
}

/// Both inputs have the same batch dims.
struct SolveOp {
  static constexpr const char* name = "solve";
  static constexpr bool cannot_wait = true;
  const char* caller;
  /// By default it is small enough to accept the transpose or factor of whatever has been accepted.
  double epsilon = f64_epsilon / 64;
  /// Whether b is a cotangent, whose zeros must give zeros with any matrix.
  bool is_gradient = true;
  SPOOL_ATTRIBUTES(caller, epsilon, is_gradient);

  TensorSpec infer(Inputs inputs) const { return inputs[1].spec(); }

  void forward(Forward& call) const {
    const Tensor& a = call.input(0);
    for (int64_t i = 0; i < matrix_count(a); ++i) {
      const Eigen::MatrixXd b = read_matrix(call.input(1), i);
      if (is_gradient && (b.array() == 0).all()) {
        write_matrix(call, i, b);
        continue;
      }
      const PivotedMatrix matrix(read_matrix(a, i), epsilon);
      if (matrix.is_singular()) {
        fail(caller,
             "matrix {} of {} is singular to working precision; adding a small multiple of eye(n) "
             "may help",
             i, a.shape());
      }
      write_matrix(call, i, matrix.solve(b));
    }
  }

  void batch(Examples& call) const {
    call.is_mapped(0) ? call.apply(*this) : call.apply_merged(*this, 1, -1, -1);
  }

  void save(Save& call) const {
    call.input(0);
    if (call.wants(0)) call.output();
  }

  void backward(Backward& call) const {
    const Tensor db = apply_op(SolveOp{caller}, swap_matrix_axes(call.input(0)), call.take_grad());
    if (call.wants(0)) {
      // A column that is not finite adds nothing where its partner is all zeros.
      const auto masked = [](const Tensor& columns, const Tensor& partners) {
        const Tensor is_used = any(not_equal(partners, 0), -2, {.keepdims = true});
        return where(logical_or(is_used, is_finite(columns)), columns, 0);
      };
      const Tensor& x = call.output();
      call.add_gradient(0, -matmul(masked(db, x), swap_matrix_axes(masked(x, db))));
    }
    call.add_gradient(1, db);
  }
};

Tensor identity_like(const Tensor& a) { return eye(a.dim(-1), {.dtype = DType::f64}); }

/// Its input is symmetric, and its gradient holds for changes that keep it so.
struct CholeskyOp {
  static constexpr const char* name = "cholesky";
  static constexpr bool cannot_wait = true;
  double epsilon;
  SPOOL_ATTRIBUTES(epsilon);

  TensorSpec infer(Inputs inputs) const { return inputs[0].spec(); }

  void forward(Forward& call) const {
    const Tensor& a = call.input(0);
    for (int64_t i = 0; i < matrix_count(a); ++i) {
      const Eigen::MatrixXd matrix = read_matrix(a, i);
      const CholeskyFactors factors(matrix);
      const Eigen::MatrixXd lower = factors.matrixL();
      if (factors.info() != Eigen::Success || !lower.allFinite() ||
          is_lost_in_rounding(matrix, factors, epsilon)) {
        fail(name,
             "matrix {} of {} is not positive definite to working precision; adding a small "
             "multiple of eye(n) may help",
             i, a.shape());
      }
      write_matrix(call, i, lower);
    }
  }

  void batch(Examples& call) const { call.apply(*this); }

  void save(Save& call) const { call.output(); }

  // L^-T P L^-1, where P is the lower triangle of L^T dL with its diagonal halved.
  void backward(Backward& call) const {
    const Tensor upper = swap_matrix_axes(call.output());
    const Tensor positions = arange(upper.dim(-1), {.dtype = DType::f64});
    const Tensor triangle = (sign(unsqueeze(positions, 1) - positions) + 1) / 2;
    const Tensor middle = matmul(upper, call.take_grad()) * triangle;
    const Tensor left = apply_op(SolveOp{name}, upper, middle);
    call.add_gradient(0, swap_matrix_axes(apply_op(SolveOp{name}, upper, swap_matrix_axes(left))));
  }
};

struct LogdetOp {
  static constexpr const char* name = "logdet";
  static constexpr bool cannot_wait = true;
  double epsilon;
  SPOOL_ATTRIBUTES(epsilon);

  TensorSpec infer(Inputs inputs) const {
    return with_shape(inputs[0].spec(), batch_dims(inputs[0].shape()));
  }

  void forward(Forward& call) const {
    const Tensor& a = call.input(0);
    auto* y = call.output<double>();
    for (int64_t i = 0; i < matrix_count(a); ++i) {
      y[i] = a.dim(-1) == 0 ? 0 : PivotedMatrix(read_matrix(a, i), epsilon).log_determinant();
    }
  }

  void batch(Examples& call) const { call.apply(*this); }

  void save(Save& call) const { call.input(0); }

  void backward(Backward& call) const {
    const Tensor& a = call.input(0);
    const Tensor dy = reshape(call.take_grad(), matrices(batch_dims(a.shape()), 1, 1));
    call.add_gradient(0,
                      swap_matrix_axes(apply_op(SolveOp{name, epsilon}, a, dy * identity_like(a))));
  }
};

/// `a` as f64, after a check that it holds square matrices on the CPU.
Tensor checked_squares(const char* op, const Tensor& a) {
  require_float(op, a);
  if (!a.device().is_cpu()) {
    fail(op, "it runs on the CPU only, but was given {}; move it with to(x, Device::cpu())",
         a.spec());
  }
  if (a.rank() < 2 || a.dim(-1) != a.dim(-2)) {
    fail(op, "it takes square matrices [..., n, n], but was given shape {} of rank {}", a.shape(),
         a.rank());
  }
  return cast(a, DType::f64);
}

}  // namespace

OpTypes linalg_ops() { return op_types<SolveOp, CholeskyOp, LogdetOp>(); }

}  // namespace detail

Tensor solve(const Tensor& a, const Tensor& b) {
  constexpr const char* op = "solve";
  const Tensor squares = detail::checked_squares(op, a);
  detail::require_same_dtype(op, a, b);
  if (b.rank() == 0 || b.dim(b.rank() == 1 ? 0 : -2) != a.dim(-1)) {
    detail::fail(op, "for matrices of shape {0}, b must be [{1}] or [..., {1}, k], but it is {2}",
                 a.shape(), a.dim(-1), b.shape());
  }
  const Tensor columns = cast(b.rank() == 1 ? unsqueeze(b, 1) : b, DType::f64);
  const Shape batch = detail::broadcast_shapes(op, a.shape(), columns.shape(), 2);
  const Tensor x = apply_op(detail::SolveOp{op, detail::limits_of(a.dtype()).epsilon, false},
                            detail::with_batch(squares, batch), detail::with_batch(columns, batch));
  return cast(b.rank() == 1 ? squeeze(x, -1) : x, a.dtype());
}

Tensor inverse(const Tensor& a) {
  const Tensor squares = detail::checked_squares("inverse", a);
  return cast(apply_op(detail::SolveOp{"inverse", detail::limits_of(a.dtype()).epsilon, false},
                       squares, broadcast_to(detail::identity_like(a), a.shape())),
              a.dtype());
}

Tensor cholesky(const Tensor& a) {
  const Tensor squares = detail::checked_squares("cholesky", a);
  Tensor symmetric = squares * 0.5 + detail::swap_matrix_axes(squares) * 0.5;
  return cast(
      apply_op(detail::CholeskyOp{detail::limits_of(a.dtype()).epsilon}, std::move(symmetric)),
      a.dtype());
}

Tensor logdet(const Tensor& a) {
  const Tensor squares = detail::checked_squares("logdet", a);
  return cast(apply_op(detail::LogdetOp{detail::limits_of(a.dtype()).epsilon}, squares), a.dtype());
}

}  // namespace spool
