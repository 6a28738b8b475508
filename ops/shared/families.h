// Each op family lists its ops; builtin_ops.cpp gathers the lists.
#pragma once

#include "autograd/op/registry.h"

namespace spool::detail {

// Elementwise, reducing and arranging.
OpTypes unary_ops();
OpTypes arithmetic_ops();
OpTypes activation_slope_ops();
OpTypes select_ops();
OpTypes convert_ops();
OpTypes update_ops();
OpTypes range_ops();
OpTypes reduce_ops();
OpTypes reshape_ops();
OpTypes permute_ops();
OpTypes slice_ops();
OpTypes concat_ops();
OpTypes index_ops();
OpTypes sort_ops();

// Windows and blocks.
OpTypes pool_ops();
OpTypes conv_ops();
OpTypes batch_block_ops();
OpTypes resize_ops();

// Products, losses, normalisation and randomness.
OpTypes matmul_ops();
OpTypes linalg_ops();
OpTypes softmax_ops();
OpTypes loss_ops();
OpTypes batch_norm_ops();
OpTypes layer_norm_ops();
OpTypes random_ops();

// Sequences.
OpTypes recurrent_ops();
OpTypes attention_ops();

}  // namespace spool::detail
