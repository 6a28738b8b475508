// A recurrence and its gradient. What needs no earlier step is one product that covers all steps.
#include "devices/cpu/recurrent/recurrence.h"

#include "devices/cpu/conv/specials.h"
#include "devices/cpu/recurrent/cells.h"
#include "devices/cpu/recurrent/step_product.h"
#include "devices/kernels/matmul.h"
#include "devices/kernels/reduce.h"

namespace spool::cpu {
namespace {

using product::Region;
using product::Span;
using product::StepProduct;

template <class T>
class Recurrent : kernels::RecurrenceInputs {
 public:
  explicit Recurrent(const kernels::RecurrenceInputs& inputs) : RecurrenceInputs(inputs) {}

  bool has_routines() const { return routines_ != nullptr; }

  void forward(const kernels::Recurrence& kernel) const {
    const Trace<T> trace = trace_at(static_cast<T*>(kernel.trace));
    T* const y = static_cast<T*>(kernel.y);
    run(kernels::Matmul{dtype,
                        1,
                        lines_,
                        gates_,
                        features,
                        {operands.x},
                        {operands.input_weight},
                        trace.gates,
                        operands.input_bias,
                        false,
                        false,
                        precision});
    const StepProduct<T> product({typed(operands.hidden_weight), gates_, 1}, samples,
                                 {width, state_row_}, {gates_, gates_});
    product.for_each_block(steps, [&](Span block) {
      const detail::Scratch<T> sums(block.count * gates_);
      carry(block, operands.state, kernel.last_state, reverse, [&](int64_t t, T* state) {
        if (has_step(block, t)) {
          product.multiply(block.count, state, sums.data(), {.bias = typed(operands.hidden_bias)},
                           {rows_of(trace.gates, gates_, block, t), rows_of(y, width, block, t)});
        }
        product.for_each_row(block.count, [&](int64_t row) {
          const int64_t line = (block.first + row) * steps + t;
          if (has_step({block.first + row, 1}, t)) {
            routines_->step(width, sums.data() + row * gates_, line_of(trace, line),
                            state + row * state_row_, y + line * width);
          } else {
            for (T* const to : {y, trace.kept, trace.old_hidden}) {
              std::fill_n(to + line * width, width, 0);
            }
          }
        });
      });
    });
  }

  /// False if the state's gradient is not finite. What is spoilt at any step spreads to that.
  bool backward(const kernels::RecurrenceGrad& kernel) const {
    const Trace<const T> trace = trace_at(typed(kernel.trace));
    // The gradients of the two products, which are one and the same in an LSTM.
    const int64_t apart = cell == detail::Cell::lstm ? 0 : lines_ * gates_;
    const detail::Scratch<T> dsums(apart + lines_ * gates_);
    T* const dinput = dsums.data();
    T* const dhidden = dinput + apart;
    const detail::Scratch<T> own_dstate(samples * state_row_);
    void* const dstate = kernel.gradients.state ? kernel.gradients.state : own_dstate.data();
    const StepProduct<T> product({typed(operands.hidden_weight), 1, gates_}, samples,
                                 {gates_, steps * gates_}, {width, state_row_});
    product.for_each_block(steps, [&](Span block) {
      carry(block, kernel.dlast_state, dstate, !reverse, [&](int64_t t, T* state) {
        product.for_each_row(block.count, [&](int64_t row) {
          const int64_t line = (block.first + row) * steps + t;
          if (has_step({block.first + row, 1}, t)) {
            routines_->step_back(width, line_of(trace, line), typed(kernel.dy) + line * width,
                                 state + row * state_row_, dinput + line * gates_,
                                 dhidden + line * gates_);
          } else {
            for (T* const to : {dinput, dhidden}) std::fill_n(to + line * gates_, gates_, 0);
          }
        });
        if (!has_step(block, t)) return;
        const int64_t next = std::clamp<int64_t>(reverse ? t + 1 : t - 1, 0, steps - 1);
        product.multiply(
            block.count, dhidden + (block.first * steps + t) * gates_, state, {.accumulate = true},
            {rows_of(trace.gates, gates_, block, next), rows_of(dinput, gates_, block, next)});
      });
    });
    if (specials_in(elements_at<T>(dstate, samples * state_row_)).spoilt) return false;
    sum_over_steps(kernel.gradients, trace.old_hidden, dinput, dhidden);
    return true;
  }

