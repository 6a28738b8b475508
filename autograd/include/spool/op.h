// The contract that every op keeps, built in or a user's. An op is a small copyable struct:
//
//   struct Cube {
//     static constexpr const char* name = "cube";
//     TensorSpec infer(Inputs inputs) const;  // Validates; an array or vector for several outputs.
//     void forward(Forward& call) const;
//     void save(Save& call) const;            // Optional: by default nothing is kept.
//     void backward(Backward& call) const;    // Optional if no output is floating.
//     static constexpr unsigned overwritable_inputs = 0b1;  // Optional: see Forward::output.
//   };
#pragma once

#include <spool/tensor.h>

#include <new>

namespace SPOOL_API spool {

/// An op's inputs: all defined, and all on one device.
using Inputs = std::span<const Tensor>;

namespace kernels {
class KeptForms;
}  // namespace kernels

namespace detail {
class Attributes;
struct Edge;
class Examples;
struct ForwardAccess;
struct OpType;
struct RowRule;
class SavePlan;
class Sweep;
struct Views;
void run_op(const OpType& type, const void* op, Inputs inputs, std::span<const TensorSpec> specs,
            std::span<Tensor> outputs);
}  // namespace detail

/// What an op's `forward` works with. No tape records the ops that it calls. It is skipped when
/// every output is empty. Here and in Backward, an index that the op lacks is refused.
class Forward {
 public:
  int input_count() const { return static_cast<int>(inputs_.size()); }
  const Tensor& input(int index) const;
  /// As `infer` gave it.
  const TensorSpec& output_spec(int index = 0) const;
  /// That of the outputs.
  Device device() const { return specs_.empty() ? input(0).device() : specs_.front().device; }

  /// An output's memory on its device, not initialised; write every element. Output 0 may be the
  /// memory of an input whose bit is set in the op's `overwritable_inputs`.
  template <Element T>
  T* output(int index = 0) {
    require_dtype(index, dtype_of<T>);
    return static_cast<T*>(output_data(index));
  }
  /// The same, whatever the dtype.
  void* output_data(int index = 0);

  /// Gives a finished tensor as an output instead. It must have the spec that `infer` gave.
  void set_output(int index, Tensor value);

 private:
  friend struct detail::ForwardAccess;

  Forward(const detail::OpType& type, Inputs inputs, std::span<const TensorSpec> specs,
          std::span<Tensor> outputs, unsigned overwritable, kernels::KeptForms* kept)
      : type_(type),
        inputs_(inputs),
        specs_(specs),
        outputs_(outputs),
        kept_(kept),
        overwritable_(overwritable) {}

  void require_dtype(int index, DType dtype) const;

  const detail::OpType& type_;
  Inputs inputs_;
  std::span<const TensorSpec> specs_;
  std::span<Tensor> outputs_;
  kernels::KeptForms* kept_;
  unsigned overwritable_;
  bool has_reused_input_ = false;
  bool has_given_outputs_ = false;
};

/// What an op's `save` works with: it names the values that `backward` will read.
class Save {
 public:
  /// Whether the gradient of an input will be asked for.
  bool wants(int input) const { return (wanted_ & bit(input)) != 0; }
  /// These keep a value for `backward`.
  void input(int index) { inputs_ |= bit(index); }
  void all_inputs() { inputs_ = ~uint64_t{0}; }
  void output(int index = 0) { outputs_ |= bit(index); }

 private:
  friend class detail::SavePlan;

  explicit Save(uint64_t wanted) : wanted_(wanted) {}

  /// Indices from 63 up share a bit, which at worst saves too much.
  static uint64_t bit(int index) { return uint64_t{1} << (index < 0 || index > 63 ? 63 : index); }

  uint64_t wanted_;
  uint64_t inputs_ = 0;
  uint64_t outputs_ = 0;
};

/// What an op's `backward` works with. Write the rule with ops, so that it differentiates again.
class Backward {
 public:
  int input_count() const { return input_count_; }
  int output_count() const { return output_count_; }
  /// Whether an input's gradient is asked for.
  bool wants(int input) const;

  /// Saved values. They throw unless `save` named them.
  const Tensor& input(int index) const;
  const Tensor& output(int index = 0) const;
  /// Known whether or not the input was saved.
  const TensorSpec& input_spec(int index) const;

  /// Whether any gradient reached an output. At least one has.
  bool has_grad(int output) const;
  /// An output's cotangent; zeros if none reached it.
  const Tensor& grad(int output = 0);
  /// The same for the last use, which lets an op reuse its memory.
  Tensor take_grad(int output = 0);

  /// Adds to an input's gradient, whose spec `value` must have. Ignored if it is not wanted.
  /// An input that is given nothing has a gradient of zero.
  void add_gradient(int input, Tensor value);

 private:
  friend class detail::Sweep;

  Backward(const char* name, detail::Sweep& sweep, const detail::Edge* edges, int input_count,
           int output_count)
      : name_(name),
        sweep_(sweep),
        edges_(edges),
        input_count_(input_count),
        output_count_(output_count) {}

  const detail::Edge& input_edge(int index) const;
  const detail::Edge& output_edge(int index) const;

