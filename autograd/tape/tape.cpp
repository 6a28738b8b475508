#include <spool/tape.h>

#include "autograd/op/mapping.h"
#include "autograd/tape/sweep.h"
#include "core/fail.h"

namespace spool {

using detail::fail;
using detail::TensorAccess;

namespace {

void require_open_here(const detail::Recording& recording) {
  if (!detail::this_thread().issued(recording.serial())) {
    fail("Tape", "it was made on another thread; give each thread a tape of its own");
  }
  if (!recording.is_open()) {
    fail("Tape",
         "its gradient has already been taken; make a tape for each step, or use vjp for "
         "a pullback that can be called again");
  }
}

void require_watchable(std::string_view subject, const Tensor& x) {
  if (!is_floating(x.dtype())) {
    fail(subject, "a tape cannot watch dtype {}; only floating tensors have gradients", x.dtype());
  }
}

}  // namespace

Tape::Tape(const std::vector<Parameter>& parameters) {
  parameters_.reserve(parameters.size());
  std::vector<uint64_t> ids;
  ids.reserve(parameters.size());
  for (const Parameter& parameter : parameters) {
    const Tensor value = parameter.value();
    require_watchable(parameter.name(), value);
    ids.push_back(TensorAccess::id(value));
    parameters_.emplace_back(parameter, ids.back());
  }
  recording_ = std::make_unique<detail::Recording>(std::move(ids));
}

Tape::~Tape() = default;

Tensor Tape::watch(const Tensor& x) {
  require_open_here(*recording_);
  require_watchable("Tape::watch", x);
  Tensor alias = recording_->watch(x);
  watched_.push_back(TensorAccess::without_values(alias));
  return alias;
}

Gradients Tape::gradient(const Tensor& output, const GradientOptions& options) {
  constexpr const char* caller = "Tape::gradient";
  require_open_here(*recording_);
  for (const auto& [parameter, id] : parameters_) {
    if (TensorAccess::id(parameter.value()) != id) {
      fail(parameter.name(), "it changed while a tape was watching it; take the gradient first");
    }
  }
  recording_->require_within_reach(output);
  recording_->admit(output);
  detail::Sweep sweep(*recording_);
  sweep.seed(caller, output, detail::cotangent_or_one(caller, output, options.cotangent));
  recording_->close();
  sweep.run_and_free_nodes();

  Gradients gradients;
  gradients.entries_.reserve(parameters_.size());
  for (const auto& [parameter, id] : parameters_) {
    if (Tensor found = sweep.gradient(id); found.defined()) {
      gradients.put(parameter, std::move(found));
    } else if (!options.allow_unused) {
      fail(caller,
           "the output does not depend on parameter '{}'; use it while the tape records, "
           "leave it out, or pass {{.allow_unused = true}}",
           parameter.name());
    }
  }
  for (const Tensor& watched : watched_) {
    gradients.watched_.emplace(TensorAccess::id(watched), sweep.gradient_or_zeros(watched));
  }
  return gradients;
}

Tensor detach(Tensor x) {
  if (!x.defined()) detail::throw_undefined_tensor();
  TensorAccess::renew_identity(x);
  return x;
}

bool is_tracked(const Tensor& x) {
  bool tracked = false;
  detail::for_each_visible(detail::this_thread(), [&](const detail::Recording& recording) {
    tracked |= !recording.elision() && (recording.tracks(x) || recording.must_admit(x));
  });
  if (TensorAccess::is_mapped(x)) tracked |= is_tracked(detail::Mapping::examples_of(x));
  return tracked && x.defined();
}

}  // namespace spool
