#include "devices/kept_forms.h"

#include <algorithm>

namespace spool::kernels {

KeptForms::Form KeptForms::find(const Key& key, int64_t bytes,
                                detail::FunctionRef<void(std::byte*)> fill) {
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find(entries_, key, &Entry::key);
  if (found != entries_.end()) return found->form;
  const int64_t counted = bytes + int64_t{sizeof(Entry)};
  for (; !entries_.empty() && bytes_ + counted > limit_; entries_.erase(entries_.begin())) {
    bytes_ -= entries_.front().bytes;
  }
  const Form form = std::make_shared<detail::Scratch<std::byte>>(bytes);
  fill(form->data());
  entries_.push_back({key, counted, form});
  bytes_ += counted;
  return form;
}

}  // namespace spool::kernels
