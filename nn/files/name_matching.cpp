#include "nn/files/name_matching.h"

#include <optional>
#include <set>

#include "core/fail.h"
#include "nn/store/store_state.h"

namespace spool::detail {
namespace {

using Renames = std::map<std::string, std::string>;

std::string joined_name(const std::string& prefix, const std::string& rest) {
  return prefix.empty() || rest.empty() || prefix.ends_with('.') ? prefix + rest
                                                                 : prefix + '.' + rest;
}

// Without the segments that torch.compile adds anywhere, and that data parallelism adds in front.
std::string unwrapped_name(const std::string& name, bool keep_module) {
  constexpr std::string_view compiled = "._orig_mod";
  constexpr std::string_view parallel = "module.";
  std::string rest = '.' + name;
  for (std::size_t at = 0; (at = rest.find("._orig_mod.")) != std::string::npos;) {
    rest.erase(at, compiled.size());
  }
  rest.erase(0, 1);
  return !keep_module && rest.starts_with(parallel) ? rest.substr(parallel.size()) : rest;
}

// The rest of `name`, if `prefix` picks it with or without its wrappers.
std::optional<std::string> name_below(const std::string& prefix, const std::string& name,
                                      bool unwraps) {
  if (name == prefix) return "";
  const std::string stem = prefix.empty() || prefix.ends_with('.') ? prefix : prefix + '.';
  if (name.starts_with(stem)) return name.substr(stem.size());
  return unwraps ? name_below(prefix, unwrapped_name(name, false), false) : std::nullopt;
}

// By the longest prefix that matches, and then the longest ending. Notes those in `used`.
std::string renamed(std::string name, const Renames& renames, bool unwraps,
                    std::set<std::string>& used) {
  if (renames.empty()) return name;
  const Renames::value_type* longest = nullptr;
  for (const std::string& form : {name, unwraps ? unwrapped_name(name, false) : name}) {
    for (std::size_t size = 0; size <= form.size() && !form.starts_with('.'); ++size) {
      if (size > 0 && size < form.size() && form[size] != '.' && form[size - 1] != '.') continue;
      const auto found = renames.find(form.substr(0, size));
      if (found != renames.end() && (!longest || size > longest->first.size())) longest = &*found;
    }
  }
  if (longest) {
    used.insert(longest->first);
    name = joined_name(longest->second, name_below(longest->first, name, unwraps).value_or(""));
  }
  for (std::size_t at = 0; (at = name.find('.', at)) != std::string::npos; ++at) {
    const auto found = renames.find(name.substr(at));
    if (found == renames.end()) continue;
    used.insert(found->first);
    return name.substr(0, at) + found->second;
  }
  return name;
}

// Whether there were any.
template <class Map>
bool erase_under(Map& items, std::string_view prefix) {
  const auto found = items_under(items, prefix);
  for (const auto& item : found) items.erase(item);
  return !found.empty();
}

TensorMap under_store_names(std::string_view subject, const TensorMap& given,
                            const EntriesByName& entries, const LoadOptions& options,
                            bool unwraps) {
  const bool keep_module = !items_under(entries, joined_name(options.into, "module")).empty();
  TensorMap tensors;
  Renames sources;
  std::set<std::string> used;
  for (const auto& [source, x] : given) {
    const std::optional<std::string> below = name_below(options.from, source, unwraps);
    if (!below) continue;
    const std::string rest = renamed(*below, options.rename, unwraps, used);
    std::string name = joined_name(options.into, rest);
    if (unwraps && !entries.contains(name)) {
      name = joined_name(options.into, unwrapped_name(rest, keep_module));
    }
    if (const auto [other, is_new] = sources.emplace(name, source); !is_new) {
      fail(subject, "holds '{}' twice, as '{}' and as '{}'; keep only one, or rename it", name,
           other->second, source);
    }
    tensors.emplace(name, x);
  }
  if (tensors.empty() && !options.from.empty()) {
    fail(subject, "cannot load from '{}': no tensor is under it", options.from);
  }
  for (const auto& [old_part, new_part] : options.rename) {
    if (used.contains(old_part)) continue;
    fail(subject, "cannot rename '{}' to '{}': it picks no tensor", old_part, new_part);
  }
  return tensors;
}

}  // namespace

MatchedNames match_names(std::string_view subject, const TensorMap& given,
                         const ParameterStore& store, const LoadOptions& options, bool unwraps) {
  EntriesByName entries;
  NnAccess::state(store).for_each_under(
      options.into, [&](const auto& entry) { entries.emplace(entry.parameter.name(), entry); });
  TensorMap tensors = under_store_names(subject, given, entries, options, unwraps);
  for (const std::string& prefix : options.skip) {
    const bool in_file = erase_under(tensors, joined_name(options.into, prefix));
    const bool in_store = erase_under(entries, joined_name(options.into, prefix));
    if (prefix.empty() || !(in_file || in_store)) {
      fail(subject, "cannot skip '{}': it names no further part of the file or the store", prefix);
    }
  }
  if (tensors.empty() && !options.skip.empty()) fail(subject, "skip leaves no tensor to load");
  return {std::move(entries), std::move(tensors)};
}

}  // namespace spool::detail