  const char* name_;
  detail::Sweep& sweep_;
  const detail::Edge* edges_;
  int input_count_;
  int output_count_;
  bool must_stay_tracked_ = false;
};

namespace detail {

/// An op's type with its members erased, so that the engine is compiled once.
struct OpType {
  const char* name;
  std::size_t size;
  std::size_t alignment;
  unsigned overwritable_inputs = 0;
  bool updates_in_place = false;  ///< Each output may take over the input of the same index.
  bool cannot_wait = false;       ///< It may throw as it runs, or other processes wait for it.
  bool is_linear = false;  ///< In its floating inputs together, so it maps their tangents too.
  bool registered = false;
  void (*copy)(void* place, const void* op) = nullptr;
  void (*destroy)(void* op) = nullptr;
  // Each of the rest is null for an op that lacks the member.
  void (*view)(const void* op, const Views& call) = nullptr;
  void (*forward)(const void* op, Forward& call) = nullptr;
  void (*save)(const void* op, Save& call) = nullptr;
  void (*backward)(const void* op, Backward& call) = nullptr;
  void (*list_attributes)(const void* op, Attributes& list) = nullptr;
  RowRule (*row_rule)(const void* op, Inputs inputs) = nullptr;
  void (*batch)(const void* op, Examples& call) = nullptr;
  /// Stands in for a NanDetector's own check, and sees the inputs as they were.
  void (*require_finite)(const void* op, Inputs inputs, Inputs outputs) = nullptr;

  constexpr bool is_built_in() const { return list_attributes != nullptr; }
};

template <class Op>
constexpr OpType make_op_type() {
  constexpr bool built_in =
      requires(const Op& op, Attributes& list) { Op::list_attributes(op, list); };
  OpType type{Op::name, sizeof(Op), alignof(Op)};
  if constexpr (requires { Op::overwritable_inputs; }) {
    type.overwritable_inputs = Op::overwritable_inputs;
  }
  type.copy = [](void* place, const void* op) { new (place) Op(*static_cast<const Op*>(op)); };
  type.destroy = [](void* op) { static_cast<Op*>(op)->~Op(); };
  if constexpr (!built_in || requires { &Op::forward; }) {
    type.forward = [](const void* op, Forward& call) { static_cast<const Op*>(op)->forward(call); };
  }
  if constexpr (requires { &Op::save; }) {
    type.save = [](const void* op, Save& call) { static_cast<const Op*>(op)->save(call); };
  }
  if constexpr (requires { &Op::backward; }) {
    type.backward = [](const void* op, Backward& call) {
      static_cast<const Op*>(op)->backward(call);
    };
  }
  if constexpr (built_in && requires { &Op::view; }) {
    type.view = [](const void* op, const Views& call) { static_cast<const Op*>(op)->view(call); };
  }
  if constexpr (built_in && requires { &Op::row_rule; }) {
    type.row_rule = [](const void* op, Inputs inputs) {
      return static_cast<const Op*>(op)->row_rule(inputs);
    };
  }
  if constexpr (built_in && requires { &Op::batch; }) {
    type.batch = [](const void* op, Examples& call) { static_cast<const Op*>(op)->batch(call); };
  }
  if constexpr (built_in && requires { &Op::require_finite; }) {
    type.require_finite = [](const void* op, Inputs inputs, Inputs outputs) {
      static_cast<const Op*>(op)->require_finite(inputs, outputs);
    };
  }
  if constexpr (built_in) {
    type.updates_in_place = requires { Op::updates_in_place; };
    type.cannot_wait = requires { Op::cannot_wait; };
    type.is_linear = requires { Op::is_linear; };
    type.registered = true;
    type.list_attributes = [](const void* op, Attributes& list) {
      Op::list_attributes(*static_cast<const Op*>(op), list);
    };
  }
  return type;
}

template <class Op>
inline constinit OpType op_type = make_op_type<Op>();

void register_op_type(OpType& type);
void check_call(OpType& type, Inputs inputs);

template <std::size_t count>
std::array<Tensor, count> outputs_for(const std::array<TensorSpec, count>& /*specs*/) {
  return {};
}
inline std::vector<Tensor> outputs_for(const std::vector<TensorSpec>& specs) {
  return std::vector<Tensor>(specs.size());
}

/// The caller must own `inputs` and drop them afterwards, since one may have been overwritten.
template <class Op>
auto apply_to_owned(const Op& op, Inputs inputs) {
  check_call(op_type<Op>, inputs);
  const auto specs = op.infer(inputs);
  if constexpr (std::is_same_v<decltype(specs), const TensorSpec>) {
    Tensor output;
    run_op(op_type<Op>, &op, inputs, {&specs, 1}, {&output, 1});
    return output;
  } else {
    auto outputs = outputs_for(specs);
    run_op(op_type<Op>, &op, inputs, specs, outputs);
    return outputs;
  }
}

}  // namespace detail

/// Makes an op callable. Doing so again is harmless. It may have the name of a built-in op, but not
/// that of another op of yours.
template <class Op>
void register_op() {
  detail::register_op_type(detail::op_type<Op>);
}

/// Runs an op and records it on the tapes that track an input. Returns a Tensor, or an array or
/// vector of them, as `infer` does specs.
template <class Op, std::convertible_to<Tensor>... Tensors>
auto apply_op(const Op& op, Tensors&&... inputs) {
  const std::array<Tensor, sizeof...(Tensors)> owned{std::forward<Tensors>(inputs)...};
  return detail::apply_to_owned(op, owned);
}

template <class Op>
auto apply_op(const Op& op, std::vector<Tensor> inputs) {
  const std::vector<Tensor> owned = std::move(inputs);
  return detail::apply_to_owned(op, owned);
}

}  // namespace spool
