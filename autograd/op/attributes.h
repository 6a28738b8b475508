// How a built-in op describes itself. Its OpType is its kind, and these are its settings.
#pragma once

#include <spool/op.h>

#include <bit>
#include <map>
#include <variant>

/// Makes a struct's fields its attributes, and an op a built-in one. Give every field in order:
/// with one left out it does not compile.
#define SPOOL_ATTRIBUTES(...)                                                        \
  static void list_attributes(const auto& self, ::spool::detail::Attributes& list) { \
    const auto& [__VA_ARGS__] = self;                                                \
    list.add_each(#__VA_ARGS__, __VA_ARGS__);                                        \
  }

namespace spool::detail {

/// The base of a built-in op that has no fields.
struct NoAttributes {
  template <class Op>
  static void list_attributes(const Op& /*op*/, Attributes& /*list*/) {
    static_assert(std::is_empty_v<Op>, "give its fields to SPOOL_ATTRIBUTES");
  }
};

/// Specialise it, with SPOOL_ATTRIBUTES inside, for a field whose type comes from a lower layer.
template <class T>
struct FieldsOf : T {};

/// Named lists of values. Two built-in ops of one type with equal attributes do the same.
class SPOOL_API Attributes {
 public:
  /// Equal by its bits, so that a NaN equals itself and 0 differs from -0.
  struct Real {
    double value;
    bool operator==(const Real& other) const {
      return std::bit_cast<uint64_t>(value) == std::bit_cast<uint64_t>(other.value);
    }
  };
  /// Bools and enums are integers.
  using Value = std::variant<int64_t, Real, std::string>;

  Attributes() = default;
  /// A user's op has none, whatever its fields.
  Attributes(const OpType& type, const void* op) {
    if (type.is_built_in()) type.list_attributes(op, *this);
  }

  /// Appends to the list of that name: each element of a range, but for a struct each field to a
  /// list of its own. So the three axes of a window give a "stride" of three values.
  template <class T>
  void add(std::string_view name, const T& value) {
    if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
      lists_[name].emplace_back(static_cast<int64_t>(value));
    } else if constexpr (std::is_floating_point_v<T>) {
      lists_[name].emplace_back(Real{value});
    } else if constexpr (std::is_convertible_v<T, std::string_view>) {
      lists_[name].emplace_back(std::string(value));
    } else if constexpr (std::is_same_v<T, Scalar>) {
      value.is_integer() ? add(name, value.integer()) : add(name, value.real());
    } else if constexpr (std::is_same_v<T, Device>) {
      add(name, to_string(value));
    } else if constexpr (requires { value.begin(); }) {
      for (const auto& element : value) add(name, element);
    } else {
      FieldsOf<T>::list_attributes(value, *this);
    }
  }

  /// `names` is a literal, such as "axis, eps".
  template <class... Ts>
  void add_each([[maybe_unused]] std::string_view names, const Ts&... values) {
    (add(take_name(names), values), ...);
  }

  /// Empty for a name that has no values.
  std::span<const Value> operator[](std::string_view name) const;
  /// The first value of that name, which is a number.
  double real(std::string_view name) const;
  bool operator==(const Attributes&) const = default;

  /// As "axis=1 sizes=2,3", in the order of the names.
  std::string text() const;

 private:
  static std::string_view take_name(std::string_view& names);

  std::map<std::string_view, std::vector<Value>> lists_;
};

template <>
struct FieldsOf<TensorSpec> {
  SPOOL_ATTRIBUTES(shape, dtype, device);
};

}  // namespace spool::detail
