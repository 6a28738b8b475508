#include "tests/devices/cpu/product_cases.h"

namespace spool::testing {
namespace {

kernels::Matmul random_matmul(Dice& dice) {
  const auto extent = [&] { return dice.one_in(4) ? dice.between(1, 4) : dice.between(5, 70); };
  const int64_t m = extent();
  const int64_t k = extent();
  const int64_t n = dice.one_in(3) ? 16 * dice.between(1, 7) : extent();
  kernels::Matmul matmul = plain_matmul(m, k, n);
  matmul.batch = dice.one_of({1, 1, 2, 5});
  matmul.a = {nullptr, dice.one_in(2), dice.one_in(4) ? 0 : m * k};
  matmul.b = {nullptr, dice.one_in(2), dice.one_in(3) ? 0 : k * n};
  matmul.relu = dice.one_in(3);
  return matmul;
}

}  // namespace

TEST_CASE("tuned matmul agrees with the portable one on random small shapes") {
  Dice dice(1);
  Paths paths;
  for (int round = 0; round < 200; ++round) {
    const kernels::Matmul matmul = random_matmul(dice);
    ProductCase product(matmul, dice.one_in(2));
    product.keeps_forms = round % 2 == 0;
    paths.merge(check_against_portable(product));
  }
  CHECK(paths == Paths{"dots", "tiles"});
}

TEST_CASE("tuned matmul agrees with the portable one across blocks and chunks") {
  const std::vector<std::array<int64_t, 3>> shapes = {{800, 40, 37},  {160, 300, 176},
                                                      {9, 1100, 340}, {20, 9001, 24},
                                                      {5, 600, 512},  {576, 70, 176}};
  for (const auto& [m, k, n] : shapes) {
    for (const int transposed : {0, 1, 2, 3}) {
      kernels::Matmul matmul = plain_matmul(m, k, n, transposed & 1, transposed & 2);
      matmul.relu = true;
      CHECK(check_against_portable(ProductCase(matmul, true)) == Paths{"tiles"});
    }
  }
}

TEST_CASE("a matrix times a vector takes dot products if both run along the sum") {
  CHECK(check_against_portable(ProductCase(plain_matmul(37, 5000, 1))) == Paths{"dots"});
  CHECK(check_against_portable(ProductCase(plain_matmul(2, 5000, 37, false, true), true)) ==
        Paths{"dots"});
  CHECK(check_against_portable(ProductCase(plain_matmul(37, 5000, 1, true))) == Paths{"tiles"});
}

}  // namespace spool::testing
