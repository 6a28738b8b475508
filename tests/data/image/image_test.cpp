#include "tests/data/pictures.h"
#include "tests/devices/cuda/simulator/simulator.h"
#include "tests/support/kernel_choice.h"

namespace spool::testing {
namespace {

Tensor fixture_image(const std::string& name) { return load_image(image_fixture(name)); }

Tensor load_bytes(const std::string& bytes, const LoadImageOptions& options = {}) {
  const TemporaryFolder folder;
  write_file(folder / "photo.jpg", bytes);
  return load_image(folder / "photo.jpg", options);
}

TEST_CASE("an image is the same however it was saved") {
  const Tensor plain = fixture_image("plain.png");
  CHECK(plain.spec() == TensorSpec{{16, 24, 3}, DType::u8});
  CHECK(has_values(slice(plain, {0, 0}, {16, 24}, {8, 8}),
                   {200, 30, 30, 30, 200, 30, 30, 30, 200, 0, 0, 0, 128, 128, 128, 255, 255, 255}));
  for (const std::string name : {"palette", "transparent", "colour_key", "palette_transparent",
                                 "interlaced16", "orientation6"}) {
    CHECK_MESSAGE(has_same_bits(fixture_image(name + ".png"), plain), name);
  }
  const Tensor grey = take(plain, tensor<int64_t>({1, 1, 1}), 2);
  for (const std::string name : {"grey.png", "grey16.png", "grey_alpha.png", "grey.jpg"}) {
    CHECK_MESSAGE(has_same_bits(fixture_image(name), grey), name);
  }
  CHECK(has_same_bits(fixture_image("one_bit.png"), cast(grey > 127, DType::u8) * 255));

  std::vector<std::string> jpegs = {"progressive.jpg", "cmyk.jpg"};
  for (int turn = 2; turn <= 8; ++turn)
    jpegs.push_back("orientation" + std::to_string(turn) + ".jpg");
  for (const std::string& name : jpegs) {
    CHECK_MESSAGE(is_close(fixture_image(name), plain, {.atol = 2}), name);
  }
  CHECK(has_same_bits(load_bytes(read_file(image_fixture("plain.png"))), plain));
}

TEST_CASE("what cameras add to a JPEG is harmless") {
  const std::string bytes = read_file(image_fixture("orientation6.jpg"));
  const Tensor plain = load_bytes(bytes);
  CHECK(has_same_bits(load_bytes(bytes + "and then a film"), plain));
  std::string padded = bytes;
  padded.insert(bytes.find("\xFF\xDA"), 5, '\0');
  CHECK(has_same_bits(load_bytes(padded), plain));
  CHECK_REFUSED(load_bytes(padded.substr(0, padded.size() - 9)), "truncated");
  const std::string xmp("\xFF\xE1\x00\x06http", 8);
  CHECK(has_same_bits(load_bytes(bytes.substr(0, 2) + xmp + bytes.substr(2)), plain));
}

TEST_CASE("a file that is cut short anywhere is refused by its name") {
  for (const std::string name :
       {"orientation3.jpg", "progressive.jpg", "palette.png", "interlaced16.png"}) {
    const std::string bytes = read_file(image_fixture(name));
    for (std::size_t size = 0; size < bytes.size(); ++size) {
      INFO(name, " cut to ", size);
      CHECK_REFUSED(load_bytes(bytes.substr(0, size)), "photo.jpg", "truncated");
    }
  }
}

TEST_CASE("other files are named for what they are") {
  CHECK_REFUSED(load_image("absent.png"), "absent.png", "No such file");
  CHECK_REFUSED(load_bytes(""), "photo.jpg", "is empty");
  CHECK_REFUSED(load_bytes("<!DOCTYPE html>"), "JPEG or PNG", "web page");
  CHECK_REFUSED(load_bytes("RIFF....WEBPVP8 "), "WebP", "convert");
  std::string damaged = read_file(image_fixture("plain.png"));
  damaged[damaged.size() / 2] ^= 1;
  CHECK_REFUSED(load_bytes(damaged), "damaged PNG");
}

TEST_CASE("too many pixels are refused before memory is taken") {
  std::string jpeg = read_file(image_fixture("grey.jpg"));
  jpeg.replace(jpeg.find("\xFF\xC0") + 5, 4, "\xEA\x60\xEA\x60");
  CHECK(peak_of([&] { CHECK_REFUSED(load_bytes(jpeg), "60000x60000", "max_pixels"); }) == 0);
  const std::string png = read_file(image_fixture("plain.png"));
  CHECK(peak_of([&] { CHECK_REFUSED(load_bytes(png, {.max_pixels = 383}), "24x16", "383"); }) == 0);
  CHECK(load_bytes(png, {.max_pixels = 384}).numel() == 3 * 384);
}

TEST_CASE("a mask keeps the numbers that its file stores") {
  const auto corners = [](const std::string& name) {
    return slice(load_mask(image_fixture(name)), {0, 0}, {16, 24}, {8, 8});
  };
  CHECK(corners("palette_transparent.png").spec() == TensorSpec{{2, 3}, DType::i64});
  CHECK(has_values(corners("palette_transparent.png"), {0, 1, 2, 3, 4, 5}));
  CHECK(has_values(corners("grey.png"), {30, 200, 30, 0, 128, 255}));
  CHECK(has_same_bits(corners("grey16.png"), corners("grey.png") * 257));
  CHECK(has_values(corners("one_bit.png"), {0, 1, 0, 0, 1, 1}));
  CHECK_REFUSED(corners("plain.png"), "grey or has a palette");
  CHECK_REFUSED(corners("grey.jpg"), "must be a PNG");
}

TEST_CASE("a saved image loads again") {
  const TemporaryFolder folder;
  const auto again = [&](const std::string& name, const Tensor& image, int quality = 95) {
    save_image(folder / name, image, {.quality = quality});
    return load_image(folder / name);
  };
  const Tensor rgb = noise({5, 7, 3});
  CHECK(has_same_bits(again("a.PNG", to(rgb, simulated_gpu())), rgb));
  const Tensor grey = noise({5, 7, 1});
  CHECK(has_same_bits(again("a.png", squeeze(grey, 2)), broadcast_to(grey, {5, 7, 3})));
  CHECK(is_close(again("a.Jpeg", grey, 100), broadcast_to(grey, {5, 7, 3}), {.atol = 2}));
  CHECK(has_values(again("a.png", tensor<uint8_t>({0, 55, 255, 51}, {1, 1, 4})), {204, 215, 255}));
  const Tensor flat = broadcast_to(tensor<uint8_t>({200, 30, 90}), {9, 17, 3});
  CHECK(is_close(again("a.jpg", flat), flat, {.atol = 2}));

  CHECK_REFUSED(again("a.gif", rgb), "a.gif", ".png");
  CHECK_REFUSED(again("a.jpg", ones({2, 2, 3})), "must be u8");
  CHECK_REFUSED(again("a.jpg", noise({3, 5, 7})), "[3,5,7]");
  CHECK_REFUSED(again("a.jpg", noise({2, 2, 4})), "in a PNG");
  CHECK_REFUSED(again("a.jpg", rgb, 0), "quality is 0");
  CHECK_REFUSED(again("a.jpg", noise({1, 70000})), "a.jpg", "65500");
  CHECK(is_close(load_image(folder / "a.jpg"), flat, {.atol = 2}));
}

}  // namespace
}  // namespace spool::testing
