#pragma once

#include <spool/loader.h>

#include <atomic>
#include <cfenv>
#include <exception>

namespace spool::detail {

/// One batch on its way from a user's reader. Any threads may read its parts, each part once.
class Reading {
 public:
  Reading(std::shared_ptr<const SampleReader> read, uint64_t seed, int64_t epoch,
          const std::vector<int64_t>& samples);

  int64_t parts() const { return std::ssize(parts_); }
  /// Returns true from the call that completes the batch.
  bool read_part(int64_t part) noexcept;

  /// Gives this thread the rounding and flush-to-zero modes of the one that made this.
  void adopt_float_modes() const { std::fesetenv(&float_modes_); }
  /// Whether the reader used something that a training step may change, such as a parameter.
  bool used_state() const { return used_state_; }
  /// Of a complete batch. If several samples failed, it throws for the first.
  Batch result() const;

 private:
  struct Part {
    int64_t index;
    Sample sample = {};
    std::exception_ptr error = {};
  };

  Sample read_sample(int64_t index);
  Batch stack_parts() const;

  std::shared_ptr<const SampleReader> read_;
  uint64_t seed_;
  int64_t epoch_;
  bool is_empty_;
  std::fenv_t float_modes_ = {};
  std::vector<Part> parts_;
  std::atomic<int64_t> unread_;
  std::atomic<bool> used_state_ = false;
  Batch batch_;
  std::exception_ptr error_;
};

/// As "[a, b]".
std::string names_of(const NamedInputs& inputs);

}  // namespace spool::detail
