#include <fmt/format.h>
#include <spool/npy.h>

#include <algorithm>
#include <charconv>
#include <optional>

#include "core/tensor_access.h"
#include "io/disk/atomic_file.h"
#include "io/file_kind.h"
#include "io/npy_format.h"

namespace spool::detail {
namespace {

constexpr uint32_t longest_npy_header = 1 << 20;

/// Reads the subset of Python that NumPy writes for plain arrays. Nothing in it nests.
class NpyDictParser {
 public:
  NpyDictParser(std::string_view subject, std::string_view text) : subject_(subject), rest_(text) {}

  StoredArray parse() {
    expect("{");
    while (!accept("}")) {
      parse_item();
      if (!accept(",") && !rest_.starts_with('}')) refuse("',' or '}'");
    }
    skip_spaces();
    if (!rest_.empty()) refuse("its end");
    if (!descr_ || !fortran_order_ || !shape_) {
      fail(subject_, "the header lacks one of 'descr', 'fortran_order' and 'shape'");
    }
    return {&type_of(*descr_), *shape_, descr_->starts_with('>'), *fortran_order_};
  }

 private:
  void parse_item() {
    const std::string_view key = parse_string();
    expect(":");
    if (key == "descr" && !descr_) {
      if (accept("[")) {
        fail(subject_, "holds a structured array, which is not supported; save each field apart");
      }
      descr_ = parse_string();
    } else if (key == "fortran_order" && !fortran_order_) {
      fortran_order_ = accept("True");
      if (!*fortran_order_ && !accept("False")) refuse("True or False");
    } else if (key == "shape" && !shape_) {
      shape_ = parse_shape();
    } else {
      fail(subject_, "the header has the unknown or repeated key {}", in_quotes(key));
    }
  }

  std::string_view parse_string() {
    skip_spaces();
    const std::string_view quote = rest_.starts_with('"') ? "\"" : "'";
    expect(quote);
    const std::string_view text = rest_.substr(0, rest_.find(quote));
    rest_.remove_prefix(text.size());
    expect(quote);
    return text;
  }

  Shape parse_shape() {
    std::vector<uint64_t> dims;
    expect("(");
    while (!accept(")")) {
      const auto [end, error] =
          std::from_chars(rest_.data(), rest_.data() + rest_.size(), dims.emplace_back());
      if (error != std::errc()) refuse("a dim from 0 to 2^63");
      rest_.remove_prefix(end - rest_.data());
      accept("L");  // Python 2 marked long integers so.
      if (!accept(",") && !rest_.starts_with(')')) refuse("',' or ')'");
    }
    return checked_shape(subject_, dims);
  }

  const StoredType& type_of(std::string_view descr) const {
    const std::string_view name = descr.substr(descr.find_first_of("<>|=") == 0 ? 1 : 0);
    const auto type = std::ranges::find(stored_types(), name, &StoredType::numpy_name);
    if (type != stored_types().end()) return *type;
    if (name.starts_with('O')) {
      fail(subject_, "holds pickled Python objects, which only Python can read; save numbers");
    }
    fail(subject_,
         "dtype {} is not supported: Spool reads bools, integers and floats of up to 64 bits; "
         "convert the array with astype",
         in_quotes(descr));
  }

  void skip_spaces() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  }

  bool accept(std::string_view token) {
    skip_spaces();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) refuse(token);
  }

  [[noreturn]] void refuse(std::string_view expected) const {
    fail(subject_, "the header is damaged: expected {} at {}", expected,
         in_quotes(rest_.substr(0, 24)));
  }

  std::string_view subject_;
  std::string_view rest_;
  std::optional<std::string_view> descr_;
  std::optional<bool> fortran_order_;
  std::optional<Shape> shape_;
};

StoredArray read_npy_header(Input& input) {
  if (input.head(std::ssize(npy_magic)) != npy_magic) refuse_other_format(input, "an npy file");
  const std::string start = input.read_string(8, "the header");
  const int major = static_cast<uint8_t>(start[6]);
  const int minor = static_cast<uint8_t>(start[7]);
  if (major < 1 || major > 3 || minor != 0) {
    fail(input.name(), "npy version {}.{} is not supported; 1.0, 2.0 and 3.0 are", major, minor);
  }
  uint32_t length = 0;
  input.read(&length, major == 1 ? 2 : 4, "the header");
  if (length > longest_npy_header) {
    fail(input.name(), "the header claims {} bytes; the limit is {}", length, longest_npy_header);
  }
  const std::string dict = input.read_string(length, "the header");
  return NpyDictParser(input.name(), dict).parse();
}

}  // namespace

std::string npy_header(const TensorSpec& spec) {
  const StoredType& type = stored_type_of(spec.dtype);
  std::string dims;
  for (const int64_t dim : spec.shape) dims += fmt::format("{}{}", dims.empty() ? "" : ", ", dim);
  std::string dict = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                                 type.size == 1 ? '|' : '<', type.numpy_name, dims,
                                 spec.shape.rank() == 1 ? "," : "");
  std::string header = std::string(npy_magic) + '\x01' + '\0';
  // Spaces and a newline bring the elements to a multiple of 64 bytes.
  const std::size_t unpadded = header.size() + sizeof(uint16_t) + dict.size() + 1;
  dict.append(64 - unpadded % 64, ' ').push_back('\n');
  header.push_back(static_cast<char>(dict.size() % 256));
  header.push_back(static_cast<char>(dict.size() / 256));
  return header + dict;
}

Tensor read_npy(Input& input) {
  const StoredArray array = read_npy_header(input);
  Tensor x = read_array(input, array, fmt::format("an array of shape {}", array.shape));
  if (!input.at_end()) {
    fail(input.name(),
         "more bytes follow its array of shape {}; if several arrays were saved into one file, "
         "save them with numpy.savez instead",
         array.shape);
  }
  return x;
}

}  // namespace spool::detail

void spool::save_npy(const std::string& path, const Tensor& x) {
  if (!x.defined()) detail::fail(path, "cannot be written: the tensor is undefined");
  detail::AtomicFile file(path);
  file.write(detail::npy_header(x.spec()));
  file.write(detail::bytes_of(detail::TensorAccess::transfer(x)));
  file.commit();
}

spool::Tensor spool::load_npy(const std::string& path) {
  detail::InputFile file(path);
  return detail::read_npy(file);
}
