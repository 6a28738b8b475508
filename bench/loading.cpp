// Spool's side of bench/peers/loading.py. It prints the seconds that one load takes.
#include <spool/data.h>

#include <CLI/CLI.hpp>
#include <chrono>
#include <cstdio>

using namespace spool;

namespace {

void print_seconds(const std::function<void()>& action) {
  const auto start = std::chrono::steady_clock::now();
  action();
  std::printf("%f\n",
              std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
}

void time_epoch(const std::string& folder, bool jitters, bool decodes_whole) {
  const ImageFolder pictures(folder);
  const auto read = [&](int64_t index, const Generator& random) {
    const Sample sample =
        random_flip(decodes_whole ? random_resized_crop(pictures[index], 224, random)
                                  : random_resized_crop(pictures, index, 224, random),
                    random);
    const JitterOptions jitter{.brightness = 0.4, .contrast = 0.4, .saturation = 0.4, .hue = 0.1};
    return normalize_image(jitters ? color_jitter(sample, random, jitter) : sample);
  };
  DataLoader loader(pictures.size(), read, {.batch_size = 64, .shuffle = true});
  const auto epoch = [&] {
    for (int64_t i = 0; i < loader.batches_per_epoch(); ++i) loader.next();
  };
  epoch();  // The peers' workers are warm too.
  print_seconds(epoch);
}

}  // namespace

int main(int argc, char** argv) try {
  CLI::App app("Times an epoch of augmented pictures, or the loading of a table.");
  std::string pictures;
  std::string table;
  bool jitters = false;
  bool decodes_whole = false;
  bool is_again = false;
  app.add_option("--pictures", pictures, "A folder with a subfolder for each class");
  app.add_flag("--jitter", jitters, "Also change the pictures' colours");
  app.add_flag("--whole", decodes_whole, "Decode each picture whole, and then crop it");
  app.add_option("--table", table, "A CSV file of numbers");
  app.add_flag("--again", is_again, "Time a second load");
  CLI11_PARSE(app, argc, argv);
  if (!pictures.empty()) time_epoch(pictures, jitters, decodes_whole);
  if (!table.empty()) {
    if (is_again) load_csv(table);
    print_seconds([&] { load_csv(table); });
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
