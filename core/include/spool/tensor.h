#pragma once

#include <spool/device.h>
#include <spool/dtype.h>
#include <spool/shape.h>

#include <iosfwd>
#include <memory>
#include <span>
#include <utility>
#include <vector>

namespace SPOOL_API spool {

/// Everything about a tensor but its values.
struct TensorSpec {
  Shape shape = {};
  DType dtype = DType::f32;
  Device device = {};

  bool operator==(const TensorSpec&) const = default;
};

/// As "f32[2,3]", followed by the device unless that is the CPU.
std::string to_string(const TensorSpec& spec);

namespace detail {

struct Storage;
struct Tangent;
struct TensorAccess;
void retain(Storage* storage) noexcept;
void release(Storage* storage) noexcept;
[[noreturn]] void throw_undefined_tensor();

/// Shared ownership of a block of device memory.
class StorageRef {
 public:
  StorageRef() = default;
  explicit StorageRef(Storage* adopted) : storage_(adopted) {}
  StorageRef(const StorageRef& other) : storage_(other.storage_) {
    if (storage_) retain(storage_);
  }
  StorageRef(StorageRef&& other) noexcept : storage_(std::exchange(other.storage_, nullptr)) {}
  StorageRef& operator=(StorageRef other) noexcept {
    std::swap(storage_, other.storage_);
    return *this;
  }
  ~StorageRef() {
    if (storage_) release(storage_);
  }

  Storage* get() const { return storage_; }

 private:
  Storage* storage_ = nullptr;
};

}  // namespace detail

/// An immutable, contiguous, row-major array. Copies are cheap and share their storage.
class Tensor {
 public:
  /// An undefined tensor, as a moved-from one is. Using it throws.
  Tensor() noexcept {}  // With `= default`, g++ clears it by a slow string instruction.

  /// False for a default-made or moved-from tensor. Every other member throws for one.
  bool defined() const { return storage_.get() != nullptr; }

  const TensorSpec& spec() const& {
    if (!defined()) detail::throw_undefined_tensor();
    return spec_;
  }
  const Shape& shape() const& { return spec().shape; }
  /// Here and throughout Spool, a temporary gives a copy where anything else gives a reference.
  TensorSpec spec() const&& { return spec(); }
  Shape shape() const&& { return shape(); }
  DType dtype() const { return spec().dtype; }
  Device device() const { return spec().device; }
  int rank() const { return shape().rank(); }
  /// The number of elements.
  int64_t numel() const { return shape().numel(); }
  /// One extent; a negative axis counts from the end. Throws if there is no such axis.
  int64_t dim(int64_t axis) const { return shape()[axis]; }

  /// The elements in place, valid while this tensor is. It must be on the CPU and hold `T`.
  template <Element T>
  std::span<const T> values() const& {
    return {static_cast<const T*>(host_data(dtype_of<T>)), static_cast<std::size_t>(numel())};
  }
  template <Element T>
  void values() const&& = delete;

  /// A copy of the elements, from any device. float and double read every dtype; the other types
  /// refuse a value that they cannot hold exactly.
  template <Element T>
  std::vector<T> to_vector() const {
    return read_all<T>();
  }

  /// The only element, converted as by `to_vector`. Throws unless there is exactly one.
  template <Element T = double>
  T item() const {
    return read_only<T>();
  }

 private:
  friend struct detail::TensorAccess;

  const void* host_data(DType expected) const;
  // Unconstrained, because compilers disagree on the symbol of a constrained template.
  template <class T>
  std::vector<T> read_all() const;
  template <class T>
  T read_only() const;

  detail::StorageRef storage_;
  int64_t offset_ = 0;  ///< In bytes.
  TensorSpec spec_;
  uint64_t id_ = 0;
  uint64_t tape_ = 0;
  uint64_t stamp_ = 0;
  std::shared_ptr<detail::Tangent> tangent_;
};

namespace detail {
Tensor tensor_from_host(const void* values, std::size_t count, DType dtype, const Shape& shape);
Tensor tensor_from_bits(const std::vector<bool>& values, const Shape& shape);
}  // namespace detail

/// A CPU tensor with a copy of `values`, in row-major order. Their count must match `shape`.
template <Element T>
Tensor tensor(std::span<const T> values, const Shape& shape) {
  return detail::tensor_from_host(values.data(), values.size(), dtype_of<T>, shape);
}

template <Element T>
Tensor tensor(std::initializer_list<T> values, const Shape& shape) {
  return detail::tensor_from_host(values.begin(), values.size(), dtype_of<T>, shape);
}

template <Element T>
Tensor tensor(const std::vector<T>& values, const Shape& shape) {
  if constexpr (std::is_same_v<T, bool>) {
    return detail::tensor_from_bits(values, shape);
  } else {
    return detail::tensor_from_host(values.data(), values.size(), dtype_of<T>, shape);
  }
}

/// A one-dimensional CPU tensor.
template <Element T>
Tensor tensor(std::initializer_list<T> values) {
  return tensor<T>(values, Shape(values.size()));
}

template <Element T>
Tensor tensor(const std::vector<T>& values) {
  return tensor<T>(values, Shape(values.size()));
}

/// A CPU tensor of rank 0.
template <Element T>
Tensor scalar(T value) {
  return detail::tensor_from_host(&value, 1, dtype_of<T>, {});
}

/// The values laid out as NumPy prints them, with the middle of a large tensor left out.
std::string to_string(const Tensor& x);
/// These write `to_string` of their argument.
std::ostream& operator<<(std::ostream& out, const Tensor& x);
std::ostream& operator<<(std::ostream& out, const TensorSpec& spec);
std::ostream& operator<<(std::ostream& out, const Shape& shape);
std::ostream& operator<<(std::ostream& out, DType dtype);
std::ostream& operator<<(std::ostream& out, Device device);

}  // namespace spool
