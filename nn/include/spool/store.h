// Where a model's parameters get their names and first values.
#pragma once

#include <spool/precision.h>
#include <spool/random.h>
#include <spool/tensor_map.h>

#include <functional>
#include <numbers>

namespace SPOOL_API spool {

namespace detail {
struct FirstValue;
struct StoreState;
struct NnAccess;
}  // namespace detail

/// What a store's entry is for, which tells a converter how its axes are laid out.
enum class Role : uint8_t {
  plain,
  conv_filter,            ///< [spatial..., in / groups, out]
  conv_transpose_filter,  ///< [spatial..., out / groups, in]
  linear_weight,          ///< [in, out]
  random_state,           ///< A Generator's position. It stays on the CPU.
};

/// Which count of connections scales a weight: those into a unit, or those out of one.
enum class Fan : uint8_t { in, out };

/// How a parameter's first value is drawn.
class Init {
 public:
  static Init constant(double value) { return {Kind::constant, {value}}; }
  /// As Generator's.
  static Init uniform(double low, double high) { return {Kind::uniform, {low, high}}; }
  static Init normal(double mean, double deviation) { return {Kind::normal, {mean, deviation}}; }

  /// `normal(mean, deviation)`, drawn again wherever it is outside [low, high]. As in PyTorch, the
  /// bounds are values, not counts of deviations. They must hold the mean, and may be infinite.
  static Init truncated_normal(double mean, double deviation, double low, double high) {
    return {Kind::truncated_normal, {mean, deviation, low, high}};
  }
  /// TensorFlow's: within two deviations of the mean. What is left has 0.88 of `deviation`.
  static Init truncated_normal(double mean, double deviation) {
    return truncated_normal(mean, deviation, mean - 2 * deviation, mean + 2 * deviation);
  }

  /// He's: around 0, with a deviation of `gain` / sqrt(fan). The default gain suits relu. The fans
  /// are PyTorch's for the entry as a state dict holds it, which needs two dims or more.
  static Init kaiming_normal(Fan fan = Fan::in, double gain = std::numbers::sqrt2) {
    return {Kind::fan_normal, {gain, fan == Fan::in ? 1.0 : 0.0}};
  }
  static Init kaiming_uniform(Fan fan = Fan::in, double gain = std::numbers::sqrt2) {
    return {Kind::fan_uniform, {gain, fan == Fan::in ? 1.0 : 0.0}};
  }
  /// Glorot's: the same with the mean of the two fans.
  static Init xavier_normal(double gain = 1) { return {Kind::fan_normal, {gain, 0.5}}; }
  static Init xavier_uniform(double gain = 1) { return {Kind::fan_uniform, {gain, 0.5}}; }

 private:
  friend struct detail::FirstValue;
  /// Those by fan take the gain, and the share that the fan in has in a mean of the two.
  enum class Kind : uint8_t {
    constant,
    uniform,
    normal,
    truncated_normal,
    fan_uniform,
    fan_normal
  };

  Init(Kind kind, const std::array<double, 4>& arguments) : kind_(kind), arguments_(arguments) {}

  Kind kind_;
  std::array<double, 4> arguments_;
};

struct ParameterOptions {
  detail::NamedFields named = {};
  Role role = Role::plain;
  /// False for what is saved but not learned, such as running statistics.
  bool trainable = true;
};

/// A dotted path in a store, such as "stem.conv". It keeps the store's contents alive.
class Scope {
 public:
  // Moving copies, so that no Scope is ever empty.
  Scope(const Scope&) = default;
  Scope& operator=(const Scope&) = default;

  /// The scope one level down: `scope / "block" / 2` is "block.2". A name must be UTF-8 and not
  /// empty.
  Scope operator/(std::string_view name) const;
  Scope operator/(const char* name) const { return *this / std::string_view(name); }
  Scope operator/(std::integral auto index) const { return *this / std::to_string(index); }

  /// Empty at the root.
  const std::string& path() const& { return path_; }
  std::string path() const&& { return path_; }

