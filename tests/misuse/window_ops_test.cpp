// Pools, convolutions, resizing, block ops and their shape inference, with hostile arguments.
#include "tests/misuse/sweep.h"

namespace spool::testing {
namespace {

Shape image_shape() { return {2, 4, 6, 4}; }
Shape strided_shape() { return {2, 2, 3, 4}; }
Shape filter_shape() { return {2, 2, 4, 4}; }

Tensor image(Arguments& a) { return a.floats(image_shape()); }
Tensor strided(Arguments& a) { return a.floats(strided_shape()); }
Tensor filter(Arguments& a) { return a.floats(filter_shape()); }
Tensor winners(Arguments& a) {
  return a.tensor(max_pool_with_argmax(ones(image_shape()), {.window = 2}).argmax);
}
Tensor margin_table(Arguments& a) { return a.tensor(zeros({2, 2}, {.dtype = DType::i64})); }

PoolOptions pooling(Arguments& a) {
  return {.window = a.sizes({2, 2}),
          .strides = a.sizes({2, 2}),
          .dilations = a.sizes({1, 1}),
          .padding = a.padding(),
          .rounding = a.one_of({Rounding::automatic, Rounding::ceil, Rounding::round}),
          .layout = a.layout(),
          .strict = a.flag(),
          .count_padding = a.flag(),
          .batch_in_index = a.flag()};
}

template <class Options = ConvOptions>
Options convolving(Arguments& a, const Tensor& bias = {}) {
  Options options{.strides = a.sizes({2, 2}),
                  .dilations = a.sizes({1, 1}),
                  .padding = a.padding(),
                  .layout = a.layout(),
                  .groups = a.size(1),
                  .bias = bias};
  if constexpr (requires { options.output_padding; }) options.output_padding = a.sizes({0, 0});
  return options;
}

ResizeOptions resizing(Arguments& a) {
  using enum PixelAlignment;
  return {.layout = a.layout(),
          .alignment = a.one_of({automatic, centers, corners, origins}),
          .antialias = a.flag()};
}

DepthOptions depth(Arguments& a) { return {.layout = a.layout(), .channel_major = a.flag()}; }

Tensor on_host(const Tensor& x) { return to(x, Device::cpu()); }

Tensor spelled(const PartialShape& shape) {
  const std::string text = to_string(shape);
  return tensor(std::vector<uint8_t>(text.begin(), text.end()));
}

SWEEP(max_pool(image(a), pooling(a)))
SWEEP(max_pool_with_argmax(image(a), pooling(a)).values)
SWEEP(avg_pool(image(a), pooling(a)))
SWEEP(max_pool_grad(image(a), strided(a), pooling(a)))
SWEEP(max_pool_grad_with_argmax(strided(a), winners(a), a.shape(image_shape()), pooling(a)))
SWEEP(avg_pool_grad(strided(a), a.shape(image_shape()), pooling(a)))
SWEEP(max_unpool(strided(a), winners(a), a.shape(image_shape()), pooling(a)))
SWEEP(global_max_pool(image(a), {.layout = a.layout()}))
SWEEP(global_avg_pool(image(a), {.layout = a.layout()}))
SWEEP(on_host(adaptive_max_pool(image(a), a.sizes({3, 2}), {.layout = a.layout()})))
SWEEP(on_host(adaptive_avg_pool(image(a), a.sizes({3, 2}), {.layout = a.layout()})))
SWEEP(on_host(resize_nearest(image(a), a.sizes({3, 12}), resizing(a))))
SWEEP(on_host(resize_bicubic(image(a), a.sizes({3, 12}), resizing(a))))
SWEEP(on_host(resize_bicubic(image(a), 3, {.cubic_coefficient = a.setting(-0.5)})))
SWEEP(on_host(resize_bilinear(image(a), a.sizes({3, 12}), resizing(a))))

SWEEP(conv(image(a), filter(a), convolving(a, a.bias({4}))))
SWEEP(conv(image(a), a.floats({3, 3, 1, 4}),
           {.strides = a.sizes(1), .dilations = a.sizes(1), .padding = a.padding(), .groups = 4}))
SWEEP(conv(image(a), filter(a),
           {.strides = a.sizes(1), .dilations = a.sizes(1), .padding = Padding::same}))
SWEEP(conv_input_grad(filter(a), strided(a), a.shape(image_shape()), convolving(a)))
SWEEP(conv_filter_grad(image(a), strided(a), a.shape(filter_shape()), convolving(a)))
SWEEP(conv_transpose(strided(a), filter(a), convolving<ConvTransposeOptions>(a, a.bias({4}))))

SWEEP(on_host(space_to_batch(image(a), a.sizes({2, 2}), a.margins({1, 1}))))
SWEEP(on_host(space_to_batch(image(a), a.size(2), margin_table(a))))
SWEEP(on_host(batch_to_space(a.floats({4, 2, 3, 2}), a.sizes({2, 2}), a.margins({1, 1}))))
SWEEP(on_host(batch_to_space(a.floats({4, 2, 3, 2}), a.size(2), margin_table(a))))
SWEEP(on_host(space_to_depth(image(a), a.size(2), depth(a))))
SWEEP(on_host(depth_to_space(image(a), a.size(2), depth(a))))

SWEEP(spelled(infer_max_pool(a.partial(image_shape()), pooling(a))))
SWEEP(spelled(infer_avg_pool(a.partial(image_shape()), pooling(a))))
SWEEP(spelled(infer_max_pool_grad(a.partial(image_shape()), a.partial(strided_shape()),
                                  pooling(a))))
SWEEP(spelled(infer_avg_pool_grad(a.partial(strided_shape()), a.partial(image_shape()),
                                  pooling(a))))
SWEEP(spelled(infer_conv(a.partial(image_shape()), a.partial(filter_shape()), convolving(a))))
SWEEP(spelled(infer_conv_transpose(a.partial(strided_shape()), a.partial(filter_shape()),
                                   convolving<ConvTransposeOptions>(a))))
SWEEP(spelled(infer_conv_input_grad(a.partial(filter_shape()), a.partial(strided_shape()),
                                    a.partial(image_shape()), convolving(a))))
SWEEP(spelled(infer_conv_filter_grad(a.partial(image_shape()), a.partial(strided_shape()),
                                     a.partial(filter_shape()), convolving(a))))
SWEEP(spelled(infer_space_to_batch(a.partial(image_shape()), a.sizes({2, 2}), a.margins({1, 1}))))
SWEEP(spelled(infer_batch_to_space(a.partial({4, 2, 3, 2}), a.sizes({2, 2}), a.margins({1, 1}))))
SWEEP(spelled(infer_space_to_depth(a.partial(image_shape()), a.size(2), depth(a))))
SWEEP(spelled(infer_depth_to_space(a.partial(image_shape()), a.size(2), depth(a))))
SWEEP(spelled(PartialShape(a.sizes({2, 3})).to_shape()))

}  // namespace
}  // namespace spool::testing
