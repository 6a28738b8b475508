// Each random program is differentiated as written, and compared with finite differences of its
// plain form. That form's own inner derivatives are those of smaller programs, which come first.
#include "tests/autograd/tape/random_program.h"
#include "tests/support/check.h"

namespace spool::testing {
namespace {

/// One program at one point, and one random direction in its input and parameters.
class NestingTrial {
 public:
  NestingTrial(Program program, uint64_t seed) : program_(std::move(program)), seed_(seed) {}

  /// False if Spool refused it.
  bool check() const {
    ProgramRun written{new_model(0)};
    Tensor y;
    double slope = 0;
    try {
      Tape tape(written.model.store.trainable());
      const Tensor x = tape.watch(noise({3, 2}, 0));
      y = program_.run(written, {x});
      slope = along_direction(tape.gradient(loss(y), {.allow_unused = true}), x);
    } catch (const Error& error) {
      const std::string why = error.what();
      CAPTURE(why);
      CHECK(program_.may_be_refused);
      CHECK(why.find("would be lost") != std::string::npos);
      return false;
    }
    ProgramRun plain{new_model(0), true};
    CHECK(is_close(y, program_.run(plain, {noise({3, 2}, 0)})));
    for (const auto& [name, value] : plain.model.store.values()) {
      CHECK(is_close(written.model.store.at(name).value(), value));
    }
    const auto moved_loss = [&](double distance) {
      ProgramRun moved{new_model(distance), true, plain.constants};
      return loss(program_.run(moved, {noise({3, 2}, 0) + distance * noise({3, 2}, 1)})).item();
    };
    const auto central = [&](double step) {
      return (moved_loss(step) - moved_loss(-step)) / (2 * step);
    };
    // Richardson's extrapolation, since derivatives of derivatives curve sharply.
    const double step = 1e-6 / std::max(1.0, std::abs(slope) / 1e4);
    const double numeric = (4 * central(step) - central(2 * step)) / 3;
    CHECK(slope == doctest::Approx(numeric).epsilon(1e-6));
    return true;
  }

 private:
  Tensor noise(const Shape& shape, uint64_t use) const {
    return to(random_tensor(shape, 100 * seed_ + use, DType::f64), device_under_test());
  }
  Tensor direction_of(const Parameter& p) const {
    return noise(p.value().shape(), 10 + p.name().size());
  }
  Tensor loss(const Tensor& y) const { return sum(y * noise({3, 2}, 2)); }

  ProgramModel new_model(double distance) const {
    ProgramModel model{
        ParameterStore({.dtype = DType::f64, .device = device_under_test(), .seed = seed_})};
    for (const Parameter& p : model.store.trainable()) {
      p.assign(p.value() + distance * direction_of(p));
    }
    return model;
  }

  double along_direction(const Gradients& gradients, const Tensor& x) const {
    double slope = sum(gradients[x] * noise({3, 2}, 1)).item();
    for (const auto& [p, gradient] : gradients) slope += sum(gradient * direction_of(p)).item();
    return slope;
  }

  Program program_;
  uint64_t seed_;
};

TEST_CASE("random nestings of tapes and transforms equal finite differences, or are refused") {
  const int programs = device_under_test().is_cpu() ? 2000 : 100;
  int answered = 0;
  for (int seed = 0; seed < programs; ++seed) {
    Dice dice(seed);
    const Program program = random_program(dice, 1 + 5 * seed / programs);
    CAPTURE(seed);
    CAPTURE(program.text);
    answered += NestingTrial(program, seed).check();
  }
  CHECK(answered > 0.8 * programs);
  CHECK(answered < programs);
}

}  // namespace
}  // namespace spool::testing
