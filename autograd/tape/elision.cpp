#include "autograd/tape/elision.h"

#include <spool/tape.h>

#include <algorithm>
#include <functional>

#include "autograd/op/mapping.h"

namespace spool::detail {

template <class Visit>
void Elision::for_each_elided(const Visit& visit) const {
  for (Recording* open = this_thread().innermost; open; open = open->enclosing()) {
    if (open->elision() == this) visit(*open);
  }
}

Elision::Elision(const char* op, bool lends_to_threads)
    : op_(op), lends_to_threads_(lends_to_threads) {
  try {
    for_each_visible(this_thread(), [&](Recording& recording) { recording.begin_elision(*this); });
  } catch (...) {
    for_each_elided(std::mem_fn(&Recording::end_elision));
    throw;
  }
}

Elision::~Elision() { for_each_elided(std::mem_fn(&Recording::end_elision)); }

Tensor Elision::stand_in(const Tensor& x) const {
  const Mapping* const mapping = Mapping::of({&x, 1});
  Tensor alias = mapping ? mapping->wrap(stand_in(Mapping::examples_of(x)), x.shape()) : detach(x);
  uint64_t time = 0;
  for_each_elided([&](Recording& recording) {
    if (!recording.tracks(x)) return;
    recording.track(alias);
    time = std::max(time, recording.opened_at());
  });
  if (time != 0) stamp_as_lent(alias, time);
  return alias;
}

void Elision::note_returned(Inputs outputs) const {
  for_each_elided([&](Recording& recording) {
    for (const Tensor& y : outputs) recording.admit(y);
    recording.report_uses(outputs);
  });
}

void Elision::note_use(const Tensor& x) {
  if (seen_.insert(TensorAccess::id(x)) == std::ssize(uses_)) uses_.push_back(x);
}

}  // namespace spool::detail
