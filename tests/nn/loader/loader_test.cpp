#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <set>

#include "tests/nn/fixtures.h"
#include "tests/support/kernel_choice.h"

using namespace spool;
using namespace spool::testing;

namespace {

using Numbers = std::vector<int64_t>;

DataLoader ten_numbers(const LoaderOptions& options) {
  return {on_device(counting(10)), on_device(counting(10) * 2), options};
}

Numbers rest_of_epoch(DataLoader loader) {
  Numbers seen;
  for (auto [inputs, targets] : loader) {
    CHECK(inputs.device() == device_under_test());
    CHECK(has_same_bits(targets, inputs * 2));
    for (const int64_t number : inputs.to_vector<int64_t>()) seen.push_back(number);
  }
  return seen;
}

// The different images that augmenting `image` gives over 200 samples.
std::set<Numbers> augmented_forms(const Tensor& image, const Shape& batch, LoaderOptions options) {
  options.batch_size = batch[0];
  const Tensor images =
      DataLoader(on_device(broadcast_to(image, batch)), {}, options).next().inputs;
  CHECK(images.shape() == batch);
  CHECK(images.dtype() == image.dtype());
  std::set<Numbers> forms;
  for (int64_t i = 0; i < batch[0]; ++i) forms.insert(slice(images, i, i + 1).to_vector<int64_t>());
  return forms;
}

}  // namespace

TEST_CASE("a loader keeps or drops the last short batch") {
  DataLoader loader = ten_numbers({.batch_size = 4});
  CHECK(loader.batches_per_epoch() == 3);
  CHECK(rest_of_epoch(loader) == Numbers{0, 1, 2, 3, 4, 5, 6, 7, 8, 9});
  CHECK(loader.epoch() == 1);
  CHECK(loader.last_batch_size() == 2);
  CHECK(rest_of_epoch(ten_numbers({.batch_size = 4, .drop_last = true})).size() == 8);
  CHECK(rest_of_epoch(ten_numbers({.batch_size = INT64_MAX})).size() == 10);
}

TEST_CASE("shuffling visits each sample once, in an order that the seed and the epoch fix") {
  const LoaderOptions options{.batch_size = 4, .shuffle = true, .seed = 3};
  const DataLoader loader = ten_numbers(options);
  const Numbers first = rest_of_epoch(loader);
  const Numbers second = rest_of_epoch(loader);
  CHECK(std::ranges::is_permutation(first, counting(10).to_vector<int64_t>()));
  CHECK(std::ranges::is_permutation(first, second));
  CHECK(first != second);
  CHECK(first != rest_of_epoch(ten_numbers({.batch_size = 4, .shuffle = true, .seed = 4})));

  DataLoader late = ten_numbers(options);
  late.seek(4);
  CHECK(rest_of_epoch(late) == Numbers(second.begin() + 4, second.end()));
}

TEST_CASE("a loop after a break carries on") {
  DataLoader loader = ten_numbers({.batch_size = 4});
  for (const Batch& batch : loader) {
    if (min(batch.inputs).item() == 4) break;
  }
  CHECK(rest_of_epoch(loader) == Numbers{8, 9});
}

TEST_CASE("a loop over iterators ends with the epoch, whether or not it reads each batch") {
  DataLoader loader = ten_numbers({.batch_size = 5});
  for (const bool reads : {true, false, true}) {
    int rounds = 0;
    for (auto it = loader.begin(); it != loader.end() && rounds < 9; ++it, ++rounds) {
      if (reads) CHECK(min((*it).inputs).item() == 5 * rounds);
    }
    CHECK(rounds == 2);
  }
  CHECK(loader.epoch() == 3);
}

TEST_CASE("a loop heeds the moves of its loader") {
  DataLoader loader = ten_numbers({});
  Numbers seen;
  for (auto it = loader.begin(); it != loader.end(); ++it) {
    seen.push_back((*it).inputs.item<int64_t>());
    CHECK((*it).inputs.item<int64_t>() == seen.back());
    if (seen.size() == 3) loader.seek(1);
    if (seen.size() > 4) seen.push_back(loader.next().inputs.item<int64_t>());
  }
  CHECK(seen == Numbers{0, 1, 2, 1, 2, 3, 4, 5, 6, 7, 8, 9});
}

