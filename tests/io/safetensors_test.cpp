#include <cmath>

#include "tests/io/samples.h"

namespace spool::testing {
namespace {

std::string safetensors_bytes(const std::string& json, const std::string& data = "") {
  return little_endian(json.size(), 8) + json + data;
}

std::string json_entry(const std::string& name, const std::string& dtype, const std::string& shape,
                       const std::string& offsets) {
  return '"' + name + R"(":{"dtype":")" + dtype + R"(","shape":)" + shape + R"(,"data_offsets":)" +
         offsets + '}';
}

TEST_CASE("safetensors: Python's file loads, and Spool writes the same bytes") {
  const Metadata metadata = {{"note", "a \"quote\", a \\, a\ttab and é"}};
  const SafetensorsContents loaded = load_safetensors_with_metadata(fixture("samples.safetensors"));
  check_same_tensors(loaded.tensors, samples());
  CHECK(loaded.metadata == metadata);

  const TemporaryFile file;
  save_safetensors(file.path, samples(), metadata);
  CHECK(read_file(file.path) == read_file(fixture("samples.safetensors")));
  save_safetensors(file.path, {});
  CHECK(load_safetensors(file.path).empty());
}

TEST_CASE("safetensors: integer types that Spool lacks are widened") {
  const std::initializer_list<int32_t> small = {1, 0, 3, 4, 100, 128};
  const Tensor wide = tensor<int64_t>({1, 0, 3, 4, 100, 128}, {2, 3});
  check_same_tensors(load_safetensors(fixture("widened.safetensors")),
                     {{"i1", sample(DType::i32)},
                      {"i2", sample(DType::i32)},
                      {"u2", tensor(small, {2, 3})},
                      {"u4", wide},
                      {"u8", wide}});
}

TEST_CASE("safetensors: 16-bit floats have the right values") {
  const TemporaryFile file;
  const std::string json = '{' + json_entry("b", "BF16", "[3]", "[0,6]") + ',' +
                           json_entry("h", "F16", "[4]", "[6,14]") + '}';
  const std::string data =
      little_endian(0x7F80'C120'3FC0, 6) + little_endian(0xFC00'7BFF'0001'3E00, 8);
  const TensorMap loaded = load_safetensors(file.holding(safetensors_bytes(json, data)));
  CHECK(loaded.at("b").to_vector<double>() == std::vector<double>{1.5, -10, INFINITY});
  CHECK(loaded.at("h").to_vector<double>() == std::vector<double>{1.5, 0x1p-24, 65504, -INFINITY});
}

TEST_CASE("safetensors: other writers' headers load") {
  const TemporaryFile file;
  const std::string json = R"({ "b": {"data_offsets": [1, 5], "shape": [], "dtype": "I32",
                                      "extra": {"shape": [[-1.5], null]}},
                                "__metadata__": null,
                                "\u00e9": {"dtype": "BOOL", "shape": [1], "data_offsets": [0, 1]} })";
  const std::string data = "\x02" + little_endian(9, 4);
  check_same_tensors(load_safetensors(file.holding(safetensors_bytes(json, data))),
                     {{"é", tensor<bool>({true})}, {"b", scalar<int32_t>(9)}});
}

TEST_CASE("safetensors: an inconsistent header is refused") {
  const TemporaryFile file;
  const auto load = [&](const std::string& items) {
    return load_safetensors(file.holding(safetensors_bytes('{' + items + '}', "1234")));
  };
  const std::string good = json_entry("a", "U8", "[4]", "[0,4]");
  CHECK(load(good).size() == 1);
  CHECK_REFUSED(load(good + ',' + good), file.path, "'a' twice");
  CHECK_REFUSED(load(good + ',' + json_entry("b", "U8", "[2]", "[2,4]")), "'b' begins at 2");
  CHECK_REFUSED(load(json_entry("a", "U8", "[2]", "[2,4]")), "'a' begins at 2", "ends at 0");
  CHECK_REFUSED(load(json_entry("a", "U8", "[2]", "[0,2]")), "2 bytes follow");
  CHECK_REFUSED(load(json_entry("a", "F32", "[4]", "[0,4]")), "F32[4] takes 16 bytes", "[0,4]");
  CHECK_REFUSED(load(json_entry("a", "U8", "[4]", "[4,0]")), "inconsistent");
  CHECK_REFUSED(load(json_entry("a", "U8", "[4]", "[0]")), "a begin and an end");
  CHECK_REFUSED(load(json_entry("a", "F8_E4M3", "[4]", "[0,4]")), "'F8_E4M3' is not supported");
  for (const char* shape : {"[-4]", "[4.0]", "4", "[[4]]", "[\"4\"]", "{}", "null"}) {
    CHECK_REFUSED(load(json_entry("a", "U8", shape, "[0,4]")), "'shape' must be a list");
  }
  CHECK_REFUSED(load(json_entry("a", "U8", "[1,1,1,1,1,1,1,1,4]", "[0,4]")), "more than 8 dims");
  CHECK_REFUSED(load(json_entry("a", "U8", "[4294967296,4294967296]", "[0,0]")), "too large");
  CHECK_REFUSED(load(json_entry("a", "U8", "[1000000000000]", "[0,1000000000000]")), "truncated");
  CHECK_REFUSED(load(R"("a":{"dtype":"U8","shape":[4]})"), "lacks 'data_offsets'");
  CHECK_REFUSED(load(R"("a":[])"), "must be a JSON object");
  CHECK_REFUSED(load(R"("__metadata__":{"step":3})"), "'step' must be a string");
  CHECK_REFUSED(load(R"("a":{"extra":)" + std::string(100000, '[')), "nested");
  CHECK_REFUSED(load(good + ','), "JSON is invalid");
  CHECK_REFUSED(load(R"("a":{"extra":1,"extra":1})"), "has 'extra' twice");
  CHECK_REFUSED(load(R"("__metadata__":{"k":"v","k":"w"})"), "has 'k' twice");
  CHECK_REFUSED(load(R"("a":{"dtype":["U8"]})"), "'dtype' must be a string");
  CHECK_REFUSED(load(R"("a":{"extra":1e999})"), file.path, "JSON is invalid");
  CHECK_REFUSED(load_safetensors(file.holding(little_endian(200'000'000, 8) + "{}")), "limit");
}

TEST_CASE("safetensors: what the format cannot hold is refused") {
  const TemporaryFile file;
  const Tensor x = scalar(1.0F);
  CHECK_REFUSED(save_safetensors(file.path, {{"__metadata__", x}}), file.path, "rename");
  CHECK_REFUSED(save_safetensors(file.path, {{"\xff", x}}), "UTF-8");
  CHECK_REFUSED(save_safetensors(file.path, {}, {{"key", "\xff"}}), "UTF-8");
  CHECK_REFUSED(save_safetensors(file.path, {{"a", Tensor()}}), "'a' is undefined");
}

}  // namespace
}  // namespace spool::testing
