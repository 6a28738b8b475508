// What a data set holds, and what a DataLoader makes of it.
#pragma once

#include <spool/tensor.h>

#include <map>
#include <tuple>

namespace SPOOL_API spool {

using NamedInputs = std::map<std::string, Tensor>;

/// One item of a data set. `target` is undefined if the set has none, and `input` may be if there
/// are named inputs.
struct Sample {
  Tensor input = {};
  Tensor target = {};
  /// Further inputs, each of any shape and dtype.
  NamedInputs named_inputs = {};
};

/// Samples stacked along a new first axis.
struct Batch {
  Tensor inputs = {};
  Tensor targets = {};
  NamedInputs named_inputs = {};

  /// One of the named inputs. Throws if there is none of that name.
  Tensor operator[](const std::string& name) const;
};

// `auto [inputs, targets] = batch` leaves out the named inputs, and a sample unpacks alike.
template <std::size_t index, class Part>
  requires std::same_as<std::remove_cvref_t<Part>, Sample>
auto&& get(Part&& sample) {
  return std::forward<Part>(sample).*(index == 0 ? &Sample::input : &Sample::target);
}

template <std::size_t index, class Part>
  requires std::same_as<std::remove_cvref_t<Part>, Batch>
auto&& get(Part&& batch) {
  return std::forward<Part>(batch).*(index == 0 ? &Batch::inputs : &Batch::targets);
}

}  // namespace spool

template <>
struct std::tuple_size<spool::Sample> : std::integral_constant<std::size_t, 2> {};
template <>
struct std::tuple_size<spool::Batch> : std::integral_constant<std::size_t, 2> {};
template <std::size_t index>
struct std::tuple_element<index, spool::Sample> : std::type_identity<spool::Tensor> {};
template <std::size_t index>
struct std::tuple_element<index, spool::Batch> : std::type_identity<spool::Tensor> {};
