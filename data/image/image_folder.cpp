#include <spool/image.h>
#include <spool/image_folder.h>
#include <spool/random.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <set>

#include "data/image/codecs.h"
#include "data/names.h"
#include "devices/cpu/parallel.h"
#include "io/disk/input.h"

namespace spool {
namespace detail {
namespace {

namespace fs = std::filesystem;

bool is_clutter(const std::string& name) {
  static const auto& clutter = *new std::set<std::string>{
      "thumbs.db", "ehthumbs.db", "desktop.ini",  "__macosx",
      "@eadir",    "icon\n",      "$recycle.bin", "system volume information",
      "lost+found"};
  return name.starts_with('.') || clutter.contains(caseless(name));
}

bool has_picture_name(const fs::path& path) {
  constexpr std::string_view extensions =
      ".jpg .jpeg .jpe .jfif .png .gif .bmp .webp .heic .heif .avif .tif .tiff .jxl .jp2 .psd .svg "
      ".tga .ppm .pgm .pbm .pnm .exr .hdr .ico .dcm .dng .cr2 .cr3 .nef .arw .orf .raf .rw2 ";
  const std::string extension = caseless(path.extension().string());
  return !extension.empty() && extensions.find(extension + ' ') != std::string_view::npos;
}

/// By their names as every system spells them.
std::multimap<std::string, fs::directory_entry> visible_entries(const fs::path& folder) {
  std::set<fs::directory_entry> sorted(fs::directory_iterator(folder), {});
  std::multimap<std::string, fs::directory_entry> entries;
  for (const fs::directory_entry& entry : sorted) {
    const std::string name = entry.path().filename();
    if (!is_clutter(name)) entries.emplace(composed(name), entry);
  }
  return entries;
}

struct FoundFile {
  std::string path;
  int64_t label;  ///< Negative outside every class.
  bool is_picture = false;
  std::string problem = {};  ///< Why a picture cannot be used.
};

/// `above` has the folders on the way here, since a link may lead back to one.
void find_files(const fs::directory_entry& entry, int64_t label, std::set<fs::path> above,
                std::vector<FoundFile>& files) {
  if (!entry.is_directory()) return files.push_back({entry.path(), label});
  if (!above.insert(fs::canonical(entry)).second) {
    fail(entry.path().string(), "is a link to a folder that holds it");
  }
  for (const auto& [name, inner] : visible_entries(entry)) find_files(inner, label, above, files);
}

/// The content decides, so that a WebP named .jpg is found now and not an hour into training.
void examine(FoundFile& file) try {
  const std::string head = InputFile(file.path).head(16);
  const std::string_view format = picture_format(head);
  file.is_picture = !format.empty() || has_picture_name(file.path);
  if (format != "JPEG" && format != "PNG") {
    const std::string_view kind = head.empty()     ? "empty"
                                  : format.empty() ? "no JPEG or PNG"
                                                   : format;
    file.problem = fmt::format("{}: is {}", file.path, kind);
  } else if (file.label < 0) {
    file.problem = file.path + ": is in no class's subfolder";
  }
} catch (const Error& error) {
  file.is_picture = has_picture_name(file.path);
  file.problem = error.what();
}

/// With no `classes`, each subfolder is added to them.
std::vector<FoundFile> find_classes(const std::string& folder,
                                    std::vector<std::string>& classes) try {
  check_path(folder);
  const bool are_given = !classes.empty();
  std::map<std::string, int64_t> labels;
  for (const std::string& name : classes) {
    if (!labels.emplace(composed(name), labels.size()).second) {
      fail(folder, "the class {} is given twice", in_quotes(name));
    }
  }
  std::vector<FoundFile> files;
  for (const auto& [name, entry] : visible_entries(folder)) {
    if (entry.is_directory() && !labels.contains(name)) {
      if (are_given) {
        fail(entry.path().string(), "is none of the given classes, {}", list_in_quotes(classes));
      }
      labels.emplace(name, classes.size());
      classes.push_back(name);
    }
    // A class whose disk is not mounted would renumber those after it.
    if (!entry.exists()) fail(entry.path().string(), "is a link to nothing");
    find_files(entry, entry.is_directory() ? labels.at(name) : -1, {fs::canonical(folder)}, files);
  }
  if (classes.empty()) fail(folder, "needs a subfolder of pictures for each class, but has none");
  return files;
} catch (const fs::filesystem_error& error) {
  fail(error.path1().empty() ? folder : error.path1().string(), "cannot be listed: {}",
       error.code().message());
}

void refuse_unusable(const std::string& folder, const std::vector<FoundFile>& files) {
  constexpr int64_t most_listed = 10;
  int64_t count = 0;
  std::string list;
  for (const FoundFile& file : files) {
    if (file.is_picture && !file.problem.empty() && ++count <= most_listed) {
      list += "\n  " + file.problem;
    }
  }
  if (count == 0) return;
  fail(folder, "{} of its pictures cannot be used. Convert or move them, or set skip_unusable:{}{}",
       count, list, count > most_listed ? "\n  ..." : "");
}

}  // namespace
}  // namespace detail

ImageFolder::ImageFolder(const std::string& folder, const ImageFolderOptions& options)
    : classes_(options.classes) {
  std::vector<detail::FoundFile> files = detail::find_classes(folder, classes_);
  cpu::parallel_for(std::ssize(files), 16, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) detail::examine(files[i]);
  });
  if (!options.skip_unusable) detail::refuse_unusable(folder, files);
  for (detail::FoundFile& file : files) {
    if (!file.problem.empty()) {
      skipped_.push_back(std::move(file.problem));
      continue;
    }
    paths_.push_back(std::move(file.path));
    labels_.push_back(file.label);
  }
  for (int64_t label = 0; options.classes.empty() && label < std::ssize(classes_); ++label) {
    if (std::ranges::binary_search(labels_, label)) continue;
    detail::fail((detail::fs::path(folder) / classes_[label]).string(),
                 "holds no JPEG or PNG image; add some, or remove the folder");
  }
}

