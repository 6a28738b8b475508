// Measures `check_gradients` on right rules and planted wrong ones. SPOOL_PLANTED_SEED sets the
// seed, and prints the counts.
#include "tests/registry/planted.h"

#include <fmt/format.h>

#include <cmath>
#include <cstdlib>
#include <map>
#include <set>

#include "tests/support/check.h"
#include "tests/support/dice.h"
#include "tests/support/op_samples.h"

namespace spool::testing {
namespace {

constexpr std::array fault_names = {"Right rule", "Flipped sign", "Factor of 1.01",
                                    "Transpose",  "Dropped term", "Ignored cotangent"};

/// By comparing the two rules in f64, with no differences. A transposed vector is the same vector,
/// and no factor changes a gradient of zero.
bool changes_the_gradient(const Function& right, const Function& wrong,
                          const std::vector<Tensor>& inputs) {
  std::vector<Tensor> cotangents;
  for (const Tensor& y : right(inputs)) {
    cotangents.push_back(is_floating(y.dtype()) ? random_tensor(y.shape(), 1, y.dtype())
                                                : Tensor());
  }
  const std::vector<Tensor> expected = vjp(right, inputs).second(cotangents);
  const std::vector<Tensor> actual = vjp(wrong, inputs).second(cotangents);
  double size = 0;
  double change = 0;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    size += sum(abs(expected[i])).item();
    change += sum(abs(actual[i] - expected[i])).item();
  }
  return change > 1e-12 * size;
}

class Census {
 public:
  /// A brief census tries each case at one scale, and a full one at five.
  explicit Census(bool full) : full_(full) {}

  void add_ops() {
    for (const OpSample& sample : all_op_samples()) {
      // The simulator is slow, so other devices take a part of the samples.
      if (!device_under_test().is_cpu() && (sample.cpu_only || !dice_.one_in(8))) continue;
      INFO(sample.label);
      add("Ops", [&](const Plant& plant) { return planted(sample.f, plant); }, sample.inputs);
    }
  }

  void add_nets(int count) {
    for (int round = 0; round < count; ++round) {
      for (const PlantedNet& net : planted_nets(seed_ * count + round)) {
        INFO(net.label, ", round ", round);
        add("Nets", net.loss, net.inputs);
      }
    }
  }

  void print_if_asked() const {
    if (!given_seed_) return;
    fmt::print("| In | Dtype | Rule | `passed` | `wrong` | `inconclusive` | `not_smooth` |\n");
    for (const auto& [row, counts] : counts_) {
      const auto& [family, dtype, fault] = row;
      fmt::print("| {} | {} | {} | {} | {} | {} | {} |\n", family, to_string(dtype),
                 fault_names[static_cast<int>(fault)], counts.count(GradientVerdict::passed),
                 counts.count(GradientVerdict::wrong), counts.count(GradientVerdict::inconclusive),
                 counts.count(GradientVerdict::not_smooth));
    }
  }

 private:
  void add(const std::string& family, const std::function<Function(const Plant&)>& with_plant,
           const std::vector<Tensor>& inputs) {
    for (std::size_t fault = 0; fault < fault_names.size(); ++fault) {
      const int64_t only_power = 3 * dice_.between(-2, 2);
      for (int power = -6; power <= 6; power += 3) {
        if (!full_ && power != only_power) continue;
        const Plant plant{static_cast<Fault>(fault), dice_.between(0, 999)};
        const Function f = with_plant(plant);
        if (fault > 0 && !changes_the_gradient(with_plant({}), f, inputs)) continue;
        for (const DType dtype : {DType::f64, DType::f32}) {
          const GradientReport report = check(f, inputs, dtype, std::pow(10.0, power));
          INFO(doctest::String(fault_names[fault]), " at site ", plant.site, ", times 1e", power,
               " in ", to_string(dtype), ": ", to_string(report));
          check_promises(report.verdict, plant.fault, dtype, family == "Ops");
          counts_[{family, dtype, plant.fault}].insert(report.verdict);
        }
      }
    }
  }

  /// Goes through either overload, by chance.
  GradientReport check(const Function& f, std::vector<Tensor> inputs, DType dtype, double scale) {
    for (Tensor& x : inputs) x = to(cast(x, dtype), device_under_test());
    const Function scaled = [&](const std::vector<Tensor>& given) {
      std::vector<Tensor> outputs = f(given);
      for (Tensor& y : outputs) {
        if (is_floating(y.dtype())) y = y * scale;
      }
      return outputs;
    };
    const GradientCheckOptions options{.seed = static_cast<uint64_t>(dice_.between(0, 9999))};
    if (dice_.flip()) return check_gradients(scaled, inputs, options);
    std::vector<Parameter> parameters;
    parameters.reserve(inputs.size());
    for (const Tensor& x : inputs) parameters.emplace_back(std::to_string(parameters.size()), x);
    const auto model = [&] {
      for (std::size_t i = 0; i < inputs.size(); ++i) inputs[i] = parameters[i].value();
      return scaled(inputs);
    };
    return check_gradients(model, parameters, options);
  }

  static void check_promises(GradientVerdict verdict, Fault fault, DType dtype, bool is_one_op) {
    if (fault == Fault::none) {
      CHECK(verdict != GradientVerdict::wrong);
      if (dtype == DType::f64 || is_one_op) CHECK(verdict == GradientVerdict::passed);
    } else if (dtype == DType::f64 || fault == Fault::sign || fault == Fault::ignored_cotangent) {
      CHECK(verdict == GradientVerdict::wrong);
    }
  }

  bool full_;
  const char* given_seed_ = std::getenv("SPOOL_PLANTED_SEED");
  uint64_t seed_ = given_seed_ ? std::stoull(given_seed_) : 1;
  Dice dice_{seed_};
  std::map<std::tuple<std::string, DType, Fault>, std::multiset<GradientVerdict>> counts_;
};

TEST_CASE("planted rules are caught and right ones are not, in brief") {
  Census census(false);
  census.add_ops();
  census.add_nets(1);
  census.print_if_asked();
}

TEST_CASE("planted rules are caught and right ones are not, at every scale" *
          doctest::test_suite("full size")) {
  Census census(true);
  census.add_ops();
  census.add_nets(3);
  census.print_if_asked();
}

}  // namespace
}  // namespace spool::testing
