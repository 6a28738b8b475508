// An npz file is a zip archive of npy files. The archive's comment records the layout of weights.
#include <fmt/format.h>
#include <spool/npy.h>

#include <deque>

#include "core/tensor_access.h"
#include "io/disk/zip_archive.h"
#include "io/file_kind.h"
#include "io/npy_format.h"
#include "io/origin.h"

namespace spool {
namespace detail {
namespace {

constexpr std::string_view npy_suffix = ".npy";

ZipReader open_npz(const std::string& path) {
  InputFile file(path);
  if (!starts_like_zip(file.head(4))) refuse_other_format(file, "an npz file");
  return ZipReader(file);
}

/// What a desktop adds when its user packs npy files again.
bool is_clutter(std::string_view member) {
  return member.ends_with('/') || member.ends_with(".DS_Store") ||
         (member.starts_with("__MACOSX/") && member.find("/._") != std::string_view::npos);
}

class NpzReader {
 public:
  explicit NpzReader(const std::string& path) : path_(path), archive_(open_npz(path)) {
    for (std::size_t index = 0; index < archive_.names().size(); ++index) {
      std::string_view name = archive_.names()[index];
      if (is_clutter(name)) continue;
      if (name.ends_with(npy_suffix)) {
        name.remove_suffix(npy_suffix.size());
      } else if (names_pytorch_pickle(name)) {
        refuse_pytorch_pickle(path);
      }
      if (!members_.emplace(name, index).second) {
        fail(path, "holds two arrays named {}", in_quotes(name));
      }
    }
  }

  Tensor read(const std::string& name) const {
    const auto member = members_.find(name);
    if (member == members_.end()) {
      fail(path_, "holds no array named {}; it has {}", in_quotes(name), listing());
    }
    return read_npy(*archive_.open(member->second, fmt::format("{}: {}", path_, in_quotes(name))));
  }

  TensorMap read_all() const {
    TensorMap tensors;
    for (const auto& [name, index] : members_) tensors.emplace(name, read(name));
    Origin{LayoutRecord::parse(archive_.comment())}.attach_to(tensors);
    return tensors;
  }

 private:
  std::string listing() const {
    constexpr std::size_t long_enough = 500;
    std::string text;
    for (const auto& [name, index] : members_) {
      if (text.size() > long_enough) return text + " and more";
      text.append(text.empty() ? "" : ", ").append(in_quotes(name));
    }
    return text.empty() ? "none" : text;
  }

  std::string path_;
  ZipReader archive_;
  std::map<std::string, std::size_t> members_;
};

}  // namespace
}  // namespace detail

void save_npz(const std::string& path, const TensorMap& tensors, const NpzOptions& options) {
  detail::check_savable(path, tensors);
  // The members point into these.
  std::deque<std::string> headers;
  std::vector<Tensor> on_host;
  std::vector<detail::ZipMember> members;
  for (const auto& [name, x] : tensors) {
    headers.push_back(detail::npy_header(x.spec()));
    on_host.push_back(detail::TensorAccess::transfer(x));
    members.push_back({name + ".npy", {headers.back(), detail::bytes_of(on_host.back())}});
  }
  detail::write_zip(path, members, options.compress, detail::layout_of(tensors).text());
}

TensorMap load_npz(const std::string& path) { return detail::NpzReader(path).read_all(); }

Tensor load_npz(const std::string& path, const std::string& name) {
  return detail::NpzReader(path).read(name);
}

}  // namespace spool
