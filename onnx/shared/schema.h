// ONNX's own protobuf classes, and its numbers for Spool's dtypes.
#pragma once

#include <onnx/onnx_pb.h>
#include <spool/dtype.h>

#include <array>
#include <utility>

namespace spool::detail {

namespace pb = ::onnx;

/// The doc_string of each initialiser that Spool writes.
inline constexpr const char* trained_note = "spool: trainable";
inline constexpr const char* untrained_note = "spool: not trainable";

inline constexpr std::array<std::pair<DType, pb::TensorProto::DataType>, 8> onnx_dtypes = {{
    {DType::f32, pb::TensorProto::FLOAT},
    {DType::f64, pb::TensorProto::DOUBLE},
    {DType::f16, pb::TensorProto::FLOAT16},
    {DType::bf16, pb::TensorProto::BFLOAT16},
    {DType::i32, pb::TensorProto::INT32},
    {DType::i64, pb::TensorProto::INT64},
    {DType::u8, pb::TensorProto::UINT8},
    {DType::boolean, pb::TensorProto::BOOL},
}};

}  // namespace spool::detail