  /// Makes the entry "path.name", whose value follows from that and the store's seed. A name that
  /// is taken is refused.
  Parameter parameter(std::string_view name, const Shape& shape, Init init,
                      const ParameterOptions& options = {}) const;
  /// The same with a given value, moved to the store's device and, if floating, cast to its dtype.
  Parameter parameter(std::string_view name, const Tensor& value,
                      const ParameterOptions& options = {}) const;

  /// Makes a generator whose position is the entry "path.name", so that checkpoints hold it.
  Generator generator(std::string_view name) const;

 private:
  friend class ParameterStore;
  friend struct detail::NnAccess;

  Scope(std::shared_ptr<detail::StoreState> state, std::string path);

  std::shared_ptr<detail::StoreState> state_;
  std::string path_;
};

struct StoreOptions {
  detail::NamedFields named = {};
  /// f32 or f64.
  DType dtype = DType::f32;
  Device device = {};
  uint64_t seed = 0;
  /// Stores that differ only in this start alike, but their generators draw independently, as the
  /// ranks of one job must. It is not saved.
  int64_t stream = 0;
  /// For the products of its Linear, Conv and ConvTranspose layers.
  Precision precision = Precision::f32;
};

/// A prefix picks whole segments of a name. One that picks nothing is refused, and so are two
/// tensors that would get the same name.
struct LoadOptions {
  detail::NamedFields named = {};
  /// Prefixes to pass over in both the file and the store, such as a head that is being replaced.
  /// They apply after `rename`, and must leave something to load.
  std::vector<std::string> skip = {};
  /// Reads only what the file has under `from`, and assigns only what the store has under `into`.
  /// The names in `skip` and `rename` start below these.
  std::string from = {};
  std::string into = {};
  /// The file's prefixes, and the store's for them: {{"fc", "head"}}. A pair that starts with dots
  /// is for the ends of names: {{".gamma", ".weight"}}. The longest match at each end applies.
  std::map<std::string, std::string> rename = {};
  /// Converts floats of any width to the store's dtype, as a state dict's always are. A value too
  /// large for it is refused.
  bool cast = false;
};

/// All the state of a model, by name. Copies refer to the same store, which threads may share.
///
/// A `prefix` picks whole path segments: "stem" is "stem.weight" but not "stem2.weight". The empty
/// one picks everything, and any other that picks nothing is refused.
class ParameterStore {
 public:
  struct Entry {
    Parameter parameter;
    Role role = Role::plain;
    bool trainable = true;
    bool frozen = false;
  };

  ParameterStore() : ParameterStore(StoreOptions{}) {}
  explicit ParameterStore(const StoreOptions& options);
  // Moving copies, so that no store is ever empty.
  ParameterStore(const ParameterStore&) = default;
  ParameterStore& operator=(const ParameterStore&) = default;

  /// The scope with the empty path, where a model starts.
  Scope root() const;
  StoreOptions options() const;

  /// In the order that they were made.
  std::vector<Entry> entries() const;
  /// Throws if there is none of that name.
  Parameter at(std::string_view name) const;
  /// The trainable parameters that are not frozen: what to give a Tape.
  detail::Trainable trainable(std::string_view prefix = {}) const;
  /// Those of `trainable()` that `picks` accepts, as for an optimiser's group.
  detail::Trainable trainable_if(const std::function<bool(const Parameter&)>& picks) const;

  /// Takes parameters out of `trainable`, or puts them back.
  void freeze(std::string_view prefix = {});
  void unfreeze(std::string_view prefix = {});

  /// Every entry's present value, by name.
  TensorMap values() const;
  /// Assigns every entry, from any device, or else none: the error lists each name that is missing
  /// or unexpected, and each shape or dtype that differs. Values from a file that is marked as in
  /// PyTorch's layout are converted, as by `load_state_dict`.
  void load(const TensorMap& values, const LoadOptions& options = {});

  /// A table of the entries with their shapes and sizes, and the totals.
  std::string summary() const;

 private:
  friend struct detail::NnAccess;

  std::shared_ptr<detail::StoreState> state_;
};

}  // namespace spool
