// Functions of two or three tensors, with broadcasts. Part of element_routines.cpp.

HWY_BEFORE_NAMESPACE();
namespace spool::cpu::HWY_NAMESPACE {

/// One row of an operand that is contiguous or repeats one element.
template <class T>
class OperandRow {
 public:
  HWY_INLINE OperandRow(const TileInput& input, int64_t row)
      : data_(static_cast<const T*>(input.data) + row * input.row_stride),
        repeats_(input.stride == 0) {}

  template <class Lanes, class D = Tag<T>>
  HWY_INLINE hn::Vec<D> load(int64_t i, Lanes lanes, D d = {}) const {
    return repeats_ ? hn::Set(d, *data_) : lanes.load(d, data_ + i);
  }

 private:
  const T* data_;
  bool repeats_;
};

template <class T>
HWY_INLINE T* row_of(const TileOutput& output, int64_t row) {
  return static_cast<T*>(output.data) + row * output.row_stride;
}

/// A vector, or for a comparison a mask. Void for a function that has no vector version in T.
template <kernels::BinaryFn fn, std::floating_point T>
HWY_INLINE auto binary_vector([[maybe_unused]] Vector<T> a, [[maybe_unused]] Vector<T> b,
                              [[maybe_unused]] T slope) {
  using Fn = kernels::BinaryFn;
  [[maybe_unused]] const Tag<T> d;
  if constexpr (fn == Fn::add) return hn::Add(a, b);
  if constexpr (fn == Fn::sub) return hn::Sub(a, b);
  if constexpr (fn == Fn::mul) return hn::Mul(a, b);
  if constexpr (fn == Fn::maximum) return larger(a, b);
  if constexpr (fn == Fn::minimum) return smaller(a, b);
  if constexpr (fn == Fn::clamp) return hn::IfThenElse(hn::Lt(a, b), b, math::at_most(a, slope));
  if constexpr (fn == Fn::div) return hn::Div(a, b);
  if constexpr (fn == Fn::atan2_slope) {
    const auto scale = larger(hn::Abs(a), hn::Abs(b));
    a = hn::Div(a, scale);
    b = hn::Div(b, scale);
    const auto ratio = hn::Div(hn::Div(a, hn::Add(hn::Mul(a, a), hn::Mul(b, b))), scale);
    return hn::IfThenZeroElse(hn::Or(hn::Eq(scale, hn::Zero(d)), hn::IsInf(scale)), ratio);
  }
  if constexpr (fn == Fn::mul_or_zero) {
    return hn::IfThenZeroElse(hn::Eq(a, hn::Zero(d)), hn::Mul(a, b));
  }
  if constexpr (fn == Fn::div_or_zero) {
    return hn::IfThenZeroElse(hn::Eq(a, hn::Zero(d)), hn::Div(a, b));
  }
  if constexpr (fn == Fn::masked_mul) return masked_product(a, b);
  if constexpr (fn == Fn::relu_grad) return hn::IfThenZeroElse(hn::Le(b, hn::Zero(d)), a);
  if constexpr (fn == Fn::tanh_grad) {
    const auto rest = hn::Sub(hn::Set(d, 1), hn::Mul(b, b));
    return hn::IfThenElse(hn::Eq(a, hn::Zero(d)), a, hn::Mul(a, rest));
  }
  if constexpr (fn == Fn::sigmoid_grad) {
    const auto product = hn::Mul(hn::Mul(a, b), hn::Sub(hn::Set(d, 1), b));
    return hn::IfThenElse(hn::Eq(a, hn::Zero(d)), a, product);
  }
  if constexpr (fn == Fn::leaky_relu) {
    return hn::IfThenElse(hn::Le(b, hn::Zero(d)), masked_product(hn::Set(d, slope), a), a);
  }
  if constexpr (fn == Fn::ties) {
    return hn::IfThenElseZero(hn::Or(hn::Eq(a, b), hn::IsNaN(a)), hn::Set(d, 1));
  }
  if constexpr (fn == Fn::equal) return hn::Eq(a, b);
  if constexpr (fn == Fn::not_equal) return hn::Not(hn::Eq(a, b));
  if constexpr (fn == Fn::less) return hn::Lt(a, b);
  if constexpr (fn == Fn::less_equal) return hn::Le(a, b);
  if constexpr (fn == Fn::pow) return math::pow(a, b);
  if constexpr (fn == Fn::pow_grad) {
    const auto n = hn::Set(d, slope);
    const auto product = hn::Mul(a, hn::Mul(n, math::pow(b, hn::Set(d, slope - 1))));
    return hn::IfThenZeroElse(hn::Or(hn::Eq(a, hn::Zero(d)), hn::Eq(n, hn::Zero(d))), product);
  }
  if constexpr (fn == Fn::atan2) return math::atan2(a, b);
  if constexpr (fn == Fn::silu_grad) return masked_product(a, math::silu_slope(b));
  if constexpr (fn == Fn::gelu_grad) return masked_product(a, math::gelu_slope(b));
}

/// No instruction multiplies bytes, but the low byte of a wider product is theirs.
HWY_INLINE Vector<uint8_t> product_of_bytes(Vector<uint8_t> a, Vector<uint8_t> b) {
  const auto left = hn::BitCast(Tag<uint16_t>(), a);
  const auto right = hn::BitCast(Tag<uint16_t>(), b);
  const auto odd = hn::ShiftLeft<8>(hn::Mul(hn::ShiftRight<8>(left), hn::ShiftRight<8>(right)));
  const auto even = hn::And(hn::Mul(left, right), hn::Set(Tag<uint16_t>(), 0xFF));
  return hn::BitCast(Tag<uint8_t>(), hn::Or(odd, even));
}

template <kernels::BinaryFn fn, std::integral T>
HWY_INLINE auto binary_vector([[maybe_unused]] Vector<T> a, [[maybe_unused]] Vector<T> b,
                              [[maybe_unused]] T slope) {
  using Fn = kernels::BinaryFn;
  if constexpr (fn == Fn::add) return hn::Add(a, b);
  if constexpr (fn == Fn::sub) return hn::Sub(a, b);
  if constexpr (fn == Fn::mul && sizeof(T) > 1) return hn::Mul(a, b);
  if constexpr (fn == Fn::mul && sizeof(T) == 1) return product_of_bytes(a, b);
  if constexpr (fn == Fn::maximum) return hn::Max(a, b);
  if constexpr (fn == Fn::minimum) return hn::Min(a, b);
  if constexpr (fn == Fn::clamp) return hn::Min(hn::Max(a, b), hn::Set(Tag<T>(), slope));
  if constexpr (fn == Fn::equal) return hn::Eq(a, b);
  if constexpr (fn == Fn::not_equal) return hn::Not(hn::Eq(a, b));
  if constexpr (fn == Fn::less) return hn::Lt(a, b);
  if constexpr (fn == Fn::less_equal) return hn::Not(hn::Lt(b, a));
}

template <kernels::BinaryFn fn, class T>
void binary_tile(TileInput a, TileInput b, TileOutput y, double slope) {
  const auto constant = static_cast<T>(slope);
  for (int64_t row = 0; row < y.rows; ++row) {
    const OperandRow<T> left(a, row);
    const OperandRow<T> right(b, row);
    const auto compute = [&](int64_t i, auto lanes) SPOOL_SIMD_LAMBDA {
      return binary_vector<fn, T>(left.load(i, lanes), right.load(i, lanes), constant);
    };
    if constexpr (kernels::gives_bool<fn>) {
      write_truths<T>(row_of<uint8_t>(y, row), y.count, y.stream, compute);
    } else {
      write_row(row_of<T>(y, row), y.count, y.stream, compute);
    }
  }
}

/// A small exponent that a whole tile shares is looked at once.
template <class T>
void power_tile(TileInput a, TileInput b, TileOutput y, double /*slope*/) {
  const math::SmallPower power(hn::Set(Tag<T>(), *static_cast<const T*>(b.data)));
  if (y.rows > 1 || a.stride == 0 || b.stride != 0 || !power.serves_all()) {
    return binary_tile<kernels::BinaryFn::pow, T>(a, b, y, 0);
  }
  const auto* x = static_cast<const T*>(a.data);
  if (power.is_product()) {
    write_row(row_of<T>(y, 0), y.count, y.stream, [&](int64_t i, auto lanes) SPOOL_SIMD_LAMBDA {
      return power.product_of(lanes.load(Tag<T>(), x + i));
    });
  } else {
    write_row(row_of<T>(y, 0), y.count, y.stream, [&](int64_t i, auto lanes) SPOOL_SIMD_LAMBDA {
      return power.of(lanes.load(Tag<T>(), x + i));
    });
  }
}

template <class T>
ElementRoutines::Zip binary_routine(kernels::BinaryFn function) {
  if constexpr (std::is_floating_point_v<T>) {
    if (function == kernels::BinaryFn::pow) return power_tile<T>;
  }
  ElementRoutines::Zip routine = nullptr;
  visit_function(function, [&]<kernels::BinaryFn fn>() {
    using Result = decltype(binary_vector<fn, T>(hn::Zero(Tag<T>()), hn::Zero(Tag<T>()), 0));
    if constexpr (!std::is_void_v<Result>) routine = binary_tile<fn, T>;
  });
  return routine;
}

/// For unsigned integers.
template <class T>
void select_tile(TileInput condition, TileInput a, TileInput b, TileOutput y) {
  const hn::Rebind<uint8_t, Tag<T>> bytes;
  for (int64_t row = 0; row < y.rows; ++row) {
    const OperandRow<uint8_t> truths(condition, row);
    const OperandRow<T> chosen(a, row);
    const OperandRow<T> other(b, row);
    write_row(row_of<T>(y, row), y.count, y.stream, [&](int64_t i, auto lanes) SPOOL_SIMD_LAMBDA {
      const auto is_false = hn::Eq(widened<T>(truths.load(i, lanes, bytes)), hn::Zero(Tag<T>()));
      return hn::IfThenElse(is_false, other.load(i, lanes), chosen.load(i, lanes));
    });
  }
}

}  // namespace spool::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
