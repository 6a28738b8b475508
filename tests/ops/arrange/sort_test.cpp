#include <spool/spool.h>

#include <algorithm>
#include <cmath>
#include <list>
#include <numeric>

#include "tests/ops/decomposition.h"
#include "tests/support/kernel_choice.h"

namespace spool::testing::sorting {
namespace {

/// The first `count` positions along the middle axis, by std::list's stable sort.
Tensor plain_order(const Tensor& x, int64_t count, bool descending) {
  const std::vector<double> values = x.to_vector<double>();
  const int64_t length = x.dim(1);
  const int64_t inner = x.dim(2);
  std::vector<int64_t> result(x.dim(0) * count * inner);
  for (int64_t line = 0; line < x.dim(0) * inner; ++line) {
    const double* first = values.data() + line / inner * length * inner + line % inner;
    std::list<int64_t> order(length);
    std::iota(order.begin(), order.end(), 0);
    order.sort([&](int64_t i, int64_t j) {
      const double a = first[(descending ? j : i) * inner];
      const double b = first[(descending ? i : j) * inner];
      return a < b || (std::isnan(b) && !std::isnan(a));
    });
    for (int64_t i = 0; i < count; ++i, order.pop_front()) {
      result[(line / inner * count + i) * inner + line % inner] = order.front();
    }
  }
  return tensor(result, {x.dim(0), count, inner});
}

TEST_CASE("top_k is the start of a stable sort, at every length of run and merge") {
  for (const int64_t length : {1, 2, 17, 128, 129, 257, 513, 700, 2600}) {
    for (const DType dtype : {DType::f32, DType::f64}) {
      const Tensor whole =
          round(random_tensor({2, length, length % 2 + 1}, length, dtype, -40, 40));
      const Tensor x = placed(where(whole > 38, NAN, whole));
      const bool largest = (dtype == DType::f32) == (length % 3 == 0);
      const Tensor order = plain_order(x, length, largest);
      for (const int64_t k :
           std::vector<int64_t>{0, 1, 2, 5, 9, 17, 128, 129, 300, length - 1, length}) {
        if (k > length) continue;
        INFO(k, " of ", length);
        const auto [values, indices] = top_k(x, k, 1, {.largest = largest});
        CHECK(is_close(indices, slice(order, {0, 0}, {2, k})));
        CHECK(has_same_bits(values, take_along_axis(x, indices, 1)));
      }
    }
  }
}

TEST_CASE("top_k of a long rising line finds its ends, across runs and passes") {
  const Tensor x = placed(reshape(floor(arange(33000, {.dtype = DType::f32}) / 3), {1, 33000, 1}));
  for (const bool largest : {true, false}) {
    const Tensor order = plain_order(x, 128, largest);
    for (const int64_t k : {50, 128}) {
      CHECK(is_close(top_k(x, k, 1, {.largest = largest}).indices, slice(order, {0, 0}, {1, k})));
    }
  }
}

TEST_CASE("sort takes every dtype, to the ends of its range") {
  for (const DType dtype :
       {DType::f16, DType::bf16, DType::i32, DType::i64, DType::u8, DType::boolean}) {
    const Tensor x = placed(cast(round(random_tensor({1, 150, 2}, 1, DType::f32, -9, 9)), dtype));
    CHECK(is_close(argsort(x, 1), plain_order(x, 150, false)));
    CHECK(is_close(top_k(x, 1, 1).indices, plain_order(x, 1, true)));
    CHECK(sort(x, 1).values.spec() == x.spec());
  }
  CHECK(has_values(argsort(placed(tensor<int64_t>({INT64_MAX, INT64_MIN, INT64_MAX - 1, -1}))),
                   {1, 3, 2, 0}));
  CHECK(has_values(argsort(placed(tensor<int32_t>({INT32_MAX, INT32_MIN, 0, -1}))), {1, 3, 2, 0}));
  CHECK(has_values(argsort(placed(tensor<double>({5e-324, 0, -5e-324}))), {2, 1, 0}));
}

TEST_CASE("a long sort is the same on any number of threads, and under compile") {
  const Tensor x = placed(round(random_tensor({1, 20000, 1}, 1, DType::f32, -500, 500)));
  const Tensor expected = plain_order(x, 20000, false);
  for (const int threads : {1, 3}) {
    with_threads(threads, [&] { CHECK(is_close(argsort(x, 1), expected)); });
  }
  const Function best = [](Tensor rows) { return top_k(rows * 2, 3).values + 1; };
  const Tensor rows = placed_random({3000, 100}, 2, DType::f32);
  CHECK(has_same_bits(compile(best)(rows), best(rows)));
}

TEST_CASE("what top_k and a triangle leave out gets no gradient and leaks no NaN") {
  const Tensor x = placed_floats({3, NAN, 1, 2}, {2, 2});
  const auto least = [](Tensor t) {
    return sum(square(top_k(t, 1, -1, {.largest = false}).values));
  };
  CHECK(has_values(grad(least)(x), {6, 0, 2, 0}));
  CHECK(has_values(tril(x), {3, 0, 1, 2}));
  CHECK(has_values(grad([](Tensor t) { return sum(tril(square(t))); })(x), {6, 0, 2, 4}));
}

TEST_CASE("triangles take any dtype and any diagonal") {
  for (const DType dtype : {DType::boolean, DType::u8, DType::i64, DType::f16}) {
    const Tensor x = placed(ones({2, 3}, {.dtype = dtype}));
    CHECK(has_values(triu(x, 1), {0, 1, 1, 0, 0, 1}));
    CHECK(is_close(tril(x, INT64_MAX), x));
    CHECK(is_close(triu(x, INT64_MIN), x));
    CHECK(is_close(triu(x, INT64_MAX), zeros_like(x)));
  }
}

TEST_CASE("sorts and triangles take empty tensors, and refuse what has no meaning") {
  CHECK(sort(placed(zeros({2, 0}))).values.shape() == Shape(2, 0));
  CHECK(top_k(placed(zeros({0, 4})), 2).indices.shape() == Shape(0, 2));
  CHECK(tril(placed(zeros({3, 0}))).shape() == Shape(3, 0));
  CHECK_REFUSED(top_k(zeros({2, 3}), 4), "top_k", "k is 4", "[2,3]");
  CHECK_REFUSED(top_k(zeros({2, 3}), -1), "top_k", "k is -1");
  CHECK_REFUSED(sort(zeros({})), "sort", "rank 0");
  CHECK_REFUSED(argsort(zeros({2}), 1), "argsort", "axis 1");
  CHECK_REFUSED(triu(zeros({3})), "triu", "[3]", "rank 2");
}

}  // namespace
}  // namespace spool::testing::sorting
