// The general matrix product that matmul and every pass of direct convolution come down to.
#pragma once

#include <spool/precision.h>

#include "devices/cpu/gemm/tile.h"

namespace spool::kernels {
class KeptForms;
}

namespace spool::cpu::product {

/// `count` products result[rows, columns] = left[rows, depth] * right[depth, columns]. Grids place
/// the rows and the depth, and each `stride` leads from one product to the next. The depth may be
/// 0.
template <class T>
struct Contraction {
  struct Left {
    const T* data;
    Grid rows;
    Grid depth;
    int64_t stride;
    /// It holds the words of bf16/instructions.h, and so has half the depth.
    bool is_rounded = false;
  };
  struct Right {
    const T* data;
    Grid depth;
    int64_t column_step;
    int64_t stride;
    kernels::KeptForms* kept = nullptr;  ///< Holds its panels for later products.
  };
  struct Result {
    T* data;
    Grid rows;  ///< Columns are adjacent.
    int64_t stride;
  };

  int64_t count;
  int64_t columns;
  Left left;
  Right right;
  Result result;
  Epilogue<T> epilogue = {};
  int64_t bias_stride = 0;
  /// bf16 is an order: the caller has seen from `bf16_time_share` that it can run, and pays.
  Precision precision = Precision::f32;

  int64_t rows() const { return left.rows.size(); }
  int64_t depth() const { return right.depth.size(); }
  bool rounds() const { return precision == Precision::bf16; }
};

/// Runs it on all threads. The bits of the result do not depend on how many there are.
template <class T>
void contract(const Contraction<T>& contraction);

}  // namespace spool::cpu::product
