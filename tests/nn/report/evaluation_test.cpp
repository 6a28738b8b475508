#include <cmath>

#include "tests/nn/fixtures.h"

namespace spool::testing::evaluation {
namespace {

Tensor scores_of(const std::vector<float>& values, const Shape& shape) {
  return on_device(tensor(values, shape));
}
Tensor labels_of(const std::vector<int64_t>& values) { return on_device(tensor(values)); }

/// Whole numbers from 0 to `count` - 1.
Tensor random_whole(const Shape& shape, uint64_t seed, int count, DType dtype) {
  return on_device(cast(floor(random_tensor(shape, seed, DType::f64, 0, count)), dtype));
}

TEST_CASE("accuracy counts the labels among the best scores, where the lower class wins a tie") {
  const Tensor scores = scores_of({1, 3, 2, 5, 5, 5, 0, 1, 2, NAN, 0, 0, 5, 5, 5}, {5, 3});
  const Tensor labels = labels_of({1, 1, 0, -100, 0});
  for (const int k : {1, 2, 3}) {
    Accuracy accuracy({.top_k = k, .ignore_index = -100});
    accuracy.add(scores, labels);
    CHECK(accuracy.correct() == k + 1);
    CHECK(accuracy.count() == 4);
    CHECK(accuracy.value() == (k + 1) / 4.0);
  }
  ConfusionMatrix confusion(3, {.ignore_index = -100});
  confusion.add(scores, labels);
  CHECK(is_close(confusion.counts(), tensor<int64_t>({1, 0, 1, 1, 1, 0, 0, 0, 0}, {3, 3})));
  CHECK(confusion.accuracy() == 0.5);
}

TEST_CASE("guessed classes stand in for scores, and a copy goes on by itself") {
  const Tensor guesses = scores_of({-1, 2, 3, -4}, {4}) > 0;
  const Tensor labels = labels_of({0, 1, 0, 0});
  Accuracy accuracy;
  accuracy.add(guesses, labels > 0);
  CHECK(accuracy.value() == 0.75);
  ConfusionMatrix confusion(2);
  confusion.add(guesses, labels);
  ConfusionMatrix copy = confusion;
  ConfusionMatrix resumed(confusion.counts());
  copy.add(labels, labels);
  resumed.add(labels, labels);
  CHECK(has_values(confusion.counts(), {2, 1, 0, 1}));
  CHECK(has_values(copy.counts(), {5, 1, 0, 2}));
  CHECK(is_close(resumed.counts(), copy.counts()));
}

TEST_CASE("a segmentation's measures depend on neither its batches, its layout nor its device") {
  const Tensor scores = random_whole({6, 5, 3, 4}, 1, 3, DType::f32);
  const Tensor labels = random_whole({6, 5, 3}, 2, 5, DType::u8);
  Accuracy whole({.top_k = 2, .ignore_index = 4});
  ConfusionMatrix whole_matrix(4, {.ignore_index = 4});
  whole.add(scores, labels);
  whole_matrix.add(scores, labels);
  Accuracy parts({.top_k = 2, .ignore_index = 4, .class_axis = 1});
  ConfusionMatrix parts_matrix(4, {.ignore_index = 4, .class_axis = 1});
  for (const auto& [from, until] : {std::pair{4, 6}, {0, 0}, {0, 1}, {1, 4}}) {
    const Device device = from == 1 ? Device::cpu() : device_under_test();
    const Tensor first = to(transpose(slice(scores, from, until), {0, 3, 1, 2}), device);
    parts.add(first, to(slice(labels, from, until), device));
    parts_matrix.add(first, to(slice(labels, from, until), device));
  }
  CHECK(whole.count() == sum(labels < 4).item<int64_t>());
  CHECK(parts.value() == whole.value());
  CHECK(is_close(parts_matrix.counts(), whole_matrix.counts()));
  CHECK(whole_matrix.accuracy() < whole.value());
}

TEST_CASE("AUC is the share of pairs in the right order, however they were batched") {
  RocAuc small;
  small.add(scores_of({0.1F, 0.4F, 0.35F, 0.8F}, {4}), labels_of({0, 0, 1, 1}));
  CHECK(small.value() == 0.75);

  const Tensor labels = random_whole({200}, 1, 3, DType::f32);
  const Tensor scores =
      where(equal(labels, 2), NAN, log(random_whole({200}, 2, 9, DType::f32) + labels));
  const Tensor pairs = logical_and(unsqueeze(equal(labels, 1), 1), equal(labels, 0));
  const auto among_pairs = [&](const Tensor& holds) {
    return sum(logical_and(pairs, holds)).item();
  };
  const Tensor column = unsqueeze(scores, 1);
  const double wins = among_pairs(column > scores) + among_pairs(equal(column, scores)) / 2;
  for (const int batch : {200, 7}) {
    RocAuc auc({.ignore_index = 2});
    for (int i = 0; i < 200; i += batch) {
      auc.add(slice(scores, i, i + batch), slice(labels, i, i + batch));
    }
    CHECK(auc.value() == wins / sum(pairs).item());
  }
}

TEST_CASE("a measure refuses what would make it meaningless") {
  const Tensor labels = labels_of({0, 1});
  const auto accuracy_of = [](const Tensor& scores, const Tensor& truth, int k = 1) {
    Accuracy accuracy({.top_k = k});
    accuracy.add(scores, truth);
    return accuracy.value();
  };
  const Tensor scores = scores_of({1, 2, 3, 4}, {2, 2});
  CHECK_REFUSED(Accuracy().value(), "Accuracy", "no sample");
  CHECK_REFUSED(Accuracy({.top_k = 0}), "top_k");
  for (const int k : {1, 2}) {
    CHECK_REFUSED(accuracy_of(scores_of({1, 2, 3, NAN}, {2, 2}), labels, k), "Accuracy", "NaN");
  }
  CHECK_REFUSED(accuracy_of(scores, labels_of({0, 2})), "Accuracy", "label 2");
  CHECK_REFUSED(accuracy_of(labels, labels_of({0, -100})), "label -100");
  CHECK_REFUSED(accuracy_of(scores, labels, 3), "2 classes", "top_k");
  CHECK_REFUSED(accuracy_of(scores, labels_of({0, 1, 1})), "[2,2]", "[3]");
  CHECK_REFUSED(accuracy_of(scores_of({1, 2}, {2}), labels), "class axis");
  CHECK_REFUSED(accuracy_of(scores_of({1, 2}, {2, 1}), labels), "at least 2");
  CHECK_REFUSED(ConfusionMatrix(3).accuracy(), "ConfusionMatrix", "no sample");
  CHECK_REFUSED(ConfusionMatrix(3).add(scores, labels), "ConfusionMatrix", "3 classes");
  CHECK_REFUSED(ConfusionMatrix(0), "classes");
  CHECK_REFUSED(ConfusionMatrix(scores), "i64");
  CHECK_REFUSED(RocAuc().add(scores, labels), "RocAuc", "[2,2]");
}

TEST_CASE("a refused batch adds nothing") {
  ConfusionMatrix confusion(2);
  CHECK_REFUSED(confusion.add(tensor<int64_t>({0, 2}), tensor<int64_t>({0, 0})), "guess 2");
  CHECK(has_values(confusion.counts(), {0, 0, 0, 0}));
  RocAuc auc;
  auc.add(scores_of({1}, {1}), labels_of({0}));
  CHECK_REFUSED(auc.add(scores_of({1, NAN}, {2}), labels_of({1, 1})), "RocAuc", "position 1",
                "NaN");
  CHECK_REFUSED(auc.add(scores_of({1, 2}, {2}), labels_of({1, -1})), "label -1");
  CHECK_REFUSED(auc.value(), "both classes", "1 samples of label 0 and 0 of label 1");
}

TEST_CASE("a batch that a device refuses late adds nothing either") {
  const Tensor good = scores_of({1, 0, 0, 1}, {2, 2});
  const Tensor labels = labels_of({0, 1});
  Accuracy accuracy;
  ConfusionMatrix confusion(2);
  accuracy.add(good, labels);
  confusion.add(good, labels);
  const auto refuse = [](auto& measure, const Tensor& scores, const Tensor& truth,
                         const char* why) {
    CHECK_REFUSED((measure.add(scores, truth), synchronize(device_under_test())), why);
  };
  for (const auto& [scores, truth, why] :
       {std::tuple{scores_of({1, 0, NAN, 0}, {2, 2}), labels, "NaN"},
        {good, labels_of({0, 7}), "label 7"},
        {good, labels_of({0, -1}), "label -1"},
        {good, scores_of({0, 0.5F}, {2}), "whole"},
        {good, scores_of({0, NAN}, {2}), "label"},
        {labels_of({0, -1}), labels, "guess -1"}}) {
    refuse(accuracy, scores, truth, why);
    refuse(confusion, scores, truth, why);
  }
  CHECK(accuracy.count() == 2);
  CHECK(accuracy.correct() == 2);
  CHECK(has_values(confusion.counts(), {1, 0, 0, 1}));
}

TEST_CASE("a measure counts once under recompute, and keeps its batches when vmap is refused") {
  const Tensor labels = scores_of({0, 1}, {2});
  Accuracy accuracy;
  ConfusionMatrix confusion(2);
  RocAuc auc;
  auc.add(scores_of({5}, {1}), labels_of({0}));
  Tape tape;
  const Tensor x = tape.watch(scores_of({1, 2}, {2}));
  const Function f = recompute([&](const Tensor& logits) {
    accuracy.add(logits > 0, labels);
    confusion.add(logits > 0, labels);
    auc.add(logits, labels);
    return logits * logits;
  });
  tape.gradient(sum(f(x)));
  CHECK(auc.value() == 0.5);

  const auto mapped = [&](const std::function<void(const Tensor&)>& use) {
    vmap([&](const Tensor& row) { return use(row), row; })(scores_of({1, 2, 3, 4}, {2, 2}));
  };
  CHECK_REFUSED(mapped([&](const Tensor& row) { accuracy.add(row > 0, labels); }), "vmap");
  CHECK_REFUSED(mapped([&](const Tensor& row) { confusion.add(row > 0, labels); }), "vmap");
  CHECK(accuracy.count() == 2);
  CHECK(accuracy.correct() == 1);
  CHECK(has_values(confusion.counts(), {0, 1, 0, 1}));

  Metrics metrics;
  CHECK_REFUSED(mapped([&](const Tensor& row) { metrics.record("loss", 0, sum(row)); }), "vmap");
  metrics.record("loss", 1, 2.0);
  CHECK(metrics.at("loss") == std::map<int64_t, double>{{1, 2}});

  ParameterStore store = new_store();
  const Parameter a = store.root().parameter("a", 2, Init::constant(7));
  store.root().parameter("b", 2, Init::constant(7));
  CHECK_REFUSED(mapped([&](const Tensor& row) { store.load({{"a", labels}, {"b", row}}); }),
                "vmap");
  CHECK(has_values(a.value(), {7, 7}));
}

TEST_CASE("a confusion matrix adds in place, and leaves the counts that it gave as they were") {
  const Tensor labels = tensor<int64_t>({0, 1});
  ConfusionMatrix confusion(100);
  const Tensor before = confusion.counts();
  confusion.add(labels, labels);
  Tensor after = confusion.counts();
  const int64_t* cells = after.values<int64_t>().data();
  after = {};
  confusion.add(labels, labels * 0);
  after = confusion.counts();
  CHECK(after.values<int64_t>().data() == cells);
  CHECK(sum(before).item() == 0);
  CHECK(ConfusionMatrix(after).accuracy() == 0.75);
  CHECK_REFUSED(ConfusionMatrix(3, {.top_k = 2}), "top_k");
}

}  // namespace
}  // namespace spool::testing::evaluation
