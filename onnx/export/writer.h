// Builds the graph that is saved.
#pragma once

#include <spool/onnx.h>

#include <map>
#include <set>
#include <variant>

#include "autograd/op/observer.h"
#include "onnx/export/size.h"
#include "onnx/shared/axis_order.h"
#include "onnx/shared/schema.h"

namespace spool::exporting {

namespace pb = detail::pb;
using detail::AxisOrder;
using Name = std::string;

/// An initialiser's name, which is empty for any other constant.
struct Entry {
  std::string name = {};
  detail::ParameterKind kind = {};

  /// For its elements in another order, which a file of weights must not mistake for its own.
  Entry reordered() const { return {name.empty() ? "" : name + "_reordered", kind}; }
};

/// One of the function's tensors, whose axes lie in `order`. Without a name it is a constant, which
/// is written in whatever order it is wanted.
struct Symbol {
  Name name;
  AxisOrder order;
  Sizes dims = {};
  DType dtype = DType::f32;
  /// Its elements as they lie, if they do not depend on the inputs.
  Tensor known = {};
  Entry entry = {};

  /// For a matrix next to a dense layer, whose reordered weights can take the place of a Transpose
  /// between it and an image: this computes it with its columns picked.
  std::function<Name(const Tensor& columns)> with_columns = {};
  /// The columns that cost nothing, if it was flattened from an image.
  Tensor easy_columns = {};
  /// How many ops `with_columns` writes again, one after another.
  int rewrites = 0;

  static Symbol of(const Tensor& constant, const Entry& entry = {});

  int rank() const { return order.size(); }
  bool is_constant() const { return name.empty(); }
  /// What is `known`, with its axes in their own order.
  Tensor values() const {
    return transpose(known, detail::places_of(order, detail::plain_order(rank())));
  }
  /// Another value of the same form.
  Symbol like(Name other) const { return {std::move(other), order, dims, dtype}; }
  Symbol transposed(const Ints& permutation) const;
};

/// Where the elements of an image come from, once its axes behind the batch are put in `order`.
Tensor columns_in_order(const Sizes& dims, const AxisOrder& order);

struct Setting {
  const char* name;
  std::variant<int64_t, double, std::string, Ints> value;
};

class Writer {
 public:
  /// `batch` is the batch size in each trace.
  explicit Writer(Size batch) : batch_(std::move(batch)) {}

  /// The ports' names must be reserved before any other is made.
  void reserve(const Name& name);
  /// Gives it in the order that is `wanted`.
  Symbol add_input(const Symbol& x, const AxisOrder& wanted);
  void add_output(const Name& name, const Symbol& y);
  /// Without whatever no output needs.
  pb::ModelProto finish();

  std::vector<Name> nodes(const char* op, const std::vector<Name>& inputs,
                          const std::vector<Setting>& settings, int outputs);
  Name node(const char* op, const std::vector<Name>& inputs,
            const std::vector<Setting>& settings = {}) {
    return nodes(op, inputs, settings, 1)[0];
  }
  /// Writes out a Formula. Its letters a, b, c and so on are `operands`, and its numbers `dtype`.
  Name formula(std::string_view text, const std::vector<Name>& operands, DType dtype);
  Name cast(const Name& x, DType dtype);

  Name constant(const Tensor& x, const Entry& entry = {});
  Name number(Scalar value, DType dtype) { return constant(full({}, value, {.dtype = dtype})); }
  /// As a vector of i64, which is computed if it changes with the batch size.
  Name sizes(const Sizes& values);
  /// `slope` times the batch size plus `base`, in their dtype and shape.
  Name linear_in_batch(const Tensor& slope, const Tensor& base);

  Name in_order(const Symbol& x, const AxisOrder& order);
  Name plain(const Symbol& x) { return in_order(x, detail::plain_order(x.rank())); }
  /// Behind new axes, if `order` is longer than its own.
  Name aligned(const Symbol& x, const AxisOrder& order);
  Name reshape(const Name& x, const Sizes& dims);
  Symbol reshaped(const Symbol& x, const Sizes& dims);
  /// With those entries of its last axis, unless it broadcasts along that.
  Symbol picked(const Symbol& x, const Tensor& columns);

 private:
  Name unique(const std::string& stem);
  void declare(pb::ValueInfoProto& port, const Name& name, const Symbol& x) const;

  Size batch_;
  Name batch_name_;
  pb::GraphProto graph_;
  std::set<Name> names_;
  std::map<Name, Name> output_names_;
  /// So that nothing is written twice.
  std::map<std::string, Name> written_;
  /// By their elements' address, which the tensor keeps from being reused.
  std::map<std::string, Symbol> written_constants_;
};

}  // namespace spool::exporting