 private:
  static const T* typed(const void* data) { return static_cast<const T*>(data); }
  static void run(const auto& kernel) { kernels::cpu_backend().run(&kernel); }

  template <class U>
  Trace<U> trace_at(U* data) const {
    return {data, data + lines_ * gates_, data + lines_ * (gates_ + width)};
  }

  template <class U>
  Trace<U> line_of(const Trace<U>& trace, int64_t line) const {
    return {trace.gates + line * gates_, trace.kept + line * width,
            trace.old_hidden + line * width};
  }

  /// A block's part of an array [samples, steps, length], at step `t`.
  Region<T> rows_of(const T* data, int64_t length, Span block, int64_t t) const {
    return {data + (block.first * steps + t) * length, length, block.count, steps * length};
  }

  bool has_step(Span block, int64_t t) const {
    return !lengths || *std::max_element(lengths + block.first, lengths + block.end()) > t;
  }

  /// Calls `step(t, state)` for each step, on a copy of a block's state with a row for each sample.
  void carry(Span block, const void* first, void* last, bool backwards,
             detail::FunctionRef<void(int64_t, T*)> step) const {
    const int64_t parts = state_parts(cell);
    const detail::Scratch<T> state(block.count * state_row_);
    const auto offset = [&](int64_t i) {
      return (i % parts * samples + block.first + i / parts) * width;
    };
    for (int64_t i = 0; i < block.count * parts; ++i) {
      std::copy_n(typed(first) + offset(i), width, state.data() + i * width);
    }
    for (int64_t t = 0; t < steps; ++t) step(backwards ? steps - 1 - t : t, state.data());
    for (int64_t i = 0; i < block.count * parts; ++i) {
      std::copy_n(state.data() + i * width, width, static_cast<T*>(last) + offset(i));
    }
  }

  /// Every gradient but the state's.
  void sum_over_steps(const kernels::RecurrenceOperands<void*>& to, const T* old_hidden,
                      const T* dinput, const T* dhidden) const {
    using Operand = kernels::Matmul::Operand;
    const auto multiply = [&](void* y, int64_t m, int64_t n, int64_t k, Operand a, Operand b) {
      if (y) run(kernels::Matmul{dtype, 1, m, n, k, a, b, y, nullptr, false, true, precision});
    };
    const auto add_up = [&](void* y, const T* x) {
      if (y) run(kernels::Reduce{kernels::ReduceFn::sum, dtype, {1, lines_, gates_}, x, y});
    };
    multiply(to.x, lines_, features, gates_, {dinput}, {operands.input_weight, true});
    multiply(to.input_weight, features, gates_, lines_, {operands.x, true}, {dinput});
    multiply(to.hidden_weight, width, gates_, lines_, {old_hidden, true}, {dhidden});
    add_up(to.input_bias, dinput);
    if (dhidden == dinput && to.input_bias && to.hidden_bias) {
      std::copy_n(typed(to.input_bias), gates_, static_cast<T*>(to.hidden_bias));
    } else {
      add_up(to.hidden_bias, dhidden);
    }
  }

  const CellRoutines<T>* routines_ = cell_routines<T>(cell);
  int64_t lines_ = samples * steps;
  int64_t gates_ = gate_count(cell) * width;
  int64_t state_row_ = state_parts(cell) * width;
};

}  // namespace

kernels::Path run_tuned(const kernels::Recurrence& kernel) {
  return detail::visit_float(kernel.inputs.dtype, [&]<class T>(T) {
    const Recurrent<T> recurrent(kernel.inputs);
    if (!recurrent.has_routines()) return kernels::declined;
    recurrent.forward(kernel);
    return "recurrence";
  });
}

kernels::Path run_tuned(const kernels::RecurrenceGrad& kernel) {
  return detail::visit_float(kernel.inputs.dtype, [&]<class T>(T) {
    const Recurrent<T> recurrent(kernel.inputs);
    return recurrent.has_routines() && recurrent.backward(kernel) ? "recurrence"
                                                                  : kernels::declined;
  });
}

}  // namespace spool::cpu
