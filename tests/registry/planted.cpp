#include "tests/registry/planted.h"

#include <cmath>

#include "tests/support/check.h"

namespace spool::testing {
namespace {

Tensor without_first_element(const Tensor& dy) {
  const Tensor flat = reshape(dy, {-1});
  return reshape(slice_update(flat, zeros_like(slice(flat, 0, 1)), {0}), dy.shape());
}

Tensor with_axes_reversed(const Tensor& x) {
  Ints axes;
  for (int axis = x.rank() - 1; axis >= 0; --axis) axes.push_back(axis);
  return reshape(transpose(x, axes), x.shape());
}

struct PlantedLayer {
  Function f;
  std::vector<Shape> weights = {};
};

/// The plant goes into one of the layers. The last of them gives logits for three classes.
PlantedNet net_of(const std::string& label, const Shape& data,
                  const std::vector<PlantedLayer>& layers, uint64_t seed) {
  std::vector inputs = {random_tensor(data, seed, DType::f64)};
  for (const PlantedLayer& layer : layers) {
    for (const Shape& shape : layer.weights) {
      const double bound = std::sqrt(3.0 * shape[shape.rank() - 1] / shape.numel());
      inputs.push_back(random_tensor(shape, seed * 100 + inputs.size(), DType::f64, -bound, bound));
    }
  }
  const Tensor labels = random_tensor({data[0]}, seed, DType::i64, 0, 3);
  const auto loss = [=](const Plant& plant) -> Function {
    return [=](const std::vector<Tensor>& given) {
      const int64_t count = std::ssize(layers);
      auto next = given.begin();
      Tensor x = *next++;
      for (int64_t i = 0; i < count; ++i) {
        std::vector arguments = {x};
        while (arguments.size() <= layers[i].weights.size()) arguments.push_back(*next++);
        const Fault fault = i == plant.site % count ? plant.fault : Fault::none;
        x = planted(layers[i].f, {fault, plant.site / count})(arguments).front();
      }
      return cross_entropy(x, to(labels, x.device()));
    };
  };
  return {label, loss, inputs};
}

}  // namespace

Function planted(const Function& f, const Plant& plant) {
  if (plant.fault == Fault::none) return f;
  return [=](const std::vector<Tensor>& inputs) {
    const int64_t count = std::ssize(inputs);
    const auto rule = [=](const std::vector<Tensor>& given) {
      const Function pullback = vjp(f, std::vector(given.begin(), given.begin() + count)).second;
      std::vector cotangents(given.end() - (std::ssize(given) - count) / 2, given.end());
      std::vector<Tensor> gradients = pullback(cotangents);
      for (Tensor& dy : cotangents) {
        if (dy.defined() && plant.fault == Fault::ignored_cotangent) dy = ones_like(dy);
        if (dy.defined() && dy.numel() > 0 && plant.fault == Fault::dropped_term)
          dy = without_first_element(dy);
      }
      Tensor& gradient = gradients[plant.site % count];
      gradient = plant.fault == Fault::sign        ? -gradient
                 : plant.fault == Fault::factor    ? gradient * 1.01
                 : plant.fault == Fault::transpose ? with_axes_reversed(gradient)
                                                   : pullback(cotangents)[plant.site % count];
      return gradients;
    };
    return custom_gradient(f, rule)(inputs);
  };
}

std::vector<PlantedNet> planted_nets(uint64_t seed) {
  using In = const Tensor&;
  const auto dense = [](int64_t in, int64_t out) {
    const auto f = [](In x, In w, In b) {
      return linear(reshape(x, {x.shape()[0], -1}), w, {.bias = b});
    };
    return PlantedLayer{f, {{in, out}, {out}}};
  };
  const auto conv3 = [](int64_t in, int64_t out) {
    const auto f = [](In x, In w, In b) { return conv(x, w, {.padding = 1, .bias = b}); };
    return PlantedLayer{f, {{3, 3, in, out}, {out}}};
  };
  const auto norm = [](int64_t channels) {
    return PlantedLayer{[](In x, In scale, In bias) { return batch_norm(x, scale, bias / 4); },
                        {{channels}, {channels}}};
  };
  const PlantedLayer squash{[](In x) { return tanh(x); }};
  const PlantedLayer rectify{relu};
  const PlantedLayer pool{[](In x) { return max_pool(x, {.window = 2, .strides = 2}); }};
  const PlantedLayer drop{[seed](In x) { return dropout(x, 0.25, Generator(seed)); }};
  return {
      net_of("tanh MLP", {5, 4}, {dense(4, 6), squash, dense(6, 6), squash, dense(6, 3)}, seed),
      net_of("relu MLP", {32, 40},
             {dense(40, 32), rectify, drop, dense(32, 8), norm(8), rectify, dense(8, 3)}, seed),
      net_of("conv net", {4, 12, 12, 2},
             {conv3(2, 4), norm(4), rectify, pool, conv3(4, 2), norm(2), rectify, pool, drop,
              dense(18, 3)},
             seed),
  };
}

}  // namespace spool::testing
