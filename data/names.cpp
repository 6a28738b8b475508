#include "data/names.h"

#include <utf8proc.h>

#include <memory>

#include "io/disk/input.h"
#include "io/text.h"

namespace spool::detail {
namespace {

std::string normalized(std::string_view text, int further_options) {
  const int options = UTF8PROC_STABLE | UTF8PROC_COMPOSE | UTF8PROC_NLF2LF | further_options;
  uint8_t* result = nullptr;
  const auto size = utf8proc_map(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text),
                                 &result, static_cast<utf8proc_option_t>(options));
  const std::unique_ptr<uint8_t, void (*)(void*)> owner(result, std::free);
  if (size == UTF8PROC_ERROR_NOMEM) throw std::bad_alloc();
  return size < 0 ? std::string(text) : std::string(result, result + size);
}

}  // namespace

std::string composed(std::string_view text) { return normalized(text, 0); }

std::string caseless(std::string_view text) { return normalized(text, UTF8PROC_CASEFOLD); }

std::string loosely_spelt(std::string_view text) {
  std::string loose = normalized(text, UTF8PROC_CASEFOLD | UTF8PROC_COMPAT);
  if (loose.ends_with('.')) loose.pop_back();
  return loose;
}

std::string list_in_quotes(const std::vector<std::string>& names) {
  constexpr std::size_t most = 12;
  std::string list;
  for (std::size_t i = 0; i < std::min(names.size(), most); ++i) {
    list += (i == 0 ? "" : ", ") + in_quotes(as_utf8(names[i]));
  }
  return names.size() > most ? fmt::format("{} and {} more", list, names.size() - most) : list;
}

NameIndex::NameIndex(std::string_view subject, const std::vector<std::string>& names,
                     std::string advice)
    : subject_(subject), names_(names), advice_(std::move(advice)) {
  for (int64_t i = 0; i < std::ssize(names); ++i) places_[caseless(names[i])].push_back(i);
}

int64_t NameIndex::at(const std::string& name) const {
  if (!contains(name)) {
    fail(subject_, "it has no column {}; it has {}{}", list_in_quotes({name}),
         list_in_quotes(names_), advice_);
  }
  std::vector<int64_t> places = places_.at(caseless(name));
  if (places.size() > 1)
    std::erase_if(places, [&](int64_t i) { return names_[i] != composed(name); });
  if (places.size() != 1)
    fail(subject_, "several columns are named {}; rename one", in_quotes(name));
  return places[0];
}

}  // namespace spool::detail
