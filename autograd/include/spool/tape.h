#pragma once

#include <spool/parameter.h>

#include <unordered_map>

namespace SPOOL_API spool {

/// The result of `Tape::gradient`. spool/clipping.h scales and clips it.
class Gradients {
 public:
  struct Entry {
    Parameter parameter;
    Tensor gradient;
  };

  /// None; `+=` accumulates into it.
  Gradients() = default;

  /// They throw for what the tape did not watch.
  const Tensor& operator[](const Parameter& parameter) const&;
  const Tensor& operator[](const Tensor& watched) const&;
  Tensor operator[](const Parameter& parameter) const&& { return (*this)[parameter]; }
  Tensor operator[](const Tensor& watched) const&& { return (*this)[watched]; }
  /// Whether `parameter` has a gradient here.
  bool contains(const Parameter& parameter) const;

  /// Adds or replaces a parameter's gradient, which must have its shape, dtype and device.
  void set(const Parameter& parameter, Tensor gradient);

  /// The parameters' gradients, in the order that the tape was given them.
  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }
  int64_t size() const { return std::ssize(entries_); }

  /// Adds gradient to gradient, and takes over those that only `other` has.
  Gradients& operator+=(const Gradients& other) &;
  Gradients operator+=(const Gradients& other) && { return std::move(*this += other); }

  /// Replaces every gradient `g`, those of watched tensors too, with `change(g)`.
  template <class Change>
  void transform(const Change& change) {
    Gradients changed = *this;
    for (Entry& entry : changed.entries_) entry.gradient = change(entry.gradient);
    for (auto& [id, gradient] : changed.watched_) gradient = change(gradient);
    *this = std::move(changed);
  }

 private:
  friend class Tape;

  void put(const Parameter& parameter, Tensor gradient);

  std::vector<Entry> entries_;
  std::unordered_map<const void*, std::size_t> places_;  ///< In `entries_`, by parameter.
  std::unordered_map<uint64_t, Tensor> watched_;
};

struct GradientOptions {
  detail::NamedFields named = {};
  /// The gradient that arrives at the output. Needed unless the output has one element.
  Tensor cotangent = {};
  /// Leaves out a parameter that the output does not depend on, in place of throwing.
  bool allow_unused = false;
};

namespace detail {
class Recording;

/// Hides this thread's open tapes while it exists.
class RecordingPause {
 public:
  RecordingPause();
  RecordingPause(const RecordingPause&) = delete;
  RecordingPause& operator=(const RecordingPause&) = delete;
  ~RecordingPause();

 private:
  uint64_t previous_;
};
}  // namespace detail

/// Records, on the thread that made it, the ops that depend on what it watches. Tapes nest, and an
/// outer one records an inner one's `gradient`.
class Tape {
 public:
  /// Watches the current values of floating `parameters`.
  explicit Tape(const std::vector<Parameter>& parameters = {});
  Tape(const Tape&) = delete;
  Tape& operator=(const Tape&) = delete;
  ~Tape();

  /// Returns a floating `x` under a fresh identity that the tape tracks: `x = tape.watch(x)`.
  [[nodiscard]] Tensor watch(const Tensor& x);

  /// Ends the recording and differentiates `output`, freeing saved tensors on the way. A watched
  /// tensor that the output does not depend on gets zeros. Throws if it has been called before, on
  /// another thread, or after a watched parameter has changed, and if a gradient reaches a tensor
  /// that another thread computed from watched parameters.
  Gradients gradient(const Tensor& output, const GradientOptions& options = {});

  /// What has been recorded so far, in Graphviz's DOT language.
  std::string to_dot() const;

 private:
  std::unique_ptr<detail::Recording> recording_;
  std::vector<std::pair<Parameter, uint64_t>> parameters_;
  std::vector<Tensor> watched_;
};

/// The same values, as a constant to every tape.
Tensor detach(Tensor x);

/// Whether an op on `x` would be recorded now.
bool is_tracked(const Tensor& x);

/// Returns `fn()`, which no tape that is open now records.
template <class Fn>
decltype(auto) without_recording(Fn&& fn) {
  const detail::RecordingPause pause;
  return std::forward<Fn>(fn)();
}

}  // namespace spool
