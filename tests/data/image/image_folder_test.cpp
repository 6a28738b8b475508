#include <set>

#include "tests/data/pictures.h"
#include "tests/support/kernel_choice.h"

namespace spool::testing {
namespace {

namespace fs = std::filesystem;
using Strings = std::vector<std::string>;

struct Pictures : TemporaryFolder {
  explicit Pictures(const Strings& names) {
    for (const std::string& name : names) {
      fs::copy(image_fixture("plain.png"), with_folders(*this / name));
    }
  }

  Strings names_in(const ImageFolder& folder) const {
    Strings names(folder.size());
    for (int64_t i = 0; i < folder.size(); ++i) names[i] = folder.path(i).substr(path().size() + 1);
    return names;
  }
};

TEST_CASE("classes and files are in the order of their bytes, on every system") {
  const Pictures pictures({"b/2.png", "b/10.JPG", "b/more/x.jfif", "a/download", "Z/1.png",
                           "e\u0301/1.png", "f/1.png"});
  const ImageFolder folder(pictures.path());
  CHECK(folder.classes() == Strings{"Z", "a", "b", "f", "\u00E9"});
  CHECK(pictures.names_in(folder) == Strings{"Z/1.png", "a/download", "b/10.JPG", "b/2.png",
                                             "b/more/x.jfif", "f/1.png", "e\u0301/1.png"});
  CHECK(has_values(folder.labels(), {0, 1, 2, 2, 2, 3, 4}));
  const auto [image, label] = folder[5];
  CHECK(image.shape() == Shape{16, 24, 3});
  CHECK(has_same_bits(label, scalar<int64_t>(3)));
  CHECK(DataLoader(folder, {.batch_size = 4}).next().inputs.shape() == Shape{4, 16, 24, 3});
  CHECK_REFUSED(folder[7], "index 7");
}

TEST_CASE("clutter is passed over, and a picture that cannot be used is reported") {
  const Pictures pictures(
      {"a/1.png", "a/._1.png", ".ipynb_checkpoints/1.png", "__MACOSX/a/1.png", "a/@eaDir/1.png"});
  for (const char* name : {"a/Thumbs.db", "a/Icon\r", "Desktop.ini", "a/notes.txt"})
    write_file(pictures / name, "text");
  const ImageFolder tidy(pictures.path());
  CHECK(pictures.names_in(tidy) == Strings{"a/1.png"});
  CHECK(tidy.skipped() == Strings{pictures / "a/notes.txt: is no JPEG or PNG"});

  write_file(pictures / "a/2.jpg", "RIFF....WEBPVP8 ");
  write_file(pictures / "a/3.jpg", "");
  write_file(pictures / "a/4.CR3", "a raw file");
  fs::create_symlink("absent", pictures / "a/5.png");
  fs::copy(pictures / "a/1.png", pictures / "loose.png");
  CHECK_REFUSED(ImageFolder(pictures.path()), "5 of its pictures", "2.jpg: is WebP",
                "3.jpg: is empty", "4.CR3", "5.png: cannot be read", "loose.png: is in no class",
                "skip_unusable");
  const ImageFolder rest(pictures.path(), {.skip_unusable = true});
  CHECK(rest.size() == 1);
  CHECK(rest.skipped().size() == 6);
}

TEST_CASE("a folder that would give wrong labels is refused") {
  const Pictures pictures({"a/1.png", "c/1.png"});
  CHECK(has_values(ImageFolder(pictures.path(), {.classes = {"c", "b", "a"}}).labels(), {2, 0}));
  CHECK_REFUSED(ImageFolder(pictures.path(), {.classes = {"a", "b"}}), "/c: is none of", "'b'");
  CHECK_REFUSED(ImageFolder(pictures.path(), {.classes = {"a", "c", "a"}}), "'a' is given twice");
  CHECK_REFUSED(ImageFolder(pictures / "a"), "a subfolder of pictures for each class");
  CHECK_REFUSED(ImageFolder(pictures / "absent"), "absent", "No such file");
  fs::create_directory_symlink("elsewhere", pictures / "b");
  CHECK_REFUSED(ImageFolder(pictures.path()), "/b: is a link to nothing");
  fs::remove(pictures / "b");
  fs::create_directory(pictures / "b");
  CHECK_REFUSED(ImageFolder(pictures.path()), "/b: holds no JPEG or PNG");
  fs::create_directory_symlink("../a", pictures / "b/linked");
  CHECK(ImageFolder(pictures.path()).size() == 3);
  fs::create_directory_symlink("..", pictures / "b/up");
  CHECK_REFUSED(ImageFolder(pictures.path()), "up: is a link to a folder that holds it");
}

TEST_CASE("a split takes its share of each class, as the seed says") {
  Strings names = {"one/0.png", "two/0.png", "two/1.png"};
  for (int i = 0; i < 40; ++i)
    names.push_back((i < 30 ? "many/" : "some/") + std::to_string(i) + ".png");
  const Pictures pictures(names);
  const ImageFolder folder(pictures.path());
  const auto [rest, held_out] = folder.split(0.2, 1);
  CHECK(has_values(sum(one_hot(held_out.labels(), 4), {0}), {6, 0, 2, 1}));
  CHECK(rest.classes() == folder.classes());
  std::multiset<std::string> both;
  for (const ImageFolder& part : {rest, held_out}) {
    for (const std::string& name : pictures.names_in(part)) both.insert(name);
  }
  CHECK(both == std::multiset(names.begin(), names.end()));
  CHECK(pictures.names_in(folder.split(0.2, 1).second) == pictures.names_in(held_out));
  CHECK(pictures.names_in(folder.split(0.2, 2).second) != pictures.names_in(held_out));
  CHECK_REFUSED(folder.split(1), "(0, 1)");
}

TEST_CASE("a crop that is taken while decoding has the same bits") {
  const Pictures pictures({"a/plain.png"});
  for (const std::string name :
       {"noise_422_restarts", "noise_420_progressive", "cmyk", "orientation6"}) {
    fs::copy(image_fixture(name + ".jpg"), pictures / ("a/" + name));
  }
  for (const Shape& shape : {Shape{75, 101, 3}, Shape{40, 33}, Shape{3, 70, 3}, Shape{1, 1, 3}}) {
    save_image(pictures / ("a/" + to_string(shape) + ".jpg"), noise(shape));
  }
  const ImageFolder folder(pictures.path());
  for (int64_t index = 0; index < folder.size(); ++index) {
    const Sample whole = folder[index];
    for (uint64_t seed = 0; seed < 150; ++seed) {
      INFO(folder.path(index), " with seed ", seed);
      const RandomCropOptions options{.scale = {0.001, seed % 2 ? 1 : 0.05}};
      REQUIRE(has_same_bits(random_resized_crop(folder, index, 32, Generator(seed), options).input,
                            random_resized_crop(whole, 32, Generator(seed), options).input));
    }
  }
  const std::string bytes = read_file(pictures / "a/[75,101,3].jpg");
  write_file(folder.path(0), bytes.substr(0, bytes.size() - 1));
  for (uint64_t seed = 0; seed < 20; ++seed) {
    CHECK_REFUSED(random_resized_crop(folder, 0, 8, Generator(seed)), folder.path(0), "truncated");
  }
}

TEST_CASE("training on augmented pictures resumes to the bit, on any number of threads") {
  const TemporaryFolder pictures;
  for (int i = 0; i < 10; ++i) {
    const std::string name = "all/" + std::to_string(i % 2) + '/' + std::to_string(i) + ".jpg";
    save_image(with_folders(pictures / name), noise({20 + i, 30 - i, 3}, i));
  }
  const auto augment = [](Sample sample, const Generator& random) {
    sample = random_flip(random_resized_crop(sample, 8, random), random);
    sample = color_jitter(sample, random, {.brightness = 0.3, .contrast = 0.3, .hue = 0.1});
    return cutout(normalize_image(sample), 3, random);
  };
  const auto train = [&](int64_t steps, int64_t read_ahead, bool resumes) {
    ParameterStore store;
    const Linear head(store.root(), 8 * 8 * 3, 2);
    Adam optimizer;
    DataLoader loader(ImageFolder(pictures / "all"), augment,
                      {.batch_size = 3, .shuffle = true, .read_ahead = read_ahead});
    const CheckpointOptions run{.optimizers = {optimizer}, .loaders = {loader}};
    if (resumes) load_checkpoint(pictures / "run", store, run);
    const Function step = compile([&](const Tensor& images, const Tensor& labels) {
      Tape tape(store.trainable());
      optimizer.step(tape.gradient(cross_entropy(head(flatten(images, 1)), labels)));
    });
    while (optimizer.steps() < steps) {
      const auto [images, labels] = loader.next();
      step(images, labels);
    }
    save_checkpoint(pictures / "run", store, run);
    return store.values();
  };
  const TensorMap unbroken = train(11, 0, false);
  with_threads(3, [&] { train(5, 2, false); });
  with_threads(1, [&] { CHECK(have_same_bits(train(11, 3, true), unbroken)); });

  write_file(pictures / "all/1/3.jpg", read_file(pictures / "all/1/3.jpg").substr(0, 700));
  CHECK_REFUSED(train(11, 2, false), "sample 6", "3.jpg", "truncated");
}

}  // namespace
}  // namespace spool::testing
