#include "devices/kept_forms.h"

#include <utility>

namespace spool::kernels {

struct KeptForms::Entry {
  Key key;
  Form form;
  const Entry* older;
  int64_t total_bytes;  ///< With all older ones.
};

KeptForms::~KeptForms() {
  for (const Entry* entry = newest_; entry;) delete std::exchange(entry, entry->older);
}

KeptForms::Form KeptForms::find(const Key& key, int64_t bytes, Fill fill) {
  Form made;
  while (true) {
    const Entry* newest = newest_;
    for (const Entry* entry = newest; entry; entry = entry->older) {
      // It owns nothing, so that threads do not fight over a count.
      if (entry->key == key) return {Form(), entry->form.get()};
    }
    if (!made) made = find_or_make(nullptr, key, bytes, fill);
    const int64_t total = (newest ? newest->total_bytes : 0) + bytes + int64_t{sizeof(Entry)};
    if (total > limit_) return made;
    const auto* added = new Entry{key, made, newest, total};
    if (newest_.compare_exchange_strong(newest, added)) return made;
    delete added;
  }
}

KeptForms::Form find_or_make(KeptForms* kept, const KeptForms::Key& key, int64_t bytes,
                             KeptForms::Fill fill) {
  if (kept) return kept->find(key, bytes, fill);
  KeptForms::Form form = std::make_shared<detail::Scratch<std::byte>>(bytes);
  fill(form->data());
  return form;
}

}  // namespace spool::kernels
