// Exporters spell out many ops that Spool has whole. These are found again by their formulas.
#include <algorithm>
#include <cmath>
#include <set>

#include "onnx/operators/operator.h"
#include "onnx/shared/formula.h"

namespace spool::importing {
namespace {

using detail::Formula;

struct Fusion {
  const char* op;
  /// The letters of the formula, in the order of the op's inputs. A capital is a value that no node
  /// computes.
  std::string_view inputs;
  Formula formula;
};

std::vector<Fusion> all_fusions() {
  std::vector<Fusion> fusions;
  const auto add = [&](const char* op, std::string_view inputs, const std::string& formula) {
    fusions.push_back({op, inputs, Formula::parse(formula)});
  };
  add("linear", "xwB", "Relu(Add(MatMul(x,w),B))");
  add("linear", "xwB", "Add(MatMul(x,w),B)");
  add("pooled_conv", "xwb", "Conv(AveragePool(x),w,b)");
  add("pooled_conv", "xwb", "Conv(AveragePool(x),w)");
  add("silu", "x", "Mul(x,Sigmoid(x))");
  for (const char* form : {"Mul(Mul(x,{}),0.5)", "Mul(Mul(x,0.5),{})", "Mul(x,Mul({},0.5))"})
    add("gelu", "x", fmt::format(fmt::runtime(form), "Add(Erf(Div(x,1.41421356)),1)"));
  add("layer_norm", "xgbe",
      fmt::format("Add(Mul(Div({0},Sqrt(Add(ReduceMean(Pow({0},2)),e))),g),b)",
                  "Sub(x,ReduceMean(x))"));
  for (const char* guard : {"MatMul(Where(IsNaN({0}),0,{0}),v)", "MatMul({},v)"}) {
    for (const char* masked : {"Softmax(Add({},m))", "Softmax({})"}) {
      for (const char* scores : {"MatMul(Mul(q,a),Mul(k,b))", "Mul(MatMul(q,k),a)",
                                 "Div(MatMul(q,k),d)", "MatMul(Mul(q,a),k)", "MatMul(q,k)"}) {
        add("attention", "qkvmabd",
            fmt::format(fmt::runtime(guard), fmt::format(fmt::runtime(masked), scores)));
      }
    }
  }
  return fusions;
}

class Fuser {
 public:
  explicit Fuser(Graph& graph)
      : graph_(graph), makers_(graph.sources.size(), absent), reads_(graph.sources.size()) {
    for (int i = 0; i < std::ssize(graph.nodes); ++i) {
      for (const int input : present(graph.nodes[i].inputs)) ++reads_[input];
      for (const int output : present(graph.nodes[i].outputs)) makers_[output] = i;
    }
    for (const Port& output : graph.outputs) ++reads_[output.value];
  }

  /// From the end, so that the longest formula is met first.
  void run() {
    static const std::vector<Fusion> fusions = all_fusions();
    for (int i = static_cast<int>(graph_.nodes.size()) - 1; i >= 0; --i) {
      if (std::ranges::none_of(fusions, [&](const Fusion& fusion) { return apply(fusion, i); }))
        move_relu_into_its_input(graph_.nodes[i]);
    }
    std::erase_if(graph_.nodes, [](const Node& node) { return node.op.empty(); });
  }

 private:
  struct Match {
    std::map<char, int> letters;
    std::set<int> nodes;
  };

  bool matches(const Formula& formula, int value, Match& match) const {
    if (value == absent) return false;
    if (formula.is_number()) {
      const Value& x = graph_.sources[value].value;
      return x.is_constant && x.rank() == 0 && is_floating(x.dtype()) &&
             std::abs(x.stored.item() - formula.number()) <= 1e-7 * formula.number();
    }
    if (formula.arguments.empty()) {
      if (std::isupper(formula.head[0]) != 0 && makers_[value] != absent) return false;
      return match.letters.try_emplace(formula.head[0], value).first->second == value;
    }
    if (makers_[value] == absent) return false;
    const Node& node = graph_.nodes[makers_[value]];
    if (node.op != formula.head || node.inputs.size() != formula.arguments.size()) return false;
    match.nodes.insert(makers_[value]);
    const auto matches_inputs = [&](const std::vector<int>& inputs) {
      Match further = match;
      const auto both = [&](const Formula& part, int input) {
        return matches(part, input, further);
      };
      if (!std::ranges::equal(formula.arguments, inputs, both)) return false;
      match = std::move(further);
      return true;
    };
    return matches_inputs(node.inputs) || ((node.op == "Add" || node.op == "Mul") &&
                                           matches_inputs({node.inputs[1], node.inputs[0]}));
  }

  bool apply(const Fusion& fusion, int last) {
    Match match;
    Node& root = graph_.nodes[last];
    if (root.op != fusion.formula.head || !matches(fusion.formula, root.outputs[0], match))
      return false;
    Node fused = {root.name, fusion.op, find_operator(fusion.op), {}, root.outputs};
    for (const char letter : fusion.inputs)
      fused.inputs.push_back(match.letters.contains(letter) ? match.letters[letter] : absent);
    std::map<int, int> inner_reads;
    for (const int part : match.nodes) {
      for (const int input : graph_.nodes[part].inputs) {
        if (match.nodes.contains(makers_[input])) {
          ++inner_reads[input];
        } else if (std::ranges::count(fused.inputs, input) == 0) {
          fused.inputs.push_back(input);
        }
      }
    }
    for (const auto& [value, count] : inner_reads) {
      if (count != reads_[value] || std::ranges::count(fused.inputs, value) > 0) return false;
    }
    for (const int part : match.nodes) fused.parts.push_back(std::exchange(graph_.nodes[part], {}));
    root = std::move(fused);
    return true;
  }

  void move_relu_into_its_input(Node& relu) {
    if (relu.op != "Relu" || reads_[relu.inputs[0]] != 1 || makers_[relu.inputs[0]] == absent)
      return;
    Node& maker = graph_.nodes[makers_[relu.inputs[0]]];
    if ((maker.op != "Conv" && maker.op != "Gemm" && maker.op != "BatchNormalization") ||
        maker.outputs[0] != relu.inputs[0]) {
      return;
    }
    maker.activation = Activation::relu;
    maker.parts = {maker, relu};
    maker.outputs[0] = relu.outputs[0];
    relu = {};
  }

  Graph& graph_;
  std::vector<int> makers_;
  std::vector<int> reads_;
};

}  // namespace

void fuse(Graph& graph) { Fuser(graph).run(); }

}  // namespace spool::importing