int64_t ImageFolder::checked(int64_t index) const {
  if (index < 0 || index >= size()) {
    detail::fail("ImageFolder", "index {} is not in [0, {})", index, size());
  }
  return index;
}

std::string ImageFolder::path(int64_t index) const { return paths_[checked(index)]; }

int64_t ImageFolder::label(int64_t index) const { return labels_[checked(index)]; }

Sample ImageFolder::operator[](int64_t index) const {
  return {load_image(path(index)), scalar(label(index))};
}

std::pair<ImageFolder, ImageFolder> ImageFolder::split(double fraction, uint64_t seed) const {
  if (!(fraction > 0 && fraction < 1)) {
    detail::fail("ImageFolder", "the fraction to split off is {}, but must be in (0, 1)", fraction);
  }
  std::vector<int64_t> to_take(classes_.size());
  for (const int64_t label : labels_) ++to_take[label];
  for (int64_t& count : to_take) {
    const int64_t share = std::llround(fraction * static_cast<double>(count));
    count = count < 2 ? 0 : std::clamp<int64_t>(share, 1, count - 1);
  }
  std::vector<bool> is_taken(size());
  for (const int64_t index : Generator(seed).permutation(size()).to_vector<int64_t>()) {
    is_taken[index] = to_take[labels_[index]]-- > 0;
  }

  std::pair parts{ImageFolder(), ImageFolder()};
  parts.first.classes_ = parts.second.classes_ = classes_;
  for (int64_t index = 0; index < size(); ++index) {
    ImageFolder& part = is_taken[index] ? parts.second : parts.first;
    part.paths_.push_back(paths_[index]);
    part.labels_.push_back(labels_[index]);
  }
  return parts;
}

}  // namespace spool
