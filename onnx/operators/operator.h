// The table of ONNX's operators. Each is a function of Spool's ops.
#pragma once

#include <functional>

#include "onnx/operators/call.h"

namespace spool::importing {

/// What an operator does with an input, which tells weights from constants.
enum class Use : char {
  data = 'D',       ///< It has a gradient.
  weight = 'W',     ///< So has this, which is where a layer's weights go.
  arranged = 'A',   ///< Its elements are only moved.
  statistic = 'M',  ///< A running mean or variance.
  fixed = 'I',      ///< Data without a gradient.
  setting = 'S',    ///< It is read on the host.
  form = 'F',       ///< Only its shape or dtype counts.
};

struct Operator {
  /// One in lower case is a fusion, which no file can name.
  std::string_view name;
  /// A letter of Use for each input, in lower case if it is optional. After "*" the last repeats.
  std::string_view inputs;
  /// Those that the rule knows, as "axis mode=edge|wrap". After "=" are the values that it knows,
  /// and "!" marks one that must be there.
  std::string_view attributes;
  /// Gives output 0. A fusion may decline with an undefined value.
  std::function<Value(Call&)> run;
  int most_outputs = 1;

  Use use_of(int input) const;
};

using Operators = std::vector<Operator>;

/// Null if there is none.
const Operator* find_operator(std::string_view name);

/// Why Spool cannot run a node, or an empty text.
std::string objection_to(const Node& node, int64_t opset);

Operators arranging_operators();
Operators attention_operators();
Operators elementwise_operators();
Operators indexing_operators();
Operators norm_operators();
Operators product_operators();
Operators recurrent_operators();
Operators reducing_operators();
Operators resizing_operators();
Operators window_operators();

}  // namespace spool::importing
