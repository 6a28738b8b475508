#include "nn/loader/reading.h"

#include <spool/arrange.h>
#include <spool/tape.h>

#include <algorithm>

#include "core/fail.h"
#include "nn/loader/loader_state.h"

namespace spool::detail {
namespace {

/// What was thrown is nested in the new error.
[[noreturn]] void rethrow_naming_sample(int64_t index) {
  const auto naming = [&](std::string_view problem) {
    return Error("DataLoader", fmt::format("sample {}: {}", index, problem));
  };
  try {
    throw;
  } catch (const OutOfMemory& error) {
    throw OutOfMemory("DataLoader", fmt::format("sample {}: {}", index, error.what()));
  } catch (const std::bad_alloc&) {
    throw OutOfMemory("DataLoader", fmt::format("sample {}: out of memory", index));
  } catch (const std::exception& error) {
    std::throw_with_nested(naming(error.what()));
  } catch (...) {
    std::throw_with_nested(naming("its reader threw something that is no std::exception"));
  }
}

std::string spec_if_any(const Tensor& x) { return x.defined() ? to_string(x.spec()) : "undefined"; }

}  // namespace

std::string names_of(const NamedInputs& inputs) {
  std::string names;
  for (const auto& [name, input] : inputs) names += (names.empty() ? "" : ", ") + name;
  return '[' + names + ']';
}

Reading::Reading(std::shared_ptr<const SampleReader> read, uint64_t seed, int64_t epoch,
                 const std::vector<int64_t>& samples)
    : read_(std::move(read)), seed_(seed), epoch_(epoch), is_empty_(samples.empty()) {
  std::fegetenv(&float_modes_);
  parts_.reserve(samples.size());
  for (const int64_t index : samples) parts_.push_back({index});
  // Only a real sample can tell an empty batch's shape.
  if (is_empty_) parts_.push_back({0});
  unread_ = parts();
}

Sample Reading::read_sample(int64_t index) try {
  ThreadState& thread = this_thread();
  const ScopedValue reading(thread.reader_call, thread.next_serial());
  const Generator random = loader_generator(seed_, epoch_, first_sample_stream + index);
  return without_recording([&] { return (*read_)(index, random); });
} catch (...) {
  rethrow_naming_sample(index);
}

bool Reading::read_part(int64_t part) noexcept {
  const ScopedValue watching(this_thread().reader_used_state, false);
  try {
    parts_[part].sample = read_sample(parts_[part].index);
  } catch (...) {
    parts_[part].error = std::current_exception();
  }
  if (this_thread().reader_used_state) used_state_ = true;
  if (--unread_ > 0) return false;
  try {
    batch_ = without_recording([&] { return stack_parts(); });
  } catch (...) {
    error_ = std::current_exception();
  }
  for (Part& done : parts_) done.sample = {};
  return true;
}

Batch Reading::stack_parts() const {
  const Part& first = parts_.front();
  const auto refuse_unlike = [&](std::string_view what, const Part& part, const auto& describe) {
    fail("DataLoader", "the {} of sample {} is {}, but that of sample {} is {}; they must be alike",
         what, part.index, describe(part.sample), first.index, describe(first.sample));
  };
  for (const Part& part : parts_) {
    if (part.error) std::rethrow_exception(part.error);
    const NamedInputs& named = part.sample.named_inputs;
    if (!part.sample.input.defined() && named.empty()) {
      fail("DataLoader", "sample {} has no input", part.index);
    }
    for (const auto& [name, input] : named) {
      if (!input.defined()) fail("DataLoader", "'{}' of sample {} is undefined", name, part.index);
    }
    const auto name = &NamedInputs::value_type::first;
    if (!std::ranges::equal(named, first.sample.named_inputs, {}, name, name)) {
      refuse_unlike("list of names", part,
                    [](const Sample& s) { return names_of(s.named_inputs); });
    }
  }

  const auto stacked = [&](std::string_view what, const auto& pick) {
    const Tensor& model = std::invoke(pick, first.sample);
    std::vector<Tensor> tensors;
    tensors.reserve(parts_.size());
    for (const Part& part : parts_) {
      const Tensor& x = tensors.emplace_back(std::invoke(pick, part.sample));
      if (x.defined() != model.defined() || (x.defined() && x.spec() != model.spec())) {
        refuse_unlike(what, part,
                      [&](const Sample& s) { return spec_if_any(std::invoke(pick, s)); });
      }
    }
    if (!model.defined()) return model;
    return is_empty_ ? slice(stack(tensors), 0, 0) : stack(tensors);
  };
  Batch batch{stacked("input", &Sample::input), stacked("target", &Sample::target)};
  for (const auto& entry : first.sample.named_inputs) {
    const std::string& name = entry.first;
    batch.named_inputs[name] =
        stacked('\'' + name + '\'', [&](const Sample& s) { return s.named_inputs.at(name); });
  }
  return batch;
}

Batch Reading::result() const {
  if (error_) std::rethrow_exception(error_);
  return batch_;
}

}  // namespace spool::detail
