// Laws that hold for every geometry, tried on seeded random ones.
#include <spool/arrange.h>
#include <spool/reduce.h>
#include <spool/resize.h>
#include <spool/shape_inference.h>

#include <algorithm>
#include <ostream>

#include "tests/support/dice.h"
#include "tests/support/windows.h"

namespace spool::testing {
namespace {

class GeometryDice : public Dice {
 public:
  using Dice::Dice;

  Ints each_between(int64_t count, int64_t low, int64_t high) {
    Ints values;
    while (values.size() < count) values.push_back(between(low, high));
    return values;
  }
  Tensor values(const Shape& shape) { return random_image(shape, between(0, 1 << 30), DType::f64); }

  PartialShape partly_hidden(const Shape& shape) {
    Ints dims = shape;
    for (int64_t& dim : dims) dim = flip() ? dim : unknown;
    return between(0, 5) == 0 ? PartialShape::unknown_rank() : dims;
  }
};

/// A channels-last layout of 1 to 3 spatial dims, with or without a batch, and a shuffle of it.
struct RandomLayouts {
  explicit RandomLayouts(GeometryDice& dice) : dims(dice.between(1, 3)), batched(dice.flip()) {
    plain = (batched ? "N" : "") + std::string("DHWC").substr(3 - dims);
    shuffled = plain;
    for (int64_t i = std::ssize(plain) - 1; i > 0; --i) {
      std::swap(shuffled[i], shuffled[dice.between(0, i)]);
    }
  }

  Shape shape(const Ints& spatial, int64_t channels) const {
    Ints all = batched ? Ints(2) : Ints();
    for (const int64_t size : spatial) all.push_back(size);
    all.push_back(channels);
    return all;
  }
  Tensor shuffle(const Tensor& x) const {
    Ints order;
    for (const char letter : shuffled) order.push_back(static_cast<int64_t>(plain.find(letter)));
    return transpose(x, order);
  }

  int64_t dims;
  bool batched;
  std::string plain;
  std::string shuffled;
};

/// A window that fits its input, and that always holds an element of it.
struct RandomWindow {
  RandomWindow(GeometryDice& dice, int64_t dims)
      : size(dice.each_between(dims, 1, 3)),
        strides(dice.each_between(dims, 1, 4)),
        dilations(dice.each_between(dims, 1, 2)) {
    Margins margins;
    for (int dim = 0; dim < dims; ++dim) {
      const int64_t span = (size[dim] - 1) * dilations[dim] + 1;
      input.push_back(span + dice.between(0, 8 / dims));
      margins.push_back({dice.between(0, span - 1), dice.between(0, span - 1)});
    }
    padding =
        std::array<Padding, 4>{Padding::valid, Padding::same, margins, margins}[dice.between(0, 3)];
    if (padding.kind() == Padding::Kind::margins)
      rounding = static_cast<Rounding>(dice.between(0, 3));
  }

