// ResNet-18, with the names that torchvision and timm give its layers.
#pragma once

#include <spool/spool.h>

namespace resnet18 {

using namespace spool;

inline constexpr int64_t feature_count = 512;

/// A convolution without a bias, and a batch norm.
struct ConvNorm {
  Conv conv;
  BatchNorm norm;

  ConvNorm(const Scope& conv_scope, const Scope& norm_scope, int64_t in, int64_t out,
           int64_t window, int64_t stride, Activation activation = Activation::none)
      : conv(conv_scope, in, out,
             {.window = window, .strides = stride, .padding = window / 2, .bias = false}),
        norm(norm_scope, out, {.activation = activation}) {}

  Tensor operator()(Tensor x, Mode mode) const { return norm(conv(std::move(x)), mode); }
};

/// Two 3x3 convolutions and a shortcut. A block that widens its input also halves its size.
class Block {
 public:
  Block(const Scope& scope, int64_t in, int64_t out)
      : first_(scope / "conv1", scope / "bn1", in, out, 3, in == out ? 1 : 2, Activation::relu),
        second_(scope / "conv2", scope / "bn2", out, out, 3, 1) {
    if (in == out) return;
    shortcut_.push_back(
        ConvNorm(scope / "downsample" / 0, scope / "downsample" / 1, in, out, 1, 2));
  }

  Tensor operator()(const Tensor& x, Mode mode) const {
    return relu(second_(first_(x, mode), mode) + shortcut_(x, mode));
  }

 private:
  ConvNorm first_;
  ConvNorm second_;
  Sequential shortcut_;
};

/// Images [N,H,W,3] to features [N,512].
inline Sequential make_backbone(const Scope& scope) {
  Sequential layers{
      ConvNorm(scope / "conv1", scope / "bn1", 3, 64, 7, 2, Activation::relu),
      [](const Tensor& x) { return max_pool(x, {.window = 3, .strides = 2, .padding = 1}); }};
  int64_t in = 64;
  for (int stage = 1; stage <= 4; ++stage) {
    const int64_t out = 32 << stage;
    for (int block = 0; block < 2; ++block) {
      layers.push_back(Block(scope / ("layer" + std::to_string(stage)) / block, in, out));
      in = out;
    }
  }
  layers.push_back([](const Tensor& x) { return global_avg_pool(x); });
  return layers;
}

struct Net {
  Sequential backbone;
  Linear head;

  Net(const Scope& scope, int64_t classes)
      : backbone(make_backbone(scope)), head(scope / "fc", feature_count, classes) {}

  /// Logits [N,classes].
  Tensor operator()(Tensor images, Mode mode) const {
    return head(backbone(std::move(images), mode));
  }
};

}  // namespace resnet18
