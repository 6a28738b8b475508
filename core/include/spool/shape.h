#pragma once

#include <spool/error.h>

#include <array>
#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <string>

namespace SPOOL_API spool {

/// The most dims that a tensor can have.
inline constexpr int max_rank = 8;

namespace detail {

[[noreturn]] void throw_list_too_long();
[[noreturn]] void throw_list_index(int64_t index, int size);

template <class Range, class T>
concept RangeOf = requires(const Range& range) {
  { *range.begin() } -> std::convertible_to<T>;
  range.end();
};

/// At most `max_rank` values, held inline. A negative index counts from the end.
template <class T>
class InlineList {
 public:
  constexpr int size() const { return size_; }
  constexpr bool empty() const { return size_ == 0; }
  constexpr const T* begin() const { return items_.data(); }
  constexpr const T* end() const { return items_.data() + size_; }
  constexpr T* begin() { return items_.data(); }
  constexpr T* end() { return items_.data() + size_; }
  constexpr const T& operator[](int64_t index) const& { return items_[position(index)]; }
  constexpr T& operator[](int64_t index) & { return items_[position(index)]; }
  constexpr T operator[](int64_t index) const&& { return items_[position(index)]; }

  constexpr void push_back(const T& value) {
    if (size_ == max_rank) throw_list_too_long();
    items_[size_++] = value;
  }

  constexpr bool operator==(const InlineList& other) const {
    if (size_ != other.size_) return false;
    for (int i = 0; i < size_; ++i) {
      if (!(items_[i] == other.items_[i])) return false;
    }
    return true;
  }

 private:
  constexpr int64_t position(int64_t index) const {
    if (index < -size_ || index >= size_) throw_list_index(index, size_);
    return index < 0 ? index + size_ : index;
  }

  std::array<T, max_rank> items_{};
  int size_ = 0;
};

}  // namespace detail

/// Up to eight integers, for axes, windows and the like: `3`, `{1, 7}` or a container. It has
/// `size`, `empty`, `begin`, `end`, `push_back`, `==` and `[]`, where a negative index counts from
/// the end. A ninth value and an index out of range are refused.
class Ints : public detail::InlineList<int64_t> {
 public:
  constexpr Ints() = default;

  template <std::integral... Values>
  constexpr Ints(Values... values) {
    (push_back(static_cast<int64_t>(values)), ...);
  }

  template <detail::RangeOf<int64_t> Range>
  constexpr Ints(const Range& values) {
    for (const auto value : values) push_back(static_cast<int64_t>(value));
  }
};

/// A tensor's extents; `{}` is a scalar's. Throws on a negative dim or an overflowing product.
class Shape {
 public:
  constexpr Shape() = default;
  Shape(const Ints& dims);

  template <std::integral... Dims>
  Shape(Dims... dims) : Shape(Ints(dims...)) {}

  template <detail::RangeOf<int64_t> Range>
  Shape(const Range& dims) : Shape(Ints(dims)) {}

  int rank() const { return dims_.size(); }
  /// The number of elements.
  int64_t numel() const { return numel_; }
  /// One extent; a negative axis counts from the end. Throws if there is no such axis.
  int64_t operator[](int64_t axis) const { return dims_[axis]; }
  const int64_t* begin() const { return dims_.begin(); }
  const int64_t* end() const { return dims_.end(); }
  bool operator==(const Shape& other) const { return dims_ == other.dims_; }

 private:
  Ints dims_;
  int64_t numel_ = 1;
};

/// As "[2,3]".
std::string to_string(const Ints& values);
std::string to_string(const Shape& shape);

}  // namespace spool
