#include "tests/autograd/tape/random_program.h"

#include <future>

namespace spool::testing {
namespace {

using Scopes = std::vector<Tensor>;

/// Where a program stands: a custom_gradient's rule runs it again, and vmap runs it once for
/// several examples, so there it may keep no state.
enum class Place : uint8_t { anywhere, in_vmap, in_custom_gradient };

Tensor held_still(ProgramRun& run, const Tensor& constant) {
  if (!run.is_plain) return constant;
  if (run.constants_used == run.constants.size()) run.constants.push_back(constant);
  return run.constants[run.constants_used++];
}

/// `inner` as a function of its argument, which captures the scopes around it.
Function closure(const Program& inner, ProgramRun& run, const Scopes& scopes) {
  return [&run, scopes, body = inner.run](const Tensor& x) {
    Scopes nested = scopes;
    nested.push_back(x);
    return body(run, nested);
  };
}

Program random_leaf(Dice& dice, Place place) {
  const bool is_custom = place == Place::in_custom_gradient;
  const int64_t choice = !is_custom       ? dice.between(0, place == Place::in_vmap ? 12 : 25)
                         : dice.one_in(8) ? dice.between(0, 12)
                                          : 0;
  if (choice < 4) return {[](ProgramRun&, Scopes s) { return sin(s.back() + 0.3); }, "sin"};
  if (choice < 9) {
    return {[](ProgramRun& run, Scopes s) { return tanh(run.model.linear(s.back())); }, "linear",
            is_custom};
  }
  if (choice < 13) {
    const auto captured = [pick = dice.between(0, 99)](ProgramRun&, Scopes s) {
      return s.back() * cos(s[pick % s.size()]);
    };
    return {captured, "capture", is_custom};
  }
  if (choice < 19) {
    return {[](ProgramRun& run, Scopes s) { return run.model.norm(s.back(), Mode::train); },
            "norm"};
  }
  if (choice < 25) {
    return {[](ProgramRun& run, Scopes s) { return run.model.drop(sin(s.back()), Mode::train); },
            "dropout"};
  }
  const auto on_worker = [](ProgramRun& run, Scopes s) {
    const auto work = [&] { return run.model.linear(ones_like(s.back())); };
    return s.back() * (run.is_plain ? work() : std::async(std::launch::async, work).get());
  };
  return {on_worker, "worker", true};
}

struct Wrapper {
  const char* name;
  Tensor (*apply)(ProgramRun& run, const Function& f, const Tensor& x);
  Place place = Place::anywhere;
  bool may_be_refused = false;
};

Tensor inner_tape(ProgramRun& run, const Function& f, const Tensor& x) {
  const Parameter& bias = run.model.store.at("linear.bias");
  Tape tape({bias});
  const Tensor first = tape.watch(x);
  const Tensor second = tape.watch(f(first));
  const Gradients g = tape.gradient(sum(sin(second + first)), {.allow_unused = true});
  return g[first] * g[second] + (g.contains(bias) ? g[bias] : zeros_like(x));
}

Tensor with_own_rule(ProgramRun& run, const Function& f, const Tensor& x) {
  const auto rule = [f](const Tensor& at, const Tensor& /*y*/, const Tensor& dy) {
    return vjp(f, at).second(dy);
  };
  return (run.is_plain ? f : custom_gradient(f, rule))(x);
}

Tensor with_side_result(ProgramRun& run, const Function& f, const Tensor& x) {
  const auto side = std::make_shared<Tensor>();
  const Function leaky = [f, side](const Tensor& t) { return sin(*side = f(t)); };
  const Tensor y = (run.is_plain ? leaky : recompute(leaky))(x);
  return y + *side;
}

Tensor on_two_examples(ProgramRun& run, const Function& f, const Tensor& x) {
  const Tensor both = run.is_plain ? stack({f(x), f(cos(x))}, 0) : vmap(f)(stack({x, cos(x)}, 0));
  return sum(sin(both), 0);
}

Tensor by_jacobian(ProgramRun& run, const Function& f, const Tensor& x) {
  return run.is_plain ? grad(f, ones_like(x))(x) : sum(jacobian(f)(x), {0, 1});
}

constexpr Wrapper recomputing{"recompute", [](ProgramRun& run, const Function& f, const Tensor& x) {
                                return (run.is_plain ? f : recompute(f))(x);
                              }};

constexpr std::array wrappers = {
    recomputing,
    recomputing,
    recomputing,
    Wrapper{"tape", inner_tape},
    Wrapper{"vmap", on_two_examples, Place::in_vmap},
    Wrapper{"vmap", on_two_examples, Place::in_vmap},
    Wrapper{"jacobian", by_jacobian},
    Wrapper{"custom_gradient", with_own_rule, Place::in_custom_gradient},
    Wrapper{"detach", [](ProgramRun& run, const Function& f,
                         const Tensor& x) { return x * held_still(run, detach(f(x))); }},
    Wrapper{"without_recording",
            [](ProgramRun& run, const Function& f, const Tensor& x) {
              return x * held_still(run, without_recording([&] { return f(x) + 0; }));
            }},
    Wrapper{"grad",
            [](ProgramRun&, const Function& f, const Tensor& x) {
              return grad([f](const Tensor& t) { return sum(sin(f(t))); })(x);
            }},
    Wrapper{"vjp",
            [](ProgramRun&, const Function& f, const Tensor& x) {
              const auto [y, pullback] = vjp(f, x);
              return pullback(cos(y)) * sin(pullback(x));
            }},
    Wrapper{"jvp",
            [](ProgramRun&, const Function& f, const Tensor& x) {
              const auto [y, dy] = jvp(f, x, cos(x));
              return sin(y) + dy;
            }},
};

Program random_program_at(Dice& dice, int depth, Place place) {
  if (depth == 0 || dice.one_in(8)) return random_leaf(dice, place);
  if (dice.one_in(4)) {
    const Program first = random_program_at(dice, depth - 1, place);
    const Program second = random_program_at(dice, depth - 1, place);
    const auto in_turn = [first, second](ProgramRun& run, Scopes scopes) {
      scopes.push_back(first.run(run, scopes));
      return second.run(run, scopes) + scopes.back();
    };
    return {in_turn, first.text + ", " + second.text,
            first.may_be_refused || second.may_be_refused};
  }
  const Wrapper wrapper = dice.one_in(40)
                              ? Wrapper{"side result", with_side_result, Place::anywhere, true}
                              : wrappers[dice.between(0, std::ssize(wrappers) - 1)];
  const Program inner = random_program_at(dice, depth - 1, std::max(place, wrapper.place));
  const auto wrapped = [wrapper, inner](ProgramRun& run, Scopes scopes) {
    return wrapper.apply(run, closure(inner, run, scopes), scopes.back());
  };
  return {wrapped, wrapper.name + ("(" + inner.text + ")"),
          wrapper.may_be_refused || inner.may_be_refused};
}

}  // namespace

Program random_program(Dice& dice, int depth) {
  return random_program_at(dice, depth, Place::anywhere);
}

}  // namespace spool::testing
