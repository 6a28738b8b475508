// Matrix products and linear algebra, in f32 and f64, on the last two axes; and derivative
// matrices.
#pragma once

#include <spool/function.h>
#include <spool/math.h>
#include <spool/precision.h>
#include <spool/random.h>

#include <optional>

namespace SPOOL_API spool {

struct MatmulOptions {
  detail::NamedFields named = {};
  Precision precision = Precision::f32;
};

/// [..., m, k] and [..., k, n] to [..., m, n]. As in NumPy, batch dims broadcast, and either
/// operand may be a vector.
Tensor matmul(const Tensor& a, const Tensor& b);
Tensor matmul(const Tensor& a, const Tensor& b, const MatmulOptions& options);

struct LinearOptions {
  detail::NamedFields named = {};
  /// [out], or undefined for none.
  Tensor bias = {};
  Activation activation = Activation::none;
  Precision precision = Precision::f32;
};

/// activation(matmul(x, weight) + bias), for x [..., in] and weight [in, out]. The bias and relu
/// run in the product's own pass; any other activation takes another.
Tensor linear(const Tensor& x, const Tensor& weight, const LinearOptions& options = {});

struct AttentionOptions {
  detail::NamedFields named = {};
  /// Query i sees keys 0 to i.
  bool causal = false;
  /// bool [..., S]: true hides that key from every query.
  Tensor key_is_padding = {};
  /// bool [T, S] or [..., heads, T, S], where any dim may be 1: false hides that key from that
  /// query. For one head, its dim may be left out.
  Tensor may_attend = {};
  /// Shaped likewise, and added to the scaled scores: -inf hides. It has a gradient.
  Tensor score_bias = {};
  /// How many heads lie side by side in the last dim.
  int64_t heads = 1;
  /// Of the scores. By default it is 1 / sqrt(the size of one head's key).
  std::optional<double> scale = {};
  /// The share of the weights that is dropped. Above 0, it needs a `generator`.
  double dropout = 0;
  std::optional<Generator> generator = {};
};

/// softmax(scale q k') v, for queries [..., T, C], keys [..., S, C] and values [..., S, D], as
/// [..., T, D]. What a mask hides has no effect on a value or a gradient, even if it is NaN, and a
/// query that sees no key gives zeros. Memory grows linearly with T and S, both ways.
Tensor scaled_dot_product_attention(const Tensor& queries, const Tensor& keys, const Tensor& values,
                                    const AttentionOptions& options = {});

// These four run on the CPU only, on square matrices with any batch dims. A matrix counts as
// singular when rounding its entries to their dtype could account for its whole determinant. The
// scale of its rows and columns plays no part.

/// The x of a x = b, for b [n] or [..., n, k]. A singular matrix is refused.
Tensor solve(const Tensor& a, const Tensor& b);
/// A singular matrix is refused here too.
Tensor inverse(const Tensor& a);
/// The lower factor of a's symmetric part, which must be positive definite and not singular.
Tensor cholesky(const Tensor& a);
/// The logarithm of the determinant: NaN where that is negative, and -inf for a singular matrix.
Tensor logdet(const Tensor& a);

/// `jacobian(f)(x)` has the shape of f's one output followed by that of `x`. With a vector of
/// inputs there is one for each. It costs a backward pass for each output element.
Function jacobian(const Function& f);

/// `hessian(f)(x)` has the shape of `x` twice, for an `f` of one input and one output element.
Function hessian(const Function& f);

}  // namespace spool
