#pragma once

#include <spool/tensor.h>

#include <memory>

namespace SPOOL_API spool {

namespace detail {

inline constexpr std::size_t most_arguments = 8;

template <std::size_t>
using TensorArgument = const Tensor&;

template <class Fn, std::size_t... index>
constexpr bool takes_tensors(std::index_sequence<index...> /*arguments*/) {
  return std::is_invocable_v<Fn&, TensorArgument<index>...>;
}

template <class Fn, std::size_t count = 0>
constexpr bool takes_some_tensors() {
  if constexpr (count > most_arguments) {
    return false;
  } else if constexpr (takes_tensors<Fn>(std::make_index_sequence<count>())) {
    return true;
  } else {
    return takes_some_tensors<Fn, count + 1>();
  }
}

/// Marks Spool's own callables, which take any number of tensors as a vector.
struct TakesTensorList {};

[[noreturn]] void throw_argument_count(std::size_t count);

inline std::vector<Tensor> as_list(Tensor x) { return {std::move(x)}; }
inline std::vector<Tensor> as_list(std::vector<Tensor> list) { return list; }
template <std::size_t count>
std::vector<Tensor> as_list(const std::array<Tensor, count>& list) {
  return {list.begin(), list.end()};
}

template <class Fn, class... Arguments>
std::vector<Tensor> results_of(Fn& fn, const Arguments&... arguments) {
  if constexpr (std::is_void_v<decltype(fn(arguments...))>) {
    fn(arguments...);
    return {};
  } else {
    return as_list(fn(arguments...));
  }
}

template <std::size_t count = 0, class Fn>
std::vector<Tensor> call_with(Fn& fn, const std::vector<Tensor>& inputs) {
  if constexpr (std::is_base_of_v<TakesTensorList, Fn> || !takes_some_tensors<Fn>()) {
    return results_of(fn, inputs);
  } else if constexpr (count > most_arguments) {
    throw_argument_count(inputs.size());
  } else {
    if constexpr (takes_tensors<Fn>(std::make_index_sequence<count>())) {
      if (inputs.size() == count) {
        return [&]<std::size_t... index>(std::index_sequence<index...>) {
          return results_of(fn, inputs[index]...);
        }(std::make_index_sequence<count>());
      }
    }
    return call_with<count + 1>(fn, inputs);
  }
}

/// The only element of `outputs`; throws in the name of `caller` if there are more or none.
Tensor only_output(const char* caller, std::vector<Tensor> outputs);

}  // namespace detail

/// Any function of tensors. It converts from a callable that takes up to eight Tensors or a vector
/// of them, and returns a Tensor, an array or vector of them, or nothing. Copies share the
/// callable.
class Function : public detail::TakesTensorList {
 public:
  template <class Fn>
    requires(!std::is_same_v<Fn, Function>)
  Function(Fn fn)
      : callable_(std::make_shared<Fn>(std::move(fn))),
        call_([](void* callable, const std::vector<Tensor>& inputs) {
          return detail::call_with(*static_cast<Fn*>(callable), inputs);
        }) {}
  /// These pick Spool's function where C has one of the same name: `grad(sin)`.
  Function(Tensor (*fn)(Tensor)) : Function([fn](const Tensor& x) { return fn(x); }) {}
  Function(Tensor (*fn)(const Tensor&)) : Function([fn](const Tensor& x) { return fn(x); }) {}
  /// This one picks the overload without options: `grad(matmul)`.
  Function(Tensor (*fn)(const Tensor&, const Tensor&))
      : Function([fn](const Tensor& a, const Tensor& b) { return fn(a, b); }) {}
  // Moving copies, so that no Function is ever empty.
  Function(const Function&) = default;
  Function& operator=(const Function&) = default;

  /// A vector in, a vector out. Throws if the callable does not take that many tensors.
  std::vector<Tensor> operator()(const std::vector<Tensor>& inputs) const {
    return call_(callable_.get(), inputs);
  }

  /// Any number of Tensors in, one Tensor out: an undefined one if the function gives none. Throws
  /// if it gives several.
  template <std::same_as<Tensor>... Tensors>
  Tensor operator()(const Tensors&... inputs) const {
    std::vector<Tensor> outputs = (*this)(std::vector<Tensor>{inputs...});
    return outputs.empty() ? Tensor() : detail::only_output("function", std::move(outputs));
  }

 private:
  std::shared_ptr<void> callable_;
  std::vector<Tensor> (*call_)(void* callable, const std::vector<Tensor>& inputs);
};

}  // namespace spool
