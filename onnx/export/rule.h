// How each of Spool's ops is written in ONNX.
#pragma once

#include "graph/record/trace.h"
#include "onnx/export/writer.h"

namespace spool::exporting {

using detail::as_stored;
using detail::place_of;
using detail::plain_order;

/// An op as all the traces saw it.
struct Step {
  Writer& out;
  std::string_view name;
  std::vector<const detail::Attributes*> attributes;
  std::vector<Symbol> inputs;
  /// They come with their dims and dtypes. A rule gives them their names and orders.
  std::vector<Symbol> outputs;
  /// The order in which a later op wants output 0.
  AxisOrder wanted;

  const Symbol& operator[](std::size_t input) const { return inputs.at(input); }
  const Symbol& result() const { return outputs[0]; }
  void give(const Name& value, const AxisOrder& order, std::size_t output = 0) {
    outputs[output].name = value;
    outputs[output].order = order;
  }
  void give(const Symbol& y, std::size_t output = 0) { outputs[output] = y; }

  Sizes sizes(std::string_view attribute) const;
  /// These must not change with the batch size.
  Ints integers(std::string_view attribute) const;
  int64_t integer(std::string_view attribute) const { return integers(attribute)[0]; }
  Scalar number(std::string_view attribute) const;
  /// An axis that may be negative, of input 0.
  int64_t axis() const { return (integer("axis") + inputs[0].rank()) % inputs[0].rank(); }

  /// The order of the first input that has the result's rank and is not plain.
  AxisOrder shared_order() const;
  /// Runtimes have few operators for u8 and bool, so those are computed with as i32.
  Name widened(const Name& x, DType dtype) const;
  Name narrowed(const Name& y, DType from) const;

  [[noreturn]] void refuse_changing() const;
  /// For a form of the op that ONNX lacks.
  [[noreturn]] void refuse(std::string_view form) const;
};

using Rule = std::function<void(Step&)>;
using Rules = std::map<std::string_view, Rule>;

Rules arranging_rules();
Rules elementwise_rules();
Rules layer_rules();
Rules window_rules();

/// [N, C, spatial...] for Spool's [N, spatial..., C].
inline AxisOrder channels_first(int rank) {
  return detail::with_axis_at(plain_order(rank), rank - 1, 1);
}

/// For an op that treats each column of a matrix by itself, after `rule` has written it.
void pass_columns_on(Step& step, const Rule& rule);

/// 0, 1 and so on, as i64.
Name counting_to(Writer& out, const Size& count);

/// Zeros, or `value`, before and after each axis of `x`.
Symbol padded(Writer& out, const Symbol& x, const Sizes& before, const Sizes& after,
              Scalar value = 0);
Symbol sliced(Writer& out, const Symbol& x, const Sizes& starts, const Sizes& extents,
              const Sizes& steps = {});

/// The model of traces that differ only in their batch size.
pb::ModelProto translate(const std::vector<graph::Trace>& traces, const Size& batch,
                         const SaveOnnxOptions& options, std::size_t input_count);

}  // namespace spool::exporting
