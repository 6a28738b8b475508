// Batches of a data set, shuffled and augmented repeatably.
#pragma once

#include <spool/random.h>

#include <functional>
#include <map>
#include <optional>
#include <tuple>

namespace SPOOL_API spool {

namespace detail {
struct LoaderState;
struct NnAccess;
}  // namespace detail

using NamedInputs = std::map<std::string, Tensor>;

/// One item of a data set. `target` is undefined if the set has none, and `input` may be if there
/// are named inputs.
struct Sample {
  Tensor input = {};
  Tensor target = {};
  /// Further inputs, each of any shape and dtype.
  NamedInputs named_inputs = {};
};

/// Samples stacked along a new first axis.
struct Batch {
  Tensor inputs = {};
  Tensor targets = {};
  NamedInputs named_inputs = {};

  /// One of the named inputs. Throws if there is none of that name.
  Tensor operator[](const std::string& name) const;
};

// `auto [inputs, targets] = batch` leaves out the named inputs, and a sample unpacks alike.
template <std::size_t index, class Part>
  requires std::same_as<std::remove_cvref_t<Part>, Sample>
auto&& get(Part&& sample) {
  return std::forward<Part>(sample).*(index == 0 ? &Sample::input : &Sample::target);
}

template <std::size_t index, class Part>
  requires std::same_as<std::remove_cvref_t<Part>, Batch>
auto&& get(Part&& batch) {
  return std::forward<Part>(batch).*(index == 0 ? &Batch::inputs : &Batch::targets);
}

/// Reads one sample of your own data set; several threads call it at once, and ahead of the loop.
/// `random` depends only on the loader's seed, the epoch and `index`, so what is drawn from it
/// repeats. A draw from a Generator that was made outside the call is refused.
using SampleReader = std::function<Sample(int64_t index, const Generator& random)>;

/// Such as an ImageFolder, or a std::vector<Sample>.
template <class Data>
concept DataSet = requires(const Data& data, int64_t index) {
  { data.size() } -> std::integral;
  { data[index] } -> std::convertible_to<Sample>;
};

struct LoaderOptions {
  detail::NamedFields named = {};
  /// Over all ranks together.
  int64_t batch_size = 1;
  /// A new order in each epoch.
  bool shuffle = false;
  /// Leaves out a last batch that is not full.
  bool drop_last = false;
  /// Mirrors half the inputs left to right. Here and below they are [H,W] or [H,W,C] images, and
  /// a target or named input of the same height and width moves with its image.
  bool flip = false;
  /// Moves each input by up to this many pixels along each axis, and fills in zeros.
  int64_t max_shift = 0;
  /// Where batches go; by default, where the data is.
  std::optional<Device> device = {};
  uint64_t seed = 0;
  /// Yields only part `rank` of each batch's `ranks` near-equal parts. It can be empty.
  int rank = 0;
  int ranks = 1;
  /// How many batches a reader is asked for before they are wanted, never past the epoch's end.
  /// Give 0 if what it returns depends on a variable that the loop changes.
  int64_t read_ahead = 2;
};

/// `for (auto [inputs, targets] : loader)` runs to the end of the present epoch, so a loop that
/// follows a `break` or a checkpoint carries on from there. Copies share their position.
class DataLoader {
 public:
  /// Samples lie along the first axis, on any device. `targets` may be undefined. Throws if there
  /// are no samples, or the two differ in their number.
  DataLoader(const Tensor& inputs, const Tensor& targets, const LoaderOptions& options = {});
  /// The same, with named inputs.
  explicit DataLoader(const Batch& all_samples, const LoaderOptions& options = {});
  /// Your own data set of `size` samples, all of one shape.
  DataLoader(int64_t size, SampleReader read, const LoaderOptions& options = {});
  /// It keeps a copy of `data`. Each sample goes through `transform`, which is part of the reader.
  template <DataSet Data, std::invocable<Sample, const Generator&> Transform>
  DataLoader(const Data& data, Transform transform, const LoaderOptions& options = {})
      : DataLoader(
            static_cast<int64_t>(data.size()),
            [data, transform](int64_t index, const Generator& random) -> Sample {
              return transform(data[index], random);
            },
            options) {}
  template <DataSet Data>
  explicit DataLoader(const Data& data, const LoaderOptions& options = {})
      : DataLoader(data, [](Sample sample, const Generator&) { return sample; }, options) {}
  // Moving copies, so that no DataLoader is ever empty.
  DataLoader(const DataLoader&) = default;
  DataLoader& operator=(const DataLoader&) = default;

  /// With a last one that is not full, unless `drop_last`.
  int64_t batches_per_epoch() const;
  /// How many batches have been handed out, over all epochs.
  int64_t position() const;
  /// Makes batch `position`, counted as above, the next, and forgets what was read ahead.
  void seek(int64_t position);
  /// How many epochs have been finished.
  int64_t epoch() const { return position() / batches_per_epoch(); }
  /// The samples in the batch last handed out, over all ranks together; 0 before the first.
  int64_t last_batch_size() const;

  /// The next batch, going on into the next epoch if need be. Threads get different ones. What a
  /// reader throws arrives here as an Error that names the sample, and the batch stays the next.
  Batch next();

  /// It follows the loader, so a loop heeds `seek`, `next` and `load_checkpoint` in its body.
  class Iterator {
   public:
    Batch operator*() const;
    Iterator& operator++();
    /// All that have left their epoch are equal.
    bool operator==(const Iterator& other) const { return is_done() == other.is_done(); }

   private:
    friend class DataLoader;

    Iterator(std::shared_ptr<detail::LoaderState> state, int64_t epoch)
        : state_(std::move(state)), epoch_(epoch) {}

    bool is_done() const;

    std::shared_ptr<detail::LoaderState> state_;
    int64_t epoch_;
    mutable std::optional<int64_t> taken_;  ///< The position of the batch that `*` has given.
  };

  /// The batches that are left of the present epoch. Reading ahead stops when the loop is left.
  Iterator begin();
  Iterator end() { return {state_, -1}; }

 private:
  friend struct detail::NnAccess;

  std::shared_ptr<detail::LoaderState> state_;
};

}  // namespace spool

template <>
struct std::tuple_size<spool::Sample> : std::integral_constant<std::size_t, 2> {};
template <>
struct std::tuple_size<spool::Batch> : std::integral_constant<std::size_t, 2> {};
template <std::size_t index>
struct std::tuple_element<index, spool::Sample> : std::type_identity<spool::Tensor> {};
template <std::size_t index>
struct std::tuple_element<index, spool::Batch> : std::type_identity<spool::Tensor> {};