  Ints size;
  Ints strides;
  Ints dilations;
  Ints input;
  Padding padding;
  Rounding rounding = Rounding::automatic;
};

template <class Law>
void for_each_seed(const Law& law) {
  for (uint64_t seed = 0; seed < 200; ++seed) {
    CAPTURE(seed);
    GeometryDice dice(seed);
    law(dice, RandomLayouts(dice));
  }
}

/// <f(x), dy> = <x, dx>, which defines the adjoint of a linear f.
Outcome are_adjoint(const Tensor& x, const Tensor& y, const Tensor& dy, const Tensor& dx) {
  return is_close(sum(x * dx), sum(y * dy), {1e-10, 1e-10});
}

bool allows_shape(const PartialShape& inferred, const Shape& real) {
  if (inferred.has_rank() && inferred.rank() != real.rank()) return false;
  for (int axis = 0; axis < real.rank(); ++axis) {
    if (inferred[axis] != unknown && inferred[axis] != real[axis]) return false;
  }
  return true;
}

PoolOptions random_pool(GeometryDice& dice, const RandomWindow& window, const Layout& layout) {
  return {.window = window.size,
          .strides = window.strides,
          .dilations = window.dilations,
          .padding = window.padding,
          .rounding = window.rounding,
          .layout = layout,
          .count_padding = dice.flip(),
          .batch_in_index = dice.flip()};
}

}  // namespace

TEST_CASE("average pools: adjoint, layouts and inferred shapes") {
  for_each_seed([](GeometryDice& dice, const RandomLayouts& layouts) {
    const RandomWindow window(dice, layouts.dims);
    PoolOptions options = random_pool(dice, window, layouts.plain);
    const Tensor x = dice.values(layouts.shape(window.input, dice.between(1, 9)));
    const Tensor y = avg_pool(x, options);
    const Tensor dy = dice.values(y.shape());
    const Tensor dx = avg_pool_grad(dy, x.shape(), options);
    CHECK(are_adjoint(x, y, dy, dx));
    CHECK(infer_avg_pool(x.shape(), options) == y.shape());
    CHECK(infer_avg_pool_grad(dy.shape(), x.shape(), options) == x.shape());
    CHECK(allows_shape(infer_avg_pool(dice.partly_hidden(x.shape()), options), y.shape()));

    options.layout = layouts.shuffled;
    const auto [other_y, other_dx] =
        value_and_grad([&](const Tensor& t) { return avg_pool(t, options); },
                       layouts.shuffle(dy))(layouts.shuffle(x));
    CHECK(has_same_bits(other_y, layouts.shuffle(y)));
    CHECK(has_same_bits(other_dx, layouts.shuffle(dx)));
  });
}

TEST_CASE("max pools: adjoint, layouts, argmax and inferred shapes") {
  for_each_seed([](GeometryDice& dice, const RandomLayouts& layouts) {
    const RandomWindow window(dice, layouts.dims);
    PoolOptions options = random_pool(dice, window, layouts.plain);
    int64_t channels = dice.between(1, 9);
    if (dice.between(0, 4) == 0) {
      Ints across_depth = dice.each_between(std::ssize(layouts.plain), 1, 1);
      across_depth[-1] = 3;
      options = {.window = across_depth, .layout = layouts.plain};
      channels *= 3;
    }
    const Tensor x = floor(2 * dice.values(layouts.shape(window.input, channels)));  // Many ties.
    const Tensor y = max_pool(x, options);
    const Tensor dy = dice.values(y.shape());
    const Tensor dx = max_pool_grad(x, dy, options);
    CHECK(are_adjoint(x, y, dy, dx));
    CHECK(infer_max_pool(x.shape(), options) == y.shape());
    CHECK(infer_max_pool_grad(x.shape(), dy.shape(), options) == x.shape());
    CHECK(allows_shape(infer_max_pool(dice.partly_hidden(x.shape()), options), y.shape()));

    options.layout = layouts.shuffled;
    if (options.window.size() == x.rank()) {
      std::swap(options.window[-1], options.window[layouts.shuffled.find('C')]);
    }
    const Tensor other_x = layouts.shuffle(x);
    const auto [other_y, argmax] = max_pool_with_argmax(other_x, options);
    CHECK(has_same_bits(other_y, layouts.shuffle(y)));
    CHECK(has_same_bits(
        max_pool_grad_with_argmax(layouts.shuffle(dy), argmax, other_x.shape(), options),
        layouts.shuffle(dx)));
    if (options.batch_in_index || !layouts.batched) {
      CHECK(has_same_bits(take(flatten(other_x), argmax), other_y));
    }
  });
}

TEST_CASE("convolutions: adjoints, layouts and inferred shapes") {
  for_each_seed([](GeometryDice& dice, const RandomLayouts& layouts) {
    const RandomWindow window(dice, layouts.dims);
    ConvOptions options = {.strides = window.strides,
                           .dilations = window.dilations,
                           .padding = window.padding,
                           .layout = layouts.plain,
                           .groups = dice.between(1, 3)};
    Ints filter_shape = window.size;
    filter_shape.push_back(dice.between(1, 3));
    filter_shape.push_back(dice.between(1, 3) * options.groups);
    const Tensor filter = dice.values(filter_shape);
    const Tensor x = dice.values(layouts.shape(window.input, filter.dim(-2) * options.groups));
    const Tensor y = conv(x, filter, options);
    const Tensor dy = dice.values(y.shape());
    const Tensor dx = conv_input_grad(filter, dy, x.shape(), options);
    const Tensor dfilter = conv_filter_grad(x, dy, filter_shape, options);
    CHECK(are_adjoint(x, y, dy, dx));
    CHECK(are_adjoint(filter, y, dy, dfilter));
    CHECK(infer_conv(x.shape(), filter_shape, options) == y.shape());
    CHECK(infer_conv_input_grad(filter_shape, y.shape(), x.shape(), options) == x.shape());
    CHECK(infer_conv_filter_grad(x.shape(), y.shape(), filter_shape, options) == filter_shape);
    const PartialShape hidden_x = dice.partly_hidden(x.shape());
    CHECK(allows_shape(infer_conv(hidden_x, dice.partly_hidden(filter_shape), options), y.shape()));

    options.layout = layouts.shuffled;
    const auto [other_y, gradients] =
        value_and_grad([&](const Tensor& t, const Tensor& w) { return conv(t, w, options); },
                       layouts.shuffle(dy))({layouts.shuffle(x), filter});
    CHECK(is_close(other_y, layouts.shuffle(y)));
    CHECK(is_close(gradients[0], layouts.shuffle(dx)));
    CHECK(is_close(gradients[1], dfilter));
  });
}

TEST_CASE("conv_transpose is the adjoint of conv") {
  for_each_seed([](GeometryDice& dice, const RandomLayouts& layouts) {
    const RandomWindow window(dice, layouts.dims);
    ConvTransposeOptions options = {.strides = window.strides,
                                    .dilations = window.dilations,
                                    .padding = window.padding,
                                    .layout = layouts.shuffled,
                                    .groups = 2};
    if (window.padding.kind() != Padding::Kind::same) {
      options.output_padding = window.strides;
      for (int64_t& extra : options.output_padding) extra = dice.between(0, extra - 1);
    }
    Ints filter_shape = window.size;
    filter_shape.push_back(1);
    filter_shape.push_back(4);
    const Tensor filter = dice.values(filter_shape);
    const Tensor x = layouts.shuffle(dice.values(layouts.shape(window.input, 4)));
    const Tensor y = conv_transpose(x, filter, options);
    const Tensor dy = dice.values(y.shape());
    CHECK(are_adjoint(x, y, dy,
                      conv(dy, filter,
                           {.strides = window.strides,
                            .dilations = window.dilations,
                            .padding = window.padding,
                            .layout = layouts.shuffled,
                            .groups = 2})));
    CHECK(infer_conv_transpose(x.shape(), filter_shape, options) == y.shape());
    CHECK(allows_shape(infer_conv_transpose(dice.partly_hidden(x.shape()), filter_shape, options),
                       y.shape()));
  });
}

TEST_CASE("the batch block ops undo each other and are adjoint") {
  for_each_seed([](GeometryDice& dice, const RandomLayouts& layouts) {
    const Ints block = dice.each_between(layouts.dims, 1, 4);
    Ints dims = dice.each_between(1 + layouts.dims + dice.between(0, 2), 1, 5);
    Margins margins;
    for (int dim = 0; dim < block.size(); ++dim) {
      const int64_t before = dice.between(0, 4);
      margins.push_back({before, block[dim] - (dims[dim + 1] + before) % block[dim]});
    }
    const Tensor x = dice.values(dims);
    const Tensor y = space_to_batch(x, block, margins);
    const Tensor dy = dice.values(y.shape());
    CHECK(has_same_bits(batch_to_space(y, block, margins), x));
    CHECK(are_adjoint(x, y, dy, batch_to_space(dy, block, margins)));
    CHECK(infer_space_to_batch(dims, block, margins) == y.shape());
    CHECK(allows_shape(infer_space_to_batch(dice.partly_hidden(dims), block, margins), y.shape()));
    CHECK(allows_shape(infer_batch_to_space(dice.partly_hidden(y.shape()), block, margins), dims));
  });
}

TEST_CASE("the depth block ops undo each other in every layout") {
  for_each_seed([](GeometryDice& dice, const RandomLayouts& layouts) {
    const int64_t block = dice.between(1, 3);
    Ints spatial = dice.each_between(layouts.dims, 1, 2);
    for (int64_t& size : spatial) size *= block;
    DepthOptions options = {.layout = layouts.plain, .channel_major = dice.flip()};
    const Tensor x = dice.values(layouts.shape(spatial, dice.between(1, 3)));
    const Tensor y = space_to_depth(x, block, options);
    CHECK(infer_space_to_depth(x.shape(), block, options) == y.shape());
    CHECK(allows_shape(infer_depth_to_space(dice.partly_hidden(y.shape()), block, options),
                       x.shape()));
    options.layout = layouts.shuffled;
    CHECK(has_same_bits(depth_to_space(layouts.shuffle(y), block, options), layouts.shuffle(x)));
  });
}

TEST_CASE("resizes and adaptive pools: adjoints and layouts") {
  for_each_seed([](GeometryDice& dice, const RandomLayouts& layouts) {
    const Ints size = dice.each_between(layouts.dims, 1, 7);
    const auto alignment = static_cast<PixelAlignment>(dice.between(0, 3));
    const Tensor x = dice.values(layouts.shape(dice.each_between(layouts.dims, 1, 7), 2));
    const Tensor dy = dice.values(layouts.shape(size, 2));
    const auto all_four = [&](const Tensor& t, const Layout& layout) {
      return std::array{resize_nearest(t, size, {.layout = layout, .alignment = alignment}),
                        resize_bilinear(t, size, {.layout = layout, .alignment = alignment}),
                        adaptive_avg_pool(t, size, {.layout = layout}),
                        adaptive_max_pool(t, size, {.layout = layout})};
    };
    const auto shuffled = all_four(layouts.shuffle(x), layouts.shuffled);
    for (int which = 0; which < 4; ++which) {
      CAPTURE(which);
      const auto [y, dx] =
          value_and_grad([&](const Tensor& t) { return all_four(t, layouts.plain)[which]; }, dy)(x);
      CHECK(are_adjoint(x, y, dy, dx));
      CHECK(is_close(shuffled[which], layouts.shuffle(y)));
    }
  });
}

}  // namespace spool::testing