TEST_CASE("a target with the image's height and width moves with it") {
  const Tensor images = on_device(random_tensor({20, 10, 12, 1}, 1));
  const auto batch = [&](const Tensor& targets, int64_t max_shift = 2) {
    return DataLoader(images, targets, {.batch_size = 20, .flip = true, .max_shift = max_shift})
        .next();
  };
  for (const int64_t max_shift : {0, 2}) {
    for (const Ints& shape : {Ints{20, 10, 12}, Ints{20, 10, 12, 1}, Ints{20, 1, 10, 12}}) {
      const auto [moved, masks] = batch(reshape(images > 0, shape), max_shift);
      CHECK(!has_same_bits(moved, images));
      CHECK(has_same_bits(masks, reshape(moved > 0, shape)));
    }
  }
  const Tensor table = random_tensor({20, 3, 4}, 2);
  CHECK(has_same_bits(batch(table).targets, table));
  CHECK_REFUSED(batch(zeros({20, 5, 6, 1})), "[20,5,6,1]", "another scale");
  CHECK_REFUSED(batch(zeros({20, 3, 20, 24})), "another scale");
  CHECK_REFUSED(batch(zeros({20, 8, 10})), "another scale");
}

TEST_CASE("a reader may draw only from generators of its own") {
  const Generator captured(1);
  const Dropout dropout(new_store().root() / "dropout");
  const auto first = [](const std::function<Tensor(int64_t)>& draw) {
    const auto read = [&](int64_t index, const Generator&) { return Sample{draw(index)}; };
    return DataLoader(8, read, {.batch_size = 8}).next().inputs;
  };
  for (const int threads : {1, 4}) {
    with_threads(threads, [&] {
      CHECK_REFUSED(first([&](int64_t) { return captured.normal(3); }), "reader", "`random`");
      CHECK_REFUSED(first([&](int64_t) { return dropout(ones(3), Mode::train); }), "`random`");
      CHECK(first([](int64_t index) { return Generator(index).normal(3); }).numel() == 24);
    });
  }
  CHECK(has_same_bits(captured.normal(3), Generator(1).normal(3)));
}

TEST_CASE("flips and shifts give exactly the possible images") {
  CHECK(augmented_forms(tensor<uint8_t>({1, 2, 3, 4}, {1, 2, 2}), {200, 1, 2, 2}, {.flip = true}) ==
        std::set<Numbers>{{1, 2, 3, 4}, {3, 4, 1, 2}});
  CHECK(augmented_forms(tensor<float>({1, 2, 3, 4}, {2, 2}), {200, 2, 2}, {.max_shift = 1}) ==
        std::set<Numbers>{{0, 0, 0, 1},
                          {0, 0, 1, 2},
                          {0, 0, 2, 0},
                          {0, 1, 0, 3},
                          {1, 2, 3, 4},
                          {2, 0, 4, 0},
                          {0, 3, 0, 0},
                          {3, 4, 0, 0},
                          {4, 0, 0, 0}});
}

TEST_CASE("the ranks' parts make up the whole batch, augmentation and all") {
  const Tensor images = on_device(random_tensor({10, 3, 3, 2}, 1));
  const auto read = [&](int64_t index, const Generator& /*random*/) {
    return Sample{reshape(slice(images, index, index + 1), {3, 3, 2})};
  };
  LoaderOptions options{.batch_size = 4, .shuffle = true, .flip = true, .max_shift = 1};
  DataLoader whole(images, {}, options);
  options.ranks = 3;
  for (int position = 0; position < 6; ++position) {
    std::vector<Tensor> parts;
    for (options.rank = 0; options.rank < 3; ++options.rank) {
      DataLoader part =
          position < 3 ? DataLoader(images, {}, options) : DataLoader(10, read, options);
      part.seek(position);
      parts.push_back(part.next().inputs);
    }
    CHECK(has_same_bits(concat(parts, 0), whole.next().inputs));
  }
}

TEST_CASE("a user's data set gives the same batches on any number of threads") {
  const auto read = [](int64_t index, const Generator& random) {
    return Sample{random.normal(3), scalar(index)};
  };
  const auto batch_at = [&](int64_t position, int threads) {
    DataLoader loader(16, read, {.batch_size = 16, .device = device_under_test()});
    loader.seek(position);
    Batch batch;
    with_threads(threads, [&] { batch = loader.next(); });
    return batch;
  };
  const auto [inputs, targets] = batch_at(0, 1);
  CHECK(inputs.spec() == TensorSpec{{16, 3}, DType::f32, device_under_test()});
  CHECK(has_same_bits(targets, counting(16)));
  CHECK(!has_same_bits(slice(inputs, 0, 1), slice(inputs, 1, 2)));
  CHECK(has_same_bits(batch_at(0, 4).inputs, inputs));
  CHECK(!has_same_bits(batch_at(1, 1).inputs, inputs));
}

