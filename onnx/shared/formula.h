#pragma once

#include <cctype>
#include <charconv>
#include <string>
#include <vector>

namespace spool::detail {

/// A tree of ONNX operators, such as "Mul(x,Sigmoid(x))". A leaf is a letter or a number. Import
/// looks for these, and export writes them out.
struct Formula {
  std::string head;
  std::vector<Formula> arguments;

  /// Takes one formula from the front of `text`, which is Spool's own and so well formed.
  static Formula take(std::string_view& text) {
    Formula formula{std::string(text.substr(0, text.find_first_of("(,)"))), {}};
    text.remove_prefix(formula.head.size());
    if (!text.starts_with('(')) return formula;
    while (!text.starts_with(')')) {
      text.remove_prefix(1);
      formula.arguments.push_back(take(text));
    }
    text.remove_prefix(1);
    return formula;
  }
  static Formula parse(std::string_view text) { return take(text); }

  bool is_number() const { return std::isalpha(head[0]) == 0; }
  double number() const {
    double value = 0;
    std::from_chars(head.data(), head.data() + head.size(), value);
    return value;
  }
};

}  // namespace spool::detail
