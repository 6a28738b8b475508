#include <cmath>

#include "autograd/op/thread_state.h"
#include "devices/cpu/gemm/blocking.h"
#include "tests/devices/cpu/product_cases.h"
#include "tests/support/kernel_choice.h"

namespace spool::testing {
namespace {

void check_same_bits_on_any_threads(const ProductCase& product, const std::string& path) {
  INFO(product.description());
  ProductResult alone;
  with_threads(1, [&] { alone = product.run(); });
  CHECK(alone.path == path);
  for (const int threads : {2, 3, 8}) {
    with_threads(threads, [&] { CHECK(has_same_bits(product.run().values, alone.values)); });
  }
}

}  // namespace

TEST_CASE("products give the same bits on any number of threads") {
  check_same_bits_on_any_threads(ProductCase(plain_matmul(200, 700, 150)), "tiles");
  check_same_bits_on_any_threads(ProductCase(plain_matmul(24, 20000, 20, true)), "tiles");
  check_same_bits_on_any_threads(ProductCase(plain_matmul(300, 2000, 1)), "dots");
  check_same_bits_on_any_threads(ProductCase(plain_matmul(2, 100000, 1)), "dots");
  for (const kernels::ConvPass pass : conv_passes) {
    check_same_bits_on_any_threads(ProductCase(same_conv(pass, 8, 20, 32, 48, 1, 1)), "direct");
    check_same_bits_on_any_threads(ProductCase(same_conv(pass, 8, 20, 48, 40)), "winograd");
    check_same_bits_on_any_threads(ProductCase(same_conv(pass, 2, 12, 160, 144)), "winograd");
  }
  check_same_bits_on_any_threads(
      ProductCase(same_conv(kernels::ConvPass::input_grad, 2, 70, 1, 32)), "scatter");
  check_same_bits_on_any_threads(
      ProductCase(same_conv(kernels::ConvPass::filter_grad, 2, 70, 32, 1)), "mirror");
}

TEST_CASE("products give the same bits with any size of cache") {
  std::vector<ProductCase> products = {ProductCase(plain_matmul(100, 1500, 900)),
                                       ProductCase(plain_matmul(30, 3000, 700, false, true)),
                                       ProductCase(plain_matmul(512, 600, 800, true)),
                                       ProductCase(plain_matmul(24, 20000, 20, true))};
  for (const kernels::ConvPass pass : conv_passes) {
    products.emplace_back(same_conv(pass, 2, 9, 600, 520, 1, 1));
  }
  for (const ProductCase& product : products) {
    INFO(product.description());
    const Tensor usual = product.run().values;
    for (const int64_t kibibytes : {256, 1280, 2048}) {
      const detail::ScopedValue cache(cpu::product::cache_bytes_for_test, kibibytes << 10);
      CHECK(has_same_bits(product.run().values, usual));
    }
  }
}

TEST_CASE("a larger cache gives wider blocks, and more work gives more tasks") {
  using namespace cpu::product;
  const auto blocking_of = [](int64_t rows, int64_t depth, int64_t columns, int64_t cache_bytes) {
    const detail::ScopedValue cache(cache_bytes_for_test, cache_bytes);
    return choose_blocking<float>({.count = 1,
                                   .columns = columns,
                                   .left = {nullptr, {{rows, depth}}, {{depth, 1}}, 0},
                                   .right = {nullptr, {{depth, columns}}, 1, 0},
                                   .result = {nullptr, {{rows, columns}}, 0}},
                                  *tile_kernels<float>());
  };
  const auto tasks_of = [](const Blocking& b) { return b.row_blocks * b.column_blocks * b.chunks; };
  for_each_vector_target([&] {
    CHECK(blocking_of(8192, 512, 4096, 2 << 20).columns >
          blocking_of(8192, 512, 4096, 1 << 20).columns);
    CHECK(tasks_of(blocking_of(64, 1 << 20, 32, 1 << 20)) >= 256);
    CHECK(tasks_of(blocking_of(1024, 4096, 1024, 1 << 20)) >= 128);
    const cpu::WorkingAlone alone;
    CHECK(tasks_of(blocking_of(64, 1 << 20, 32, 1 << 20)) == 1);
  });
}

TEST_CASE("long sums in products stay accurate") {
  // One running f32 total of these would end almost 1% too high.
  constexpr int64_t length = 1000000;
  for (const bool transposed : {false, true}) {
    ProductCase product(plain_matmul(2, length, 1, transposed));
    product.a = full({2 * length}, 0.1);
    product.b = ones({length});
    CHECK(has_values(product.run().values, {1e5, 1e5}, {.rtol = 1e-5}));
  }
}

TEST_CASE("products keep subnormal operands and terms") {
  for (const int64_t side : {1, 40}) {
    ProductCase product(plain_matmul(side, 1024, side));
    for (const auto& [a, b] : {std::pair{-140, 100}, {100, -140}, {-65, -65}}) {
      product.a = full(product.a.shape(), std::ldexp(1, a));
      product.b = full(product.b.shape(), std::ldexp(1, b));
      CHECK(has_same_bits(product.run().values, full({side * side}, std::ldexp(1024, a + b))));
    }
  }
}

TEST_CASE("products that are too large for the cache are right") {
  // Tiles fetch ahead in these, up to the operands' very ends.
  constexpr int64_t length = 40000;
  for (const auto& matmul : {plain_matmul(length, 32, 32), plain_matmul(32, length, 8, true),
                             plain_matmul(8, length, 32, false, true)}) {
    ProductCase product(matmul);
    product.a = full(product.a.shape(), 0.5);
    product.b = full(product.b.shape(), 4);
    const Tensor y = product.run().values;
    CHECK(has_same_bits(y, full(y.shape(), 2.0 * static_cast<double>(matmul.k))));
  }
}

TEST_CASE("relu in a product keeps NaN") {
  kernels::Matmul matmul = plain_matmul(2, 1, 2);
  matmul.relu = true;
  ProductCase product(matmul);
  product.a = tensor<float>({NAN, 2}, {2});
  product.b = tensor<float>({3, -1}, {2});
  CHECK(has_values(product.run().values, {NAN, NAN, 6, 0}));
}

}  // namespace spool::testing
