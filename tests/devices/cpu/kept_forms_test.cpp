#include "devices/kept_forms.h"

#include <algorithm>
#include <atomic>

#include "devices/cpu/parallel.h"
#include "tests/devices/cpu/product_cases.h"
#include "tests/support/kernel_choice.h"

namespace spool::testing {
namespace {

TEST_CASE("a form is made once for each key, until the forms outgrow their limit") {
  const int64_t live_bytes = memory_stats().live_bytes;
  {
    kernels::KeptForms kept(10'000);
    int fills = 0;
    const auto find = [&](int number) {
      const auto form = kept.find({"test", {number}}, 100'000, [&](std::byte* to) {
        *to = static_cast<std::byte>(number);
        ++fills;
      });
      return static_cast<int>(*form->data());
    };
    for (const int number : {1, 2, 1, 2}) CHECK(find(number) == number);
    CHECK(fills == 2);
    for (const int number : {3, 3, 1}) CHECK(find(number) == number);
    CHECK(fills == 4);
    CHECK(memory_stats().live_bytes == live_bytes + 200'000);
  }
  CHECK(memory_stats().live_bytes == live_bytes);
}

TEST_CASE("threads that share kept forms each get the right one") {
  kernels::KeptForms kept(10'000);
  std::atomic<int64_t> right = 0;
  with_threads(4, [&] {
    cpu::parallel_for(4000, 1, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const auto value = static_cast<std::byte>(i % 50);
        const auto form = kept.find({"test", {i % 50}}, 1, [&](std::byte* to) { *to = value; });
        right += *form->data() == value ? 1 : 0;
      }
    });
  });
  CHECK(right == 4000);
}

TEST_CASE("a product that finds its forms does not read the weights again") {
  const auto check = [](auto& kernel, const void*& b, void*& result) {
    std::vector<float> weights(9 * 100 * 100, 0.5);
    std::vector<float> first(25 * 100);
    std::vector<float> second = first;
    kernels::KeptForms kept(std::ssize(weights) * 4);
    kernel.dtype = DType::f32;
    kernel.kept = &kept;
    b = weights.data();
    result = first.data();
    const kernels::Path path = kernels::launch(Device::cpu(), kernel);
    INFO(path);
    std::ranges::fill(weights, NAN);
    result = second.data();
    kernels::launch(Device::cpu(), kernel);
    CHECK(first[0] > 0);
    CHECK(first == second);
  };
  const std::vector<float> x(25 * 100, 1);
  for_each_vector_target([&] {
    kernels::Matmul matmul = plain_matmul(1, 100, 100);
    matmul.a.data = x.data();
    check(matmul, matmul.b.data, matmul.y);
    for (const auto pass : {kernels::ConvPass::forward, kernels::ConvPass::input_grad}) {
      for (const auto& [inputs, outputs] : {std::pair{20, 100}, {1, 100}, {100, 1}}) {
        kernels::Conv conv = same_conv(pass, 1, 5, inputs, outputs);
        conv.a = x.data();
        conv.accumulate = true;
        conv.masked = pass == kernels::ConvPass::input_grad;
        check(conv, conv.b, conv.result);
      }
    }
  });
}

}  // namespace
}  // namespace spool::testing
