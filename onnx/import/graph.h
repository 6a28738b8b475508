// A model once it is read, with nothing of protobuf left in it.
#pragma once

#include <spool/onnx.h>

#include <map>
#include <ranges>

#include "onnx/operators/value.h"

namespace spool::importing {

struct Operator;

/// Values are known by their index in Graph::sources. This is an optional one that is left out.
inline constexpr int absent = -1;

inline auto present(const std::vector<int>& values) {
  return values | std::views::filter([](int value) { return value != absent; });
}

struct Attribute {
  std::vector<int64_t> integers;
  std::vector<double> reals;
  std::vector<std::string> texts;
  Tensor tensor;
};

struct Node {
  std::string name;
  std::string op;
  const Operator* rule = nullptr;
  std::vector<int> inputs;
  std::vector<int> outputs;
  std::map<std::string, Attribute, std::less<>> attributes = {};
  /// Its place in the file.
  int number = 0;
  /// A relu that it has taken in.
  Activation activation = Activation::none;
  /// For a fusion: the nodes that it stands for, which run if its rule declines.
  std::vector<Node> parts = {};
  /// The values that nothing needs after it, once for each time that it names them.
  std::vector<int> last_uses = {};

  /// An empty one if it has none of that name.
  const Attribute& attribute(std::string_view key) const {
    static const Attribute none;
    const auto found = attributes.find(key);
    return found == attributes.end() ? none : found->second;
  }
};

/// Where a value comes from.
struct Source {
  enum class Kind : uint8_t { input, computed, constant, initializer };

  std::string name;
  Kind kind = Kind::computed;
  /// A constant's or an initialiser's. Once there is a parameter, only its order is left.
  Value value = {};
  /// For an initialiser that goes into the store.
  std::optional<ParameterOptions> entry = {};
  std::optional<Parameter> parameter = {};
  /// What the model computes with, which may be wider than the store's.
  DType dtype = DType::f32;
  /// An initialiser's doc_string.
  std::string note = {};
};

struct Port : OnnxPort {
  int value = absent;
};

struct Graph {
  /// The file, for messages.
  std::string subject;
  Scope scope;
  StoreOptions store;
  int64_t opset = 0;
  /// Each after those that it needs.
  std::vector<Node> nodes = {};
  std::vector<Source> sources = {};
  std::vector<Port> inputs = {};
  std::vector<Port> outputs = {};
  /// For a model with dropout.
  std::optional<Generator> generator = {};

  bool is_trained(int value) const {
    const std::optional<ParameterOptions>& entry = sources[value].entry;
    return entry && entry->trainable;
  }

  /// Floats are at least as wide as the store's.
  DType working(DType declared) const {
    return is_floating(declared) && declared != DType::f64 ? store.dtype : declared;
  }
};

/// Spool's dtype for one of ONNX's numbers. Loading refuses a number that has none.
DType dtype_numbered(int64_t number);
bool has_dtype(int64_t number);

/// Puts one node in place of each run of nodes that Spool has a single op for.
void fuse(Graph& graph);

}  // namespace spool::importing

struct spool::detail::OnnxGraph : importing::Graph {};