TEST_CASE("a user's samples are read in parallel") {
  std::mutex mutex;
  std::condition_variable arrival;
  int arrived = 0;
  const auto wait_for_the_other = [&](int64_t /*index*/, const Generator& /*random*/) {
    std::unique_lock lock(mutex);
    ++arrived;
    arrival.notify_all();
    return Sample{
        scalar(arrival.wait_for(lock, std::chrono::seconds(30), [&] { return arrived == 2; }))};
  };
  DataLoader loader(2, wait_for_the_other, {.batch_size = 2});
  with_threads(2, [&] { CHECK(has_values(loader.next().inputs, {1, 1})); });
}

TEST_CASE("a batch that fails is not skipped") {
  bool broken = true;
  const auto read = [&](int64_t index, const Generator& /*random*/) {
    if (broken && index == 1) throw Error("cat.png", "it is damaged");
    return Sample{scalar(index)};
  };
  DataLoader loader(4, read, {.batch_size = 2});
  CHECK_REFUSED(loader.next(), "cat.png");
  broken = false;
  CHECK(has_values(loader.next().inputs, {0, 1}));
}

TEST_CASE("bad data sets and loader options are refused") {
  CHECK_REFUSED(DataLoader(zeros({4, 2}), zeros(5)), "[4,2]", "[5]", "first dim");
  CHECK_REFUSED(DataLoader(zeros({0, 2}), {}), "samples is 0");
  CHECK_REFUSED(ten_numbers({.batch_size = 0}), "batch_size is 0");
  CHECK_REFUSED(ten_numbers({.batch_size = 11, .drop_last = true}), "drop_last", "10", "11");
  CHECK_REFUSED(ten_numbers({.rank = 2, .ranks = 2}), "rank 2");
  CHECK_REFUSED(ten_numbers({.flip = true}).next(), "flip", "images");
  CHECK_REFUSED(ten_numbers({}).seek(-1), "position -1");
  CHECK_REFUSED(DataLoader(zeros({2, 3, 8, 8}), {}, {.max_shift = 4}).next(), "max_shift", "NCHW");
  const auto ragged = [](int64_t index, const Generator&) { return Sample{zeros(index + 1)}; };
  CHECK_REFUSED(DataLoader(2, ragged, {.batch_size = 2}).next(), "sample 1 is f32[2]", "f32[1]");
}

TEST_CASE("a sample may have named inputs of any dtypes") {
  const Tensor images = random_tensor({6, 4, 4}, 1);
  const Batch all{
      images, counting(6), {{"mask", images > 0}, {"age", cast(counting(6), DType::u8)}}};
  std::vector<Sample> samples;
  for (int64_t i = 0; i < 6; ++i) {
    const auto row = [&](const Tensor& x) { return take(x, scalar(i)); };
    samples.push_back(
        {row(images), scalar(i), {{"mask", row(all["mask"])}, {"age", row(all["age"])}}});
  }
  const LoaderOptions options{.batch_size = 4,
                              .shuffle = true,
                              .flip = true,
                              .max_shift = 1,
                              .device = device_under_test()};
  for (const DataLoader& loader : {DataLoader(all, options), DataLoader(samples, options)}) {
    for (Batch batch : DataLoader(loader)) {
      auto& [inputs, targets] = batch;
      CHECK(&targets == &batch.targets);
      CHECK(has_same_bits(batch["mask"], inputs > 0));
      CHECK(has_same_bits(batch["age"], cast(targets, DType::u8)));
      CHECK(batch["age"].device() == device_under_test());
      CHECK_REFUSED(batch["name"], "no input named 'name'", "[age, mask]");
    }
  }
  const auto only_age = [](const Sample& sample, const Generator&) {
    return Sample{.named_inputs = {{"age", sample.named_inputs.at("age")}}};
  };
  CHECK(DataLoader(samples, only_age, {.rank = 1, .ranks = 2}).next()["age"].spec() ==
        TensorSpec{{0}, DType::u8});
  CHECK_REFUSED(DataLoader(samples, only_age, {.flip = true}).next(), "unnamed input");

  CHECK_REFUSED(DataLoader(Batch{.named_inputs = {{"a", zeros(2)}, {"b", zeros(3)}}}), "'b' [3]",
                "first dim");
  samples[1].named_inputs["age"] = scalar(1.0);
  CHECK_REFUSED(DataLoader(samples, {.batch_size = 2}).next(), "'age' of sample 1 is f64[]");
  samples[1].named_inputs.erase("age");
  CHECK_REFUSED(DataLoader(samples, {.batch_size = 2}).next(), "sample 1 is [mask]", "[age, mask]");
}
