#include <spool/arrange.h>
#include <spool/linalg.h>
#include <spool/reduce.h>

#include <cmath>

#include "tests/ops/decomposition.h"
#include "tests/support/dice.h"

namespace spool::testing {
namespace {

Tensor two_by_two(double a, double b, double c, double d) {
  return tensor<double>({a, b, c, d}, {2, 2});
}

TEST_CASE("solve and inverse undo a matrix") {
  const Tensor a = two_by_two(1, 2, 3, 4);
  CHECK(is_close(solve(a, tensor<double>({5, 11})), tensor<double>({1, 2})));
  CHECK(is_close(inverse(a), two_by_two(-2, 1, 1.5, -0.5)));
  CHECK(is_close(inverse(cast(a, DType::f32)), tensor<float>({-2, 1, 1.5, -0.5}, {2, 2})));
  CHECK(is_close(inverse(two_by_two(1, 0, 0, 1e-30)), two_by_two(1, 0, 0, 1e30)));
}

TEST_CASE("solve broadcasts batch dims") {
  const Tensor a = random_tensor({2, 1, 5, 5}, 1, DType::f64) + 3 * eye(5, {.dtype = DType::f64});
  const Tensor b = random_tensor({3, 5, 2}, 2, DType::f64);
  CHECK(is_close(matmul(a, solve(a, b)), broadcast_to(b, {2, 3, 5, 2})));
  CHECK(solve(a, random_tensor({5}, 3, DType::f64)).shape() == Shape(2, 1, 5));
}

TEST_CASE("cholesky factors the symmetric part") {
  CHECK(is_close(cholesky(two_by_two(4, 2, 2, 10)), two_by_two(2, 0, 1, 3)));
  CHECK(is_close(cholesky(two_by_two(4, 0, 4, 10)), two_by_two(2, 0, 1, 3)));
  // Twice the logarithms of the factor's diagonal make logdet, whose gradient is the inverse.
  const auto by_factor = [](Tensor a) {
    return 2 * sum(log(sum(cholesky(a) * eye(2, {.dtype = DType::f64}), 1)));
  };
  CHECK(is_close(grad(by_factor)(two_by_two(4, 2, 2, 10)), two_by_two(10, -2, -2, 4) / 36));
}

TEST_CASE("logdet follows the determinant's sign, and does not overflow") {
  const Tensor batch = stack({two_by_two(1, -2, 3, 4), two_by_two(1, 2, 3, 4),
                              two_by_two(1, 2, 2, 4), two_by_two(-1e200, 0, 0, -1e200)});
  CHECK(has_values(logdet(batch), {std::log(10), NAN, -INFINITY, 400 * std::log(10)}));
  CHECK(is_close(grad(logdet)(two_by_two(1, -2, 3, 4)), two_by_two(0.4, -0.3, 0.2, 0.1)));
}

TEST_CASE("factorisations take empty tensors") {
  CHECK(is_close(logdet(zeros({2, 0, 0})), zeros({2})));
  CHECK(inverse(zeros({0, 3, 3})).shape() == Shape(0, 3, 3));
  CHECK(cholesky(zeros({0, 0})).shape() == Shape(0, 0));
  CHECK(solve(eye(2), zeros({2, 0})).shape() == Shape(2, 0));
}

TEST_CASE("factorisations refuse unsuitable matrices") {
  const Tensor singular_but_for_rounding = reshape(arange(9, {.dtype = DType::f64}) + 1, {3, 3});
  CHECK_REFUSED(inverse(singular_but_for_rounding), "inverse", "singular");
  CHECK_REFUSED(solve(stack({eye(2), ones({2, 2})}), ones({2})), "solve", "matrix 1", "singular");
  CHECK_REFUSED(cholesky(two_by_two(1, 2, 2, 1)), "cholesky", "positive definite");
  CHECK_REFUSED(cholesky(two_by_two(NAN, 0, 0, 1)), "cholesky", "positive definite");
  CHECK_REFUSED(logdet(ones({2, 3})), "logdet", "square", "[2,3]");
  CHECK_REFUSED(inverse(ones({2})), "rank");
  CHECK_REFUSED(solve(eye(2), ones({3, 2})), "shape", "[2,2]", "[3,2]");
  CHECK_REFUSED(solve(eye(2), ones({2}, {.dtype = DType::f64})), "dtype");
  if (!device_under_test().is_cpu()) CHECK_REFUSED(inverse(placed(eye(2))), "CPU only");
}

/// Whole numbers from -9 to 9.
Tensor digits(const Shape& shape, uint64_t seed) {
  return floor(random_tensor(shape, seed, DType::f64, -9, 10));
}

TEST_CASE("singular matrices are refused, whatever rounding makes of their pivots") {
  CHECK_REFUSED(inverse(tensor<double>({5, 6, 1, 6, 8, 2, 11, 14, 3}, {3, 3})), "singular");
  Dice dice(1);
  int accepted = 0;
  for (int round = 0; round < 1000; ++round) {
    const int64_t n = dice.between(2, round % 10 == 0 ? 40 : 8);
    const Tensor tall = digits({n, n - 1}, 2 * round);
    // A tenth is not exact, so that those matrices are singular only to working precision.
    const auto stored = [&](const Tensor& exact) {
      return cast(exact * (round % 3 == 0 ? 0.1 : 1), round % 2 == 0 ? DType::f32 : DType::f64);
    };
    const Tensor a = stored(matmul(tall, digits({n - 1, n}, 2 * round + 1)));
    accepted += !throws_naming([&] { inverse(a); }, {"singular"});
    accepted += logdet(a).item() != -INFINITY;
    accepted += !throws_naming([&] { cholesky(stored(matmul(tall, transpose(tall)))); },
                               {"positive definite"});
  }
  CHECK(accepted == 0);
  const Tensor nine = reshape(arange(9, {.dtype = DType::f64}) + 1, {3, 3});
  for (const double scale : {1e-300, 1e300}) CHECK_REFUSED(inverse(nine * scale), "singular");
}

TEST_CASE("badly scaled and ill-conditioned matrices are not singular") {
  for (const auto& [dtype, n] : {std::pair{DType::f32, 6}, {DType::f64, 11}}) {
    const Tensor positions = arange(n, {.dtype = dtype});
    const Tensor hilbert = 1 / (unsqueeze(positions, 1) + positions + 1);
    // The entries' own rounding moves the corner by over 1%.
    CHECK(has_values(slice(inverse(hilbert), {0, 0}, {1, 1}), {1.0 * n * n}, {0.02, 0}));
    const Tensor lower = cholesky(hilbert);
    CHECK(is_close(matmul(lower, transpose(lower)), hilbert));
  }
  const Tensor tiny_corner = tensor<float>({1e-20F, 0, 0, 1}, {2, 2});
  CHECK(has_values(inverse(tiny_corner), {1e20, 0, 0, 1}));
  CHECK(has_values(cholesky(tiny_corner), {1e-10, 0, 0, 1}, {1e-6, 0}));
  CHECK(has_values(logdet(two_by_two(1e-200, 1, 0, 1e-200)), {-400 * std::log(10)}));
  for (int seed = 0; seed < 50; ++seed) {
    const Tensor a = digits({20, 20}, seed) + 60 * eye(20, {.dtype = DType::f64});
    const Tensor rows = pow(10, 10 * digits({20, 1}, 100 + seed));
    const Tensor columns = pow(10, 10 * digits({1, 20}, 200 + seed));
    CHECK(is_close(transpose(columns) * inverse(rows * a * columns) * transpose(rows), inverse(a),
                   {0, 1e-9}));
  }
}

TEST_CASE("a matrix or column that the loss does not use sends back no NaN") {
  const Tensor good = two_by_two(2, 0, 0, 4);
  const Tensor first = tensor<double>({1, 0});
  for (const Tensor& bad : {two_by_two(1, 2, 2, 4), two_by_two(NAN, 0, 0, 1)}) {
    CHECK(has_values(grad(logdet, first)(stack({good, bad})), {0.5, 0, 0, 0.25, 0, 0, 0, 0}));
  }
  CHECK_REFUSED(grad(logdet)(two_by_two(1, 2, 2, 4)), "logdet", "singular");
  CHECK(has_values(grad(inverse, stack({good, 0 * good}))(stack({good, good * NAN})),
                   {-0.5, 0, 0, -0.25, 0, 0, 0, 0}));
  const auto solve_both = [](Tensor a) { return solve(a, two_by_two(2, NAN, 4, INFINITY)); };
  CHECK(has_values(grad(solve_both, two_by_two(1, 0, 1, 0))(good), {-0.5, -0.5, -0.25, -0.25}));
}

}  // namespace
}  // namespace spool::testing
