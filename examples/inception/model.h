// A small Inception net, and a plain one. Images are [batch, height, width, channels].
#pragma once

#include <spool/spool.h>

namespace inception {

using namespace spool;

/// A convolution that keeps the image's size, then batch norm and relu.
class Unit {
 public:
  Unit(const Scope& scope, int64_t in, int64_t out, int64_t window)
      : conv_(scope / "conv", in, out, {.window = window, .padding = Padding::same, .bias = false}),
        norm_(scope / "norm", out, {.activation = Activation::relu}) {}

  Tensor operator()(Tensor x, Mode mode) const { return norm_(conv_(std::move(x)), mode); }

 private:
  Conv conv_;
  BatchNorm norm_;
};

/// Pools that keep the image's size, and one that halves it.
inline const PoolOptions same_size{.window = 3, .strides = 1, .padding = Padding::same};
inline Tensor local_avg(const Tensor& x) { return avg_pool(x, same_size); }
inline Tensor local_max(const Tensor& x) { return max_pool(x, same_size); }
inline Tensor shrink(const Tensor& x) { return max_pool(x, {.window = 3, .strides = 2}); }

/// Four branches that each see further than the last, side by side in 5 * `width` channels.
class Mixed {
 public:
  Mixed(const Scope& scope, int64_t in, int64_t width, Tensor (*pool)(const Tensor&))
      : point_(scope / "point", in, width, 1),
        near_{Unit(scope / "near" / 0, in, width, 1),
              Unit(scope / "near" / 1, width, 2 * width, 3)},
        far_{Unit(scope / "far" / 0, in, width / 2, 1),
             Unit(scope / "far" / 1, width / 2, width, 3),
             Unit(scope / "far" / 2, width, width, 3)},
        pooled_{pool, Unit(scope / "pooled", in, width, 1)} {}

  Tensor operator()(const Tensor& x, Mode mode) const {
    return concat({point_(x, mode), near_(x, mode), far_(x, mode), pooled_(x, mode)}, -1);
  }

 private:
  Unit point_;
  Sequential near_;
  Sequential far_;
  Sequential pooled_;
};

/// From images to a logit for each class.
inline Sequential make_net(const Scope& scope, int64_t channels, int64_t class_count) {
  return {Unit(scope / "stem", channels, 32, 3),
          shrink,
          Mixed(scope / "mixed1", 32, 16, local_avg),
          Mixed(scope / "mixed2", 80, 32, local_max),
          shrink,
          Mixed(scope / "mixed3", 160, 64, local_avg),
          [](const Tensor& x) { return global_avg_pool(x); },
          Linear(scope / "head", 320, class_count)};
}

/// A stack of 3x3 convolutions, for batches of the shape `images`. It learns more in a second.
inline Sequential make_plain_net(const Scope& scope, Shape images, int64_t class_count) {
  if (std::min(images[1], images[2]) < 8) {
    throw Error("the plain net",
                "it needs at least 8 pixels a side, but the images are " + to_string(images));
  }
  Sequential net;
  int index = 0;
  for (const auto& [width, halves] :
       {std::pair{16, false}, {32, true}, {64, true}, {64, false}, {128, true}}) {
    const Scope layer = scope / "layers" / index++;
    net.push_back(Conv(layer / "conv", images[3], width,
                       {.window = 3, .padding = Padding::same, .bias = false}));
    // Pooling first leaves the norm a quarter of the pixels.
    if (halves) net.push_back([](const Tensor& x) { return max_pool(x, {.window = 2}); });
    net.push_back(BatchNorm(layer / "norm", width, {.activation = Activation::relu}));
    images = {images[0], images[1] >> halves, images[2] >> halves, width};
  }
  net.push_back([](const Tensor& x) { return flatten(x, 1); });
  net.push_back(Linear(scope / "head", images.numel() / images[0], class_count));
  return net;
}

}  // namespace inception
