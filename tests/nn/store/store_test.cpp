#include <atomic>
#include <thread>

#include "tests/nn/fixtures.h"

using namespace spool;
using namespace spool::testing;

namespace {

std::string joined_names(const std::vector<Parameter>& parameters) {
  std::string names;
  for (const Parameter& parameter : parameters) names += parameter.name() + ' ';
  return names;
}

Tensor drawn(const ParameterStore& store, const char* name) {
  return store.root().parameter(name, 8, Init::normal(0, 1)).value();
}

}  // namespace

TEST_CASE("a first value follows from the seed and the name alone") {
  const ParameterStore busy = new_store(1);
  const Tensor other = drawn(busy, "other");
  const Tensor w = drawn(busy, "w");
  CHECK(w.device() == device_under_test());
  CHECK(has_same_bits(drawn(ParameterStore({.seed = 1, .stream = 5}), "w"), w));
  CHECK(has_same_bits(cast(drawn(new_store(1, DType::f64), "w"), DType::f32), w));
  CHECK(!has_same_bits(drawn(new_store(2), "w"), w));
  CHECK(!has_same_bits(other, w));
}

TEST_CASE("Init takes a Generator's arguments") {
  const Scope scope = new_store().root();
  const Tensor even = scope.parameter("even", 1000, Init::uniform(2, 3)).value();
  CHECK(has_values(stack({min(even), max(even)}), {2, 3}, {.atol = 0.02}));
  const Tensor bell = scope.parameter("bell", 1000, Init::normal(5, 0.1)).value();
  CHECK(has_values(stack({mean(bell), sqrt(variance(bell))}), {5, 0.1}, {.atol = 0.02}));
}

TEST_CASE("stores that differ in their stream draw different noise") {
  const auto noise = [](int stream) {
    return ParameterStore({.stream = stream}).root().generator("noise").uniform(8);
  };
  CHECK(has_same_bits(noise(1), noise(1)));
  CHECK(!has_same_bits(noise(0), noise(1)));
}

TEST_CASE("prefixes pick whole path segments") {
  ParameterStore store = new_store();
  const Linear stem(store.root() / "stem", 1, 1);
  const BatchNorm norm(store.root() / "stem2" / 0, 1);
  CHECK(joined_names(store.trainable("stem")) == "stem.weight stem.bias ");
  store.freeze("stem");
  CHECK(joined_names(store.trainable()) == "stem2.0.weight stem2.0.bias ");
  store.freeze();
  store.unfreeze("stem.bias");
  CHECK(joined_names(store.trainable()) == "stem.bias ");
  CHECK(store.at("stem2.0.running_var") == norm.running_var());
  CHECK_REFUSED(store.freeze("ste"), "'ste'", "summary()");
  CHECK_REFUSED(store.at("stem"), "no entry 'stem'");
}

TEST_CASE("a prefix picks in the order of making, and passes names that sort between its own") {
  ParameterStore store = new_store();
  for (const char* name : {"a.z", "a-b", "a", "a.b", "a0"}) store.root().parameter(name, ones(1));
  CHECK(joined_names(store.trainable("a")) == "a.z a a.b ");
  store.freeze("a.");
  CHECK(joined_names(store.trainable("a")) == "a ");
}

TEST_CASE("threads may build, freeze and read one store at once") {
  ParameterStore store;
  std::atomic<int> winners = 0;
  std::vector<std::thread> threads(4);
  for (int i = 0; i < 4; ++i) {
    threads[i] = std::thread([&, i] {
      for (int j = 0; j < 200; ++j) {
        const Linear layer(store.root() / i / j, 1, 1);
        store.freeze(layer.weight().name());
        winners += !throws_naming([&] { (store.root() / "shared").generator(std::to_string(j)); },
                                  {"already"});
        if (j % 50 == 0) store.summary();
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  CHECK(winners == 200);
  CHECK(store.values().size() == 1800);
  CHECK(store.trainable().size() == 800);
}

TEST_CASE("what a temporary gives outlives it") {
  const auto& path = (new_store().root() / "a name too long to lie in the string itself").path();
  const auto& options = new_store(7).options();
  const auto& x = TensorMap{{"x", ones(2)}}.at("x");
  const auto& y = TensorMap{{"y", full(2, 3)}}["y"];
  CHECK(path == "a name too long to lie in the string itself");
  CHECK(options.seed == 7);
  CHECK(has_values(x + y, {4, 4}));
}

TEST_CASE("bad entries are refused") {
  const Scope scope = new_store().root();
  const Linear first(scope / "head", 1, 1);
  CHECK_REFUSED(Linear(scope / "head", 1, 1), "head.weight", "already");
  CHECK_REFUSED(scope / "a..b", "'a..b'", "empty part");
  CHECK_REFUSED(scope / "t\xEAte", R"('t\xEAte')", "UTF-8");
  CHECK_REFUSED(scope.generator(std::string("a\0b", 3)), "NUL");
  CHECK_REFUSED(scope.parameter("__metadata__", ones(1)), "reserves");
  CHECK((scope / "tête").path() == "tête");
  CHECK_REFUSED(scope.parameter("count", scalar(1)), "count", ".trainable = false");
  CHECK_REFUSED(ParameterStore({.dtype = DType::f16}), "f32 or f64", "f16");
}

TEST_CASE("loading lists every mismatch and changes nothing") {
  ParameterStore store = new_store();
  const BatchNorm norm(store.root(), 2);
  const TensorMap before = store.values();
  CHECK_REFUSED(store.load({{"weight", full(2, 7)},
                            {"bias", ones(3)},
                            {"running_mean", ones(2, {.dtype = DType::f64})},
                            {"extra", ones(1)}}),
                "4 mismatches", "'bias' is f32[3] but should be f32[2]", "'running_mean' is f64[2]",
                "'running_var' is missing", "'extra' is unexpected");
  CHECK(have_same_bits(store.values(), before));

  TensorMap values = before;
  values["weight"] = full(2, 7);
  store.load(values);
  CHECK(have_same_bits(store.values(), values));
  CHECK(norm.weight().value().device() == device_under_test());
}

TEST_CASE("the summary lists entries and totals") {
  ParameterStore store;
  const Linear head(store.root() / "head", 100, 20);
  store.root().parameter("seen", scalar(0), {.trainable = false});
  store.freeze("head.bias");
  CHECK(store.summary() ==
        "name         shape             values  kind\n"
        "head.weight  f32[100,20]        2,000  trainable\n"
        "head.bias    f32[20]               20  frozen\n"
        "seen         i32[]                  1  state\n"
        "2,000 trainable, 20 frozen and 1 state values in 8,084 bytes\n");
}
