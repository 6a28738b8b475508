// Random nestings of tapes and transforms over parameters, dropout and batch norm.
#pragma once

#include <spool/spool.h>

#include <functional>

#include "tests/support/dice.h"

namespace spool::testing {

/// What the programs share. Every tensor that they pass around is f64 [3,2].
struct ProgramModel {
  ParameterStore store;
  Linear linear{store.root() / "linear", 2, 2};
  BatchNorm norm{store.root() / "norm", 2, {.eps = 0.3}};
  Dropout drop{store.root() / "drop", 0.3};
};

/// How a program is run.
struct ProgramRun {
  ProgramModel model;
  /// Leaves out recompute, custom_gradient and other threads, none of which should change a value.
  bool is_plain = false;
  /// What a plain run has detached, in order. Finite differences must hold these still.
  std::vector<Tensor> constants = {};
  std::size_t constants_used = 0;
};

struct Program {
  /// It takes the tensors of the enclosing scopes, of which the last is its argument.
  std::function<Tensor(ProgramRun&, std::vector<Tensor>)> run;
  std::string text;
  /// Whether it does something that Spool may refuse in place of differentiating.
  bool may_be_refused = false;
};

Program random_program(Dice& dice, int depth);

}  // namespace spool::testing
