// A GPU's first work, which shows whether its driver, libraries and kernels compute rightly.
#include <cmath>
#include <cstring>
#include <deque>
#include <random>

#include "core/fail.h"
#include "devices/gpu_loader.h"
#include "devices/kernels/conv.h"
#include "devices/kernels/matmul.h"
#include "devices/kernels/normalize.h"
#include "devices/kernels/pool.h"
#include "devices/portable/portable.h"

namespace spool::kernels {
namespace {

/// The portable kernels on this thread, with memory that the CPU's statistics do not count.
class ReferenceDevice final : public detail::Memory {
 public:
  ReferenceDevice() : Memory(Device::cpu()) { set_cache_limit(0); }

  void run(Kernel kernel) {
    const portable::HostExecutor executor(
        *this, nullptr, [](int64_t count, int64_t, cpu::RangeBody body) { body(0, count); });
    std::visit([&](const auto* descriptor) { portable::run(executor, *descriptor); }, kernel);
  }

  void upload(void* to, const void* from, int64_t bytes) override { std::memcpy(to, from, bytes); }
  void download(void* to, const void* from, int64_t bytes) override { upload(to, from, bytes); }

 private:
  void* system_allocate(int64_t bytes) override { return std::aligned_alloc(64, bytes); }
  void system_release(void* block, int64_t /*bytes*/) noexcept override { std::free(block); }
};

/// Runs the same kernels on the same numbers on any device, and keeps each op's results.
template <class AnyDevice>
class Trial {
 public:
  explicit Trial(AnyDevice& device) : device_(device) {
    // Spool's tiles, its depthwise kernels, and cuDNN twice.
    convolve<float>("in f32", DType::f32, 12, 1);
    convolve<float>("by depth", DType::f32, channels, channels);
    convolve<float>("in groups", DType::f32, 12, 2);
    convolve<double>("in f64", DType::f64, 12, 1);
    // Spool's tiles, and cuBLAS.
    multiply(1);
    multiply(3);
    pool();
    normalize();
  }

  std::vector<std::pair<std::string, std::vector<double>>> results;

 private:
  // All extents differ, so that no two axes can be swapped unseen. The channels come in fours,
  // as the tuned kernels need.
  static constexpr Window window{
      .batch = 5,
      .axes = {{{},
                {.input = 9, .output = 9, .size = 3, .pad_before = 1, .pad_after = 1},
                {.input = 13, .output = 7, .size = 2, .stride = 2, .pad_after = 1}}}};
  static constexpr int64_t channels = 8;
  const int64_t pixels_ = window.batch * window.input_pixels();
  const int64_t windows_ = window.batch * window.output_pixels();

  /// Small whole numbers, whose products and sums are exact in any order, even in TF32. Outputs
  /// start out so too, which shows any element that is not written.
  template <class T = float>
  void* array(int64_t count) {
    std::vector<T> values(count);
    for (T& value : values) value = static_cast<T>(random_() % 9) - 4;
    void* const data = blocks_.emplace_back(count * sizeof(T), device_).data();
    device_.upload(data, values.data(), count * sizeof(T));
    return data;
  }

  template <class T = float, class Descriptor>
  void run(const std::string& op, const Descriptor& kernel,
           std::initializer_list<std::pair<const void*, int64_t>> outputs) {
    device_.run(&kernel);
    for (const auto& [data, count] : outputs) {
      std::vector<T> values(count);
      device_.download(values.data(), data, count * sizeof(T));
      results.emplace_back(op, std::vector<double>(values.begin(), values.end()));
    }
  }

  template <class T>
  void convolve(const char* kind, DType dtype, int64_t outputs, int64_t groups) {
    for (const auto& [pass, op] : {std::pair{ConvPass::forward, "conv"},
                                   {ConvPass::input_grad, "conv's input gradient"},
                                   {ConvPass::filter_grad, "conv's filter gradient"}}) {
      Conv conv{pass, dtype, window, channels, outputs, groups, nullptr, nullptr, nullptr};
      const ConvCounts counts(conv);
      conv.a = array<T>(counts.a);
      conv.b = array<T>(counts.b);
      conv.result = array<T>(counts.result);
      run<T>(fmt::format("{} {}", op, kind), conv, {{conv.result, counts.result}});
    }
  }

  void multiply(int64_t batch) {
    constexpr int64_t m = 5, n = 12, k = 8;
    const Matmul::Operand a{array(batch * m * k), false, m * k};
    const Matmul::Operand b{array(batch * k * n), false, k * n};
    const Matmul product{DType::f32, batch, m, n, k, a, b, array(batch * m * n), array(n)};
    run("matmul", product, {{product.y, batch * m * n}});
  }

  void pool() {
    const int64_t inputs = pixels_ * channels;
    const int64_t outputs = windows_ * channels;
    const MaxPool pool{DType::f32,    window,         channels,      false,
                       array(inputs), array(outputs), array(outputs)};
    run("max_pool", pool, {{pool.y, outputs}});
    const WinnerRoute route{WinnerRoute::Direction::to_input,
                            DType::f32,
                            window,
                            channels,
                            pool.winners,
                            array(outputs),
                            array(inputs)};
    run("max_pool's gradient", route, {{route.to, inputs}});
  }

  void normalize() {
    const AxisExtents extents{windows_, channels, 1};
    const int64_t count = extents.count();
    const Moments moments{DType::f32,      extents,         1e-5,           array(count),
                          array(channels), array(channels), array(channels)};
    run("batch_norm's statistics", moments,
        {{moments.mean, channels}, {moments.variance, channels}, {moments.deviation, channels}});
    Normalize norm{DType::f32,  extents,      moments.eps,       false,           true,
                   moments.x,   moments.mean, moments.deviation, array(channels), array(channels),
                   array(count)};
    run("batch_norm", norm, {{norm.y, count}});
    norm.y = nullptr;
    const NormalizeGrad grad{norm,           true, array(count), array(count), array(channels),
                             array(channels)};
    run("batch_norm's gradient", grad,
        {{grad.dx, count}, {grad.dscale, channels}, {grad.dbias, channels}});
  }

  AnyDevice& device_;
  std::minstd_rand random_;
  std::deque<detail::Scratch<std::byte>> blocks_;
};

}  // namespace

std::string first_wrong_result(Gpu& gpu) {
  ReferenceDevice cpu;
  const auto expected = Trial(cpu).results;
  const auto actual = Trial(gpu).results;
  gpu.start_afresh();
  for (std::size_t result = 0; result < expected.size(); ++result) {
    const auto& [op, right] = expected[result];
    for (std::size_t i = 0; i < right.size(); ++i) {
      // Only batch norm rounds at all.
      const double value = actual[result].second[i];
      if (std::abs(value - right[i]) <= 1e-3 + 1e-4 * std::abs(right[i])) continue;
      return fmt::format("{} gave {:g} where the CPU gives {:g}", op, value, right[i]);
    }
  }
  return {};
}

}  // namespace spool::kernels
