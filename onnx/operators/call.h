// What an operator's rule works with.
#pragma once

#include <spool/spool.h>

#include "core/fail.h"
#include "onnx/import/graph.h"

namespace spool::importing {

using detail::as_stored;
using detail::plain_order;

/// Throws; the model adds the node's name.
template <class... Args>
[[noreturn]] void refuse(fmt::format_string<const Args&...> problem, const Args&... arguments) {
  detail::fail("onnx", problem, arguments...);
}

/// A negative axis counts from the end. One out of range is refused.
int resolve(int64_t axis, int rank);

/// One call of a model.
struct Run {
  const Graph& graph;
  Mode mode;
  std::vector<Value> values;
};

/// One node's turn in it.
class Call {
 public:
  Call(Run& run, const Node& node);

  const Graph& graph() const { return run_.graph; }
  const Node& node() const { return node_; }
  Mode mode() const { return run_.mode; }
  Device device() const { return device_; }

  /// The call of a fusion's first part, whose inputs are all at hand.
  Call first_part() const { return {run_, node_.parts[0]}; }

  int count() const { return static_cast<int>(node_.inputs.size()); }
  bool has(int input) const { return input < count() && node_.inputs[input] != absent; }
  /// An input, on the device of the others.
  Value& operator[](int input);
  /// Undefined if it is absent.
  Tensor plain(int input) { return has(input) ? (*this)[input].plain() : Tensor(); }
  /// For the last look at an input, whose memory an op may then reuse.
  Tensor take(int input, const AxisOrder& order);
  /// The entry of the store that an input is, if any.
  const std::optional<Parameter>& parameter(int input) const {
    return graph().sources[node_.inputs[input]].parameter;
  }

  /// An input where it is, which for a constant is the host.
  Value& unmoved(int input) const { return run_.values[node_.inputs[input]]; }
  /// The only element of an input that is constant.
  std::optional<double> number(int input) const;

  /// The attribute of that name, or else the input that it became in a later opset.
  std::vector<int64_t> integers(std::string_view name, int input = absent) const;
  std::vector<double> reals(std::string_view name, int input = absent) const;
  int64_t integer(std::string_view name, int64_t otherwise, int input = absent) const;
  double real(std::string_view name, double otherwise, int input = absent) const;
  std::string_view text(std::string_view name, std::string_view otherwise) const;
  /// Distinct axes of a value of `rank`, none negative.
  Ints axes(int input, int rank) const;
  /// Sizes that are small enough to add and multiply: `how_many`, each `otherwise` by default.
  std::vector<int64_t> sizes(std::string_view name, int how_many, int64_t otherwise,
                             int input = absent) const;

  bool wants(int output) const {
    return output < std::ssize(node_.outputs) && node_.outputs[output] != absent;
  }
  /// For outputs after the first, which the rule returns.
  void give(int output, Value value);

 private:
  Run& run_;
  const Node& node_;
  Device device_;
  bool is_constant_ = true;
  std::map<int, Value> moved_;
};

/// All of a call's inputs, in one order in which they broadcast.
struct Aligned {
  explicit Aligned(Call& call);

  std::vector<Tensor> tensors;
  AxisOrder order;
};

/// `x` in `order`, behind new axes if that is longer than its own.
Tensor aligned_to(Value& x, const AxisOrder& order);

/// For what Spool computes on floats alone. f64 holds every integer that a model is likely to have.
inline Tensor as_float(const Tensor& x) { return is_floating(x.dtype()) ? x : cast(x, DType::f64); }

inline Tensor filled_like(const Tensor& x, const Shape& shape, Scalar value) {
  return full(shape, value, {.dtype = x.dtype(), .device = x.device()});
}

/// Channels-last, for a rank from 3 to 5.
inline Layout images_layout(int rank) { return rank == 3 ? "NWC" : rank == 4 ? "NHWC" : "NDHWC"; }

inline Tensor count_to(int64_t count, Device device) {
  return arange(count, {.dtype = DType::i64, .device = device});
}

}  // namespace spool::importing
