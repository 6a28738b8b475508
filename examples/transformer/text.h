// Text as the numbers of its characters.
#pragma once

#include <spool/tensor.h>

#include <algorithm>
#include <clocale>
#include <cstring>
#include <cwchar>
#include <filesystem>
#include <fstream>
#include <set>
#include <sstream>

namespace transformer {

/// Needs a UTF-8 locale. `source` is named in errors.
inline std::wstring decode(const std::string& bytes, const std::string& source) {
  std::wstring text(bytes.size() + 1, 0);
  const char* stop = bytes.c_str();
  std::mbstate_t state{};
  text.resize(std::min(std::mbsrtowcs(text.data(), &stop, text.size(), &state), text.size()));
  // A NUL ends the decoding with no error.
  const std::size_t valid = stop ? stop - bytes.data() : std::strlen(bytes.c_str());
  if (valid < bytes.size()) {
    const auto line = 1 + std::ranges::count(std::string_view(bytes).substr(0, valid), '\n');
    const char* fault = stop ? " is not UTF-8" : " has a NUL byte, as UTF-16 and binary files do";
    throw spool::Error(source, "line " + std::to_string(line) + fault + "; save it as UTF-8 text");
  }
  return text;
}

/// Without a byte-order mark, and with every line ending as '\n'.
inline std::wstring read_text(const std::string& path) {
  if (std::filesystem::is_directory(path)) throw spool::Error(path, "it is a folder, not a file");
  const std::ifstream file(path, std::ios::binary);
  if (!file) throw spool::Error(path, std::strerror(errno));
  std::ostringstream bytes;
  bytes << file.rdbuf();
  std::wstring text;
  wchar_t before = 0;
  for (const wchar_t c : decode(bytes.str(), path)) {
    if (c != L'\uFEFF' && !(before == L'\r' && c == L'\n')) text += c == L'\r' ? L'\n' : c;
    before = c;
  }
  if (text.empty()) throw spool::Error(path, "it is empty");
  return text;
}

/// The characters that `text` uses, in order. A character's token is its place here.
inline std::wstring alphabet_of(const std::wstring& text) {
  const std::set<wchar_t> used(text.begin(), text.end());
  return {used.begin(), used.end()};
}

inline spool::Tensor tokens_of(const std::wstring& text, const std::wstring& alphabet) {
  std::vector<int32_t> tokens;
  for (const wchar_t c : text) {
    tokens.push_back(
        static_cast<int32_t>(std::ranges::lower_bound(alphabet, c) - alphabet.begin()));
  }
  return spool::tensor(tokens);
}

}  // namespace transformer
