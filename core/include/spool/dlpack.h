// Exchanges tensors with other frameworks. Opt-in: the program that includes it supplies DLPack,
// 0.6 or later. Tensors leave from any device, and arrive from host memory.
#pragma once

#include <dlpack/dlpack.h>
#include <spool/foreign.h>

namespace SPOOL_API spool {
namespace detail {

/// DLPACK_FLAG_BITMASK_IS_COPIED, which the first headers of DLPack 1 lack.
inline constexpr uint64_t dlpack_is_copied = 2;

inline DLDataType dlpack_type(DType dtype) {
  constexpr uint8_t bool_code = 6;  // kDLBool, which DLPack 0.8 named.
  const uint8_t code = dtype == DType::boolean ? bool_code
                       : dtype == DType::bf16  ? uint8_t{kDLBfloat}
                       : dtype == DType::u8    ? uint8_t{kDLUInt}
                       : is_floating(dtype)    ? uint8_t{kDLFloat}
                                               : uint8_t{kDLInt};
  return {code, static_cast<uint8_t>(8 * size_of(dtype)), 1};
}

inline DType dtype_from_dlpack(DLDataType type) {
  using enum DType;
  for (const DType dtype : {f32, f64, f16, bf16, i32, i64, u8, boolean}) {
    const DLDataType own = dlpack_type(dtype);
    if (type.code == own.code && type.bits == own.bits && type.lanes == 1) return dtype;
  }
  throw Error("from_dlpack", "Spool has no dtype for type code " + std::to_string(type.code) +
                                 " with " + std::to_string(type.lanes) + " x " +
                                 std::to_string(type.bits) + " bits; convert the array first");
}

inline Tensor import_dlpack(const DLTensor& array, std::shared_ptr<const void> owner) {
  if (array.device.device_type != kDLCPU && array.device.device_type != kDLCUDAHost) {
    throw Error("from_dlpack", "device type " + std::to_string(array.device.device_type) +
                                   " is not host memory; move the array to the CPU first");
  }
  if (array.ndim < 0 || array.ndim > max_rank || (array.ndim > 0 && !array.shape)) {
    throw Error("from_dlpack", "needs a shape of 0 to " + std::to_string(max_rank) +
                                   " dims, but ndim is " + std::to_string(array.ndim));
  }
  const char* first =
      array.data ? static_cast<const char*>(array.data) + array.byte_offset : nullptr;
  const Shape shape(std::span(array.shape, static_cast<std::size_t>(array.ndim)));
  return import_array({first, shape, dtype_from_dlpack(array.dtype), array.strides},
                      std::move(owner));
}

template <class Managed>
std::shared_ptr<Managed> own_dlpack(Managed* managed) {
  if (!managed) throw Error("from_dlpack", "the pointer is null");
  return {managed, [](Managed* self) {
            if (self->deleter) self->deleter(self);
          }};
}

template <class Managed>
Managed* export_dlpack(Tensor x) {
  struct Export {
    Tensor tensor;
    Ints dims = tensor.shape();
    Ints strides = dims;
    Managed managed = {};
  };
  std::unique_ptr<Export> held(new Export{unshared(std::move(x))});
  int64_t stride = 1;
  for (int axis = held->dims.size() - 1; axis >= 0; --axis) {
    held->strides[axis] = stride;
    stride *= held->dims[axis];
  }
  const Device device = held->tensor.device();
  held->managed.dl_tensor = {const_cast<void*>(finished_data(held->tensor)),
                             {device.is_cpu() ? kDLCPU : kDLCUDA, device.index()},
                             held->dims.size(),
                             dlpack_type(held->tensor.dtype()),
                             held->dims.begin(),
                             held->strides.begin(),
                             0};
  held->managed.manager_ctx = held.get();
  held->managed.deleter = [](Managed* self) { delete static_cast<Export*>(self->manager_ctx); };
  return &held.release()->managed;
}

}  // namespace detail

/// A CPU tensor with a copy of `array`, whatever its strides.
inline Tensor from_dlpack(const DLTensor& array) { return detail::import_dlpack(array, nullptr); }

/// The same, and calls the deleter, even if it throws. The producer may go on writing to its array.
inline Tensor from_dlpack(DLManagedTensor* managed) {
  return from_dlpack(detail::own_dlpack(managed)->dl_tensor);
}

/// The consumer may write to the result, so it is a copy unless `x` is moved in and shares its
/// storage with no other tensor. The consumer calls the deleter.
inline DLManagedTensor* to_dlpack(Tensor x) {
  return detail::export_dlpack<DLManagedTensor>(std::move(x));
}

#if defined(DLPACK_MAJOR_VERSION) && DLPACK_MAJOR_VERSION == 1

/// The same for DLPack 1; another major version is refused. A contiguous, aligned array that its
/// producer flagged as a copy is not copied again.
inline Tensor from_dlpack(DLManagedTensorVersioned* managed) {
  const auto owner = detail::own_dlpack(managed);
  if (managed->version.major != DLPACK_MAJOR_VERSION) {
    throw Error("from_dlpack", "the array is of DLPack " + std::to_string(managed->version.major) +
                                   ", but this program was built for DLPack 1");
  }
  const bool is_ours_alone = (managed->flags & detail::dlpack_is_copied) != 0;
  return detail::import_dlpack(managed->dl_tensor, is_ours_alone ? owner : nullptr);
}

/// Flagged read-only. Not every consumer respects that, so it copies when `to_dlpack` does.
inline DLManagedTensorVersioned* to_dlpack_versioned(Tensor x) {
  auto* managed = detail::export_dlpack<DLManagedTensorVersioned>(std::move(x));
  managed->version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION};
  managed->flags = DLPACK_FLAG_BITMASK_READ_ONLY;
  return managed;
}

#endif

}  // namespace spool
