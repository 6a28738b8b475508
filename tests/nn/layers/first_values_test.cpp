#include <algorithm>
#include <cmath>

#include "tests/nn/fixtures.h"

namespace spool::testing {
namespace {

std::map<std::string, Tensor> weights_drawn_by(const Init& init) {
  const Scope scope = new_store(0, DType::f64).root();
  const Conv conv(scope / 1, 12, 40, {.window = {3, 5}, .groups = 2, .init = init});
  const ConvTranspose transposed(scope / 2, 12, 40, {.window = {3, 5}, .groups = 2, .init = init});
  return {{"linear", Linear(scope / 0, 30, 70, {.init = init}).weight().value()},
          {"conv", conv.weight().value()},
          {"transposed", transposed.weight().value()},
          {"embedding", Embedding(scope / 3, 30, 70, {.init = init}).weight().value()}};
}

TEST_CASE("the Kaiming and Xavier initialisers have PyTorch's deviations in every layer") {
  const auto check = [](const Init& init, const Init& standard, int column, double gain = 1) {
    const auto unscaled = weights_drawn_by(standard);
    for (const auto& [name, weight] : weights_drawn_by(init)) {
      const double deviation = recipe_value("fans/" + name).to_vector<double>()[column];
      CHECK(is_close(weight, unscaled.at(name) * deviation * gain));
    }
  };
  const Init normal = Init::normal(0, 1);
  const Init uniform = Init::uniform(-std::numbers::sqrt3, std::numbers::sqrt3);
  check(Init::kaiming_normal(), normal, 0);
  check(Init::kaiming_normal(Fan::out), normal, 1);
  check(Init::xavier_normal(), normal, 2);
  check(Init::kaiming_uniform(), uniform, 0);
  check(Init::kaiming_uniform(Fan::out, 1), uniform, 1, std::sqrt(0.5));
  check(Init::xavier_uniform(3), uniform, 2, 3);
}

TEST_CASE("a truncated normal has PyTorch's deciles, and the same bits on every device") {
  const auto check = [](const std::string& name, const Init& init, double low, double high) {
    CAPTURE(name);
    const Tensor drawn = new_store().root().parameter("w", {200, 300}, init).value();
    CHECK(has_same_bits(drawn, ParameterStore().root().parameter("w", {200, 300}, init).value()));
    CHECK(min(drawn).item() >= static_cast<float>(low));
    CHECK(max(drawn).item() <= static_cast<float>(high));
    double share = 0;
    // A share of 60,000 draws has a standard error of at most 0.002.
    for (const double decile : recipe_value("truncated/" + name).to_vector<double>()) {
      CHECK(std::abs(mean(cast(drawn < decile, DType::f64)).item() - (share += 0.1)) < 0.008);
    }
  };
  check("two", Init::truncated_normal(1, 2), -3, 5);
  check("half", Init::truncated_normal(1, 2, 1, INFINITY), 1, INFINITY);
  check("narrow", Init::truncated_normal(1, 2, 0.9, 2.8), 0.9, 2.8);

  const Scope scope = new_store().root();
  CHECK(has_values(scope.parameter("a", 2, Init::truncated_normal(3, 0)).value(), {3, 3}));
  CHECK(has_values(scope.parameter("b", 2, Init::truncated_normal(3, 9, 3, 3)).value(), {3, 3}));
  CHECK(scope.parameter("c", {0, 2}, Init::truncated_normal(0, 1)).value().numel() == 0);
  CHECK(scope.parameter("d", {0, 2}, Init::kaiming_normal()).value().numel() == 0);
}

TEST_CASE("an initialiser for the weight or the bias leaves the other as it was") {
  const auto layer = [](const LinearLayerOptions& options) {
    const ParameterStore store = new_store();
    const Linear linear(store.root(), 1, 2, options);
    return store.values();
  };
  const Tensor sevens = full({1, 2}, 7);
  CHECK(have_same_bits(layer({.init = Init::constant(7)}),
                       {{"weight", sevens}, {"bias", layer({}).at("bias")}}));
  CHECK(have_same_bits(layer({.bias_init = Init::constant(7)}),
                       {{"weight", layer({}).at("weight")}, {"bias", flatten(sevens)}}));
}

}  // namespace
}  // namespace spool::testing
