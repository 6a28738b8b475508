#include <cstdlib>
#include <filesystem>

#include "examples/resnet18/model.h"
#include "examples/resnet18/prepare.h"
#include "tests/examples/process.h"
#include "tests/support/check.h"
#include "tests/support/paths.h"

namespace spool::testing {
namespace {

using resnet18::prepare;

Tensor recorded(const std::string& name) {
  return load_safetensors(source_path("tests/resnet18/values.safetensors")).at(name);
}

/// Writes a PNG, or a JPEG if `path` says so.
void draw(const std::string& path, int height, int width,
          detail::FunctionRef<int(int y, int x, int channel)> value) {
  std::vector<uint8_t> pixels(height * width * 3);
  for (int i = 0; i < std::ssize(pixels); ++i)
    pixels[i] = value(i / 3 / width, i / 3 % width, i % 3);
  std::filesystem::create_directories(std::filesystem::path(path).parent_path());
  save_image(path, tensor(pixels, {height, width, 3}));
}

/// The image of record.py.
void draw_rings(const std::string& path) {
  draw(path, 300, 410, [](int y, int x, int channel) {
    return ((x - 190) * (x - 190) + (y - 140) * (y - 140)) / (23 + 9 * channel) % 200 + x * y % 53;
  });
}

Tensor rings() {
  const TemporaryFolder folder;
  draw_rings(folder / "rings.png");
  return load_image(folder / "rings.png");
}

/// Without rounding to bytes, as in record.py.
Tensor prepared_rings() {
  const Tensor resized =
      resize_image(cast(rings(), DType::f32), 235, {.interpolation = Interpolation::bicubic});
  return normalize_image(center_crop(clamp(resized, 0, 255), 224) / 255);
}

/// Where scripts/fetch-resnet18 puts `name`. Without it, the tests end with the status of a skip.
std::string downloaded(const std::string& name) {
  const auto variable = [](const char* key) { return std::getenv(key) ? std::getenv(key) : ""; };
  std::string cache = variable("XDG_CACHE_HOME");
  if (cache.empty()) cache = std::string(variable("HOME")) + "/.cache";
  std::string path = cache + "/spool/resnet18/" + name;
  if (!std::filesystem::exists(path)) {
    std::printf("skipped: %s is missing; run scripts/fetch-resnet18\n", path.c_str());
    std::exit(77);
  }
  return path;
}

double norm_of(const Tensor& x) { return sqrt(sum(square(x))).item(); }

Finished run_in(const TemporaryFolder& folder, const std::string& arguments) {
  return Process("resnet18 " + arguments, folder.path()).wait();
}

Outcome fails_naming(const Finished& run, const std::string& words) {
  return {run.status == 1 && run.output.find(words) != std::string::npos ? "" : '>' + run.output};
}

TEST_CASE("an image is prepared as PyTorch prepares it") {
  const Tensor x = prepared_rings();
  CHECK(is_close(slice(x, {0, 0}, {224, 224}, {9, 9}), recorded("prepared"), {.atol = 1e-5}));
  const double half_a_level = 0.501 / 255 / 0.224;
  CHECK(is_close(prepare(rings()), x, {.atol = half_a_level}));
  for (const Shape& shape : {Shape{1, 1, 3}, Shape{2, 500, 3}}) {
    const Tensor black = tensor<float>({-0.485F / 0.229F, -0.456F / 0.224F, -0.406F / 0.225F});
    CHECK(
        is_close(prepare(zeros(shape, {.dtype = DType::u8})), broadcast_to(black, {224, 224, 3})));
  }
}

TEST_CASE("wrong weights, labels and folders are refused") {
  const TemporaryFolder folder;
  save_safetensors(folder / "other", {{"x", scalar(1.0F)}});
  CHECK(fails_naming(run_in(folder, "classify --weights other a.png"), "other: is no ResNet"));
  save_safetensors(folder / "head", {{"fc.bias", zeros(3)}});
  CHECK(fails_naming(run_in(folder, "classify --weights head a.png"), "'conv1.weight' is missing"));
  write_file(folder / "labels", "cat\ndog\n");
  const std::string labelled = "classify --weights head --labels labels a.png";
  CHECK(fails_naming(run_in(folder, labelled), "labels: names 2 classes, but the weights have 3"));
  write_file(folder / "labels", std::string("\xFF\xFE"
                                            "a\0\n\0",
                                            6));
  CHECK(fails_naming(run_in(folder, labelled), "UTF-16"));

  const std::string tune = "fine-tune --weights head --output tuned .";
  CHECK(fails_naming(run_in(folder, tune), "for each class, but has none"));
  std::filesystem::create_directory(folder / "cats");
  CHECK(fails_naming(run_in(folder, tune), "cats: holds no JPEG or PNG"));
  draw(folder / "cats/a.png", 8, 8, [](int, int, int) { return 0; });
  CHECK(fails_naming(run_in(folder, tune), "two or more classes, but has 1"));
}

TEST_CASE("fine-tune refuses what it could not save before it reads the weights") {
  const TemporaryFolder folder;
  for (const char* image : {"pets/cat/a.png", "pets/dog/a.png"}) {
    draw(folder / image, 8, 8, [](int, int, int) { return 0; });
  }
  write_file(folder / "weights", "precious");
  const std::string tune = "fine-tune pets --weights weights --output ";
  CHECK(fails_naming(run_in(folder, tune + "missing/tuned"), "missing/ does not exist"));
  CHECK(fails_naming(run_in(folder, tune + "pets"), "pets: cannot be written"));
  CHECK(fails_naming(run_in(folder, tune + "pets/../weights"), "it exists"));
  std::filesystem::rename(folder / "pets/dog", folder / "pets/ch\xE8vre");
  CHECK(fails_naming(run_in(folder, tune + "tuned"), "must be UTF-8"));
}

TEST_CASE("pretrained: logits and input gradient match PyTorch's" *
          doctest::test_suite("full size")) {
  ParameterStore store({.device = device_under_test()});
  const resnet18::Net net(store.root(), 1000);
  load_state_dict(downloaded("model.safetensors"), store);
  const auto logits_of = [&](const Tensor& x) {
    return to(net(unsqueeze(to(x, device_under_test()), 0), Mode::eval), Device::cpu());
  };
  CHECK(is_close(logits_of(prepared_rings()), recorded("logits"), {.atol = 1e-3}));

  // On this crop, rounding tips no relu and no max pool to its other side.
  const Tensor crop = cast(recorded("crop"), DType::f32) / 64 - 2;
  const Tensor gradient = grad(logits_of, one_hot(tensor<int64_t>({1}), 1000))(crop);
  CHECK(norm_of(gradient - recorded("gradient")) < 1e-3 * norm_of(recorded("gradient")));
}

TEST_CASE("pretrained: classify names PyTorch's best class" * doctest::test_suite("full size")) {
  const TemporaryFolder folder;
  draw_rings(folder / "rings.png");
  std::string labels = "\xEF\xBB\xBF";
  for (int i = 0; i < 1000; ++i) labels += "%s thing " + std::to_string(i) + "\r\n";
  write_file(folder / "labels", labels + "\r\n");
  const Finished run = run_in(folder, "classify rings.png --top 1 --labels labels --weights '" +
                                          downloaded("model.safetensors") + "'");
  REQUIRE_MESSAGE(run.status == 0, run.output);
  const auto best = argmax(recorded("logits"), 1).item<int64_t>();
  CHECK(run.last_line().ends_with("%  %s thing " + std::to_string(best)));
  // The recorded logits are of an input that was not rounded to bytes.
  ParameterStore store;
  const resnet18::Net net(store.root(), 1000);
  load_state_dict(downloaded("model.safetensors"), store);
  const Tensor chances = softmax(net(unsqueeze(prepare(rings()), 0), Mode::eval));
  CHECK(std::abs(std::stod(run.last_line()) - 100 * max(chances).item()) < 0.1);
}

TEST_CASE("pretrained: a new head tells unseen stripes from checks" *
          doctest::test_suite("full size")) {
  const std::string weights = downloaded("model.safetensors");
  const TemporaryFolder folder;
  const auto draw_both = [&](const std::string& place, const std::string& name, int period) {
    const auto shade = [](int parity, int channel) { return parity % 2 * (250 - 40 * channel); };
    draw(folder / (place + "stripes/" + name), 64, 80,
         [&](int /*y*/, int x, int channel) { return shade(x / period, channel); });
    draw(folder / (place + "checks/" + name), 80, 64,
         [&](int y, int x, int channel) { return shade(x / period + y / period, channel); });
  };
  draw_both("train/", "a.png", 4);
  draw_both("train/", "more/B.JPG", 9);
  draw_both("test/", "c.jpeg", 6);
  write_file(folder / "train/checks/._a.png", "a resource fork");
  write_file(folder / "train/checks/Thumbs.db", "");
  write_file(folder / "train/checks/moving.gif", "GIF89a");

  const Finished tuning =
      run_in(folder, "fine-tune train --output tuned --weights '" + weights + "'");
  REQUIRE_MESSAGE(tuning.status == 0, tuning.output);
  CHECK(tuning.output.find("passing over train/checks/moving.gif: is GIF") != std::string::npos);
  for (const std::string name : {"stripes", "checks"}) {
    const Finished run =
        run_in(folder, "classify --weights tuned --top 1 test/" + name + "/c.jpeg");
    CHECK_MESSAGE(run.last_line().ends_with("%  " + name), run.output);
  }
  const TensorMap tuned = load_safetensors(folder / "tuned");
  CHECK(tuned.at("fc.weight").shape() == Shape{2, 512});
  CHECK(has_same_bits(tuned.at("conv1.weight"), load_safetensors(weights).at("conv1.weight")));
}

}  // namespace
}  // namespace spool::testing
