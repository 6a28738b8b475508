#pragma once

#include <spool/loader.h>

namespace SPOOL_API spool {

struct ImageFolderOptions {
  detail::NamedFields named = {};
  /// Another folder's `classes()`, so that labels agree even if this one lacks a class.
  std::vector<std::string> classes = {};
  /// Leaves out pictures that are neither JPEG nor PNG, are empty, or are in no class's subfolder.
  /// Otherwise the constructor refuses them.
  bool skip_unusable = false;
};

/// A data set of the pictures under a folder, which has a subfolder for each class. Classes and
/// files are sorted by the bytes of their names. Hidden files and desktops' clutter are passed
/// over.
class ImageFolder {
 public:
  explicit ImageFolder(const std::string& folder, const ImageFolderOptions& options = {});

  int64_t size() const { return std::ssize(paths_); }
  /// Loads the picture, as u8 [H,W,3]. The target is its label, as i64 [].
  Sample operator[](int64_t index) const;

  const std::vector<std::string>& classes() const& { return classes_; }
  std::vector<std::string> classes() const&& { return classes_; }
  std::string path(int64_t index) const;
  /// The number of its class.
  int64_t label(int64_t index) const;
  /// All of them, as i64 [size].
  Tensor labels() const { return tensor(labels_); }
  /// "path: why" for each file that was left out, but for hidden ones and clutter.
  std::vector<std::string> skipped() const { return skipped_; }

  /// The rest, and `fraction` of each class. A class of two or more pictures is in both.
  std::pair<ImageFolder, ImageFolder> split(double fraction, uint64_t seed = 0) const;

 private:
  ImageFolder() = default;
  int64_t checked(int64_t index) const;

  std::vector<std::string> classes_;
  std::vector<std::string> paths_;
  std::vector<int64_t> labels_;
  std::vector<std::string> skipped_;
};

}  // namespace spool
