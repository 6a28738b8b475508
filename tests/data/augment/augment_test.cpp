#include <set>

#include "tests/data/pictures.h"
#include "tests/devices/cuda/simulator/simulator.h"
#include "tests/support/dice.h"

namespace spool::testing {
namespace {

/// What record_torchvision.py wrote.
Tensor torchvision(const std::string& name) {
  static const TensorMap values =
      load_safetensors(source_path("tests/data/augment/torchvision.safetensors"));
  return values.at(name);
}

Tensor as_f32(const Tensor& x) { return cast(x, DType::f32); }

/// Each pixel holds its row and its column.
Tensor coordinates(int64_t height, int64_t width) {
  const Tensor rows = broadcast_to(unsqueeze(arange(height), 1), {height, width});
  return stack({rows, broadcast_to(arange(width), {height, width})}, 2);
}

TEST_CASE("evaluation's preprocessing is torchvision's") {
  const Tensor picture = torchvision("picture");
  for (const auto& [name, interpolation] :
       {std::pair{"bilinear/", Interpolation::bilinear}, {"bicubic/", Interpolation::bicubic}}) {
    for (const auto& [side, crop] : {std::pair{9, 8}, {32, 27}, {56, 24}}) {
      const Tensor ours =
          center_crop(resize_image(picture, side, {.interpolation = interpolation}), crop);
      const Tensor theirs = torchvision(name + std::to_string(side));
      REQUIRE(ours.spec() == theirs.spec());
      CHECK(mean(abs(as_f32(ours) - as_f32(theirs))).item() < 0.25);
    }
  }
  CHECK(has_same_bits(center_crop(picture, {50, 3}), torchvision("padded")));
  CHECK(has_same_bits(resize_image({picture, picture}, {20, 31}).target, torchvision("nearest")));
  CHECK(is_close(normalize_image(center_crop(picture, 12)), torchvision("normalized")));
}

TEST_CASE("bytes are resized as floats are, and rounded once") {
  Dice dice(1);
  for (int round = 0; round < 200; ++round) {
    Ints dims = {dice.between(1, 40), dice.between(1, 40)};
    if (!dice.one_in(5)) dims.push_back(dice.between(1, 6));
    const Tensor image = noise(dims, round);
    const Ints size = {dice.between(1, 30), dice.between(1, 30)};
    const ResizeImageOptions options{.interpolation = dice.flip() ? Interpolation::bilinear
                                                                  : Interpolation::bicubic};
    INFO(to_string(dims), " to ", to_string(size));
    const Tensor exact = clamp(resize_image(cast(image, DType::f64), size, options), 0, 255);
    CHECK(is_close(cast(resize_image(image, size, options), DType::f64), exact, {.atol = 0.5001}));
  }
}

TEST_CASE("masks move with their picture") {
  const Tensor places = coordinates(40, 50);
  const Sample sample{cast(places, DType::u8),
                      cast(places, DType::i64),
                      {{"flat", cast(sum(places, {2}), DType::i32)}, {"age", ones(3)}}};
  for (uint64_t seed = 0; seed < 30; ++seed) {
    const Generator random(seed);
    Sample moved = random_resized_crop(resize_image(sample, 60), {33, 47}, random);
    moved = center_crop(random_flip(moved, random, {.vertical = 0.5}), {30, 52});
    CHECK(moved.target.spec() == TensorSpec{{30, 52, 2}, DType::i64});
    CHECK(is_close(as_f32(moved.target), as_f32(moved.input), {.atol = 1}));
    CHECK(has_same_bits(moved.named_inputs["flat"], cast(sum(moved.target, {2}), DType::i32)));
    CHECK(has_same_bits(moved.named_inputs["age"], ones(3)));
    CHECK(has_same_bits(cutout(moved, 9, random).target, moved.target));
  }
  CHECK_REFUSED(random_flip({sample.input, zeros({3, 4})}, Generator(0)), "the target is [3,4]",
                "no mask");
  CHECK_REFUSED(center_crop({sample.input, {}, {{"half", zeros({20, 25})}}}, 8),
                "'half' is [20,25]");
}

TEST_CASE("random crops lie where torchvision's do") {
  const Generator random(0);
  const Tensor places = coordinates(45, 62);
  const Tensor picture = noise({45, 62});
  std::vector<Tensor> parts;
  for (int round = 0; round < 1000; ++round) {
    const Tensor seen = random_resized_crop({picture, places}, 64, random).target;
    parts.push_back(concat({min(seen, {0, 1}), max(seen, {0, 1}) - min(seen, {0, 1}) + 1}, 0));
  }
  // Three standard errors.
  CHECK(is_close(mean(stack(parts), {0}), as_f32(torchvision("mean_part")), {.atol = 1}));
  const Tensor strip = random_resized_crop({noise({3, 100}), coordinates(3, 100)}, {3, 4}, random,
                                           {.scale = {0.9, 1}})
                           .target;
  CHECK(has_values(slice(strip, {0, 0, 1}, {1, 4, 2}), {48, 49, 50, 51}));
}

TEST_CASE("flips and cutouts give exactly the possible pictures") {
  const Generator random(0);
  const auto forms = [](const std::function<Sample(const Sample&)>& change) {
    std::set<std::vector<int64_t>> seen;
    for (int round = 0; round < 100; ++round) {
      seen.insert(change({tensor<uint8_t>({1, 2, 3, 4}, {2, 2})}).input.to_vector<int64_t>());
    }
    return seen;
  };
  using Forms = std::set<std::vector<int64_t>>;
  CHECK(forms([&](auto x) { return random_flip(x, random); }) == Forms{{1, 2, 3, 4}, {2, 1, 4, 3}});
  CHECK(forms([&](auto x) { return random_flip(x, random, {.horizontal = 0, .vertical = 1}); }) ==
        Forms{{3, 4, 1, 2}});
  CHECK(forms([&](auto x) { return cutout(x, {1, 2}, random); }) ==
        Forms{{0, 2, 3, 4}, {0, 0, 3, 4}, {1, 2, 0, 4}, {1, 2, 0, 0}});
  const Tensor rgb = noise({70, 80, 3});
  CHECK(has_same_bits(as_f32(random_flip({rgb}, random, {.horizontal = 1}).input),
                      flip(as_f32(rgb), {1})));
}

TEST_CASE("each change of colour is torchvision's") {
  const Tensor picture = center_crop(torchvision("picture"), 12);
  const std::map<std::string, JitterOptions> changes = {{"brightness/", {.brightness = 0.5}},
                                                        {"contrast/", {.contrast = 0.5}},
                                                        {"saturation/", {.saturation = 0.5}},
                                                        {"hue/", {.hue = 0.5}}};
  for (const auto& [name, options] : changes) {
    for (const int seed : {3, 4}) {
      const Tensor ours = color_jitter({picture}, Generator(seed), options).input;
      // torchvision weighs red by 0.2989.
      CHECK_MESSAGE(
          is_close(as_f32(ours), torchvision(name + std::to_string(seed)), {.atol = 0.52}), name);
    }
  }
  const Tensor grey = noise({19, 23, 1});
  const JitterOptions all{.brightness = 0.4, .contrast = 0.4, .saturation = 0.4, .hue = 0.1};
  CHECK(has_same_bits(color_jitter({broadcast_to(grey, {19, 23, 3})}, Generator(1), all).input,
                      broadcast_to(color_jitter({grey}, Generator(1), all).input, {19, 23, 3})));
  CHECK(has_same_bits(color_jitter({picture}, Generator(1), {}).input, picture));
}

TEST_CASE("a picture on a GPU stays there, and a batch can be normalised") {
  const auto change = [](const Tensor& image) {
    const Generator random(5);
    const Sample sample =
        random_flip(random_resized_crop({image, image}, 7, random), random, {.horizontal = 1});
    return cutout(normalize_image(color_jitter(center_crop(sample, 9), random, {.hue = 0.2})), 2,
                  random);
  };
  const Tensor image = noise({12, 10, 3});
  const auto [input, target] = change(to(image, simulated_gpu()));
  CHECK(input.device() == simulated_gpu());
  CHECK(is_close(input, change(image).input));
  CHECK(has_same_bits(target, change(image).target));
  CHECK(has_same_bits(normalize_image(stack({image, image})),
                      stack({normalize_image(image), normalize_image(image)})));
  CHECK(has_values(normalize_image(tensor<double>({1, 5}, {1, 2}), {.mean = {1}, .deviation = {2}}),
                   {0, 2}));
}

TEST_CASE("bad pictures and options are refused") {
  const Sample sample{noise({4, 5, 3})};
  const Generator random(0);
  CHECK_REFUSED(resize_image(noise({2, 4, 5, 3}), 8), "resize_image", "one picture", "[2,4,5,3]");
  CHECK_REFUSED(resize_image(sample, {8, 0}), "[8,0]");
  CHECK_REFUSED(resize_image(sample, INT64_MAX), "pixels");
  CHECK_REFUSED(resize_image(noise({1, 60000}), 256), "15360000x256", "pixels");
  CHECK_REFUSED(center_crop(sample, {1, 2, 3}), "one or two");
  CHECK_REFUSED(cutout({}, 2, random), "undefined");
  CHECK_REFUSED(random_resized_crop(sample, 8, random, {.scale = {1, 0.5}}), "scale is from 1");
  CHECK_REFUSED(random_resized_crop(sample, 8, random, {.ratio = {0, NAN}}), "ratio");
  CHECK_REFUSED(random_flip(sample, random, {.horizontal = 50}), "horizontal is 50");
  CHECK_REFUSED(color_jitter(sample, random, {.hue = 0.6}), "at most 0.5");
  CHECK_REFUSED(color_jitter(normalize_image(sample), random, {}), "before normalize_image");
  CHECK_REFUSED(normalize_image(noise({3, 4, 5})), "[3,4,5]", "channels last");
  CHECK_REFUSED(normalize_image(sample, {.deviation = {0}}), "deviation of 0");
  CHECK_REFUSED(normalize_image(cast(sample.input, DType::i64)), "not i64");
}

}  // namespace
}  // namespace spool::testing
