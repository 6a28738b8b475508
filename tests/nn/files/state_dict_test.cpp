#include "tests/nn/fixtures.h"

namespace spool::testing {
namespace {

/// The model of record_state_dict.py.
struct TorchTwin {
  ParameterStore store = new_store();
  Scope scope = store.root();
  int64_t classes = 2;
  Conv line{scope / "line", 3, 3, {.window = 3, .layout = "NWC"}};
  Sequential plane{Conv(scope / "plane" / 0, 4, 6, {.window = {2, 3}, .groups = 2}),
                   BatchNorm(scope / "plane" / 1, 6), Dropout(scope / "plane" / 2),
                   ConvTranspose(scope / "plane" / 3, 6, 4,
                                 {.window = {3, 2}, .strides = 2, .groups = 2, .bias = false}),
                   GroupNorm(scope / "plane" / 4, 2, 4)};
  Conv volume{scope / "volume", 2, 2, {.window = 2, .layout = "NDHWC"}};
  Sequential text{Embedding(scope / "text" / 0, 4, 4), Linear(scope / "text" / 1, 4, 4),
                  LayerNorm(scope / "text" / 2, 4), Linear(scope / "head", 4, classes)};
};

std::string torch_file() { return source_path("tests/nn/files/state_dict.safetensors"); }

/// The values of a new TorchTwin that has loaded `tensors`.
TensorMap twin_after_loading(const TensorMap& tensors) {
  const TemporaryFolder folder;
  save_safetensors(folder / "model", tensors);
  TorchTwin twin;
  load_state_dict(folder / "model", twin.store);
  return twin.store.values();
}

TEST_CASE("state dict: with PyTorch's weights, every layer computes what PyTorch did") {
  TorchTwin twin;
  load_state_dict(torch_file(), twin.store);
  const TensorMap recorded =
      load_safetensors(source_path("tests/nn/files/state_dict_values.safetensors"));
  const Tolerance rounding{.rtol = 1e-5, .atol = 1e-5};
  for (const auto& part : std::map<std::string, Sequential>{{"line", Sequential{twin.line}},
                                                            {"plane", twin.plane},
                                                            {"volume", Sequential{twin.volume}},
                                                            {"text", twin.text}}) {
    INFO(part.first);
    const Tensor y = part.second(on_device(recorded.at(part.first + ".x")), Mode::eval);
    CHECK(is_close(y, recorded.at(part.first + ".y"), rounding));
  }
}

TEST_CASE("state dict: saving gives the bytes that PyTorch wrote") {
  TorchTwin twin;
  load_state_dict(torch_file(), twin.store);
  const TemporaryFolder folder;
  save_state_dict(folder / "model", twin.store);
  CHECK(read_file(folder / "model") == read_file(torch_file()));
  save_state_dict(folder / "model", twin.store, {{"epoch", "3"}});
  CHECK(load_safetensors_with_metadata(folder / "model").metadata ==
        Metadata{{"epoch", "3"}, {"format", "pt"}});
}

TEST_CASE("state dict: wrappers' prefixes and batch counters make no difference") {
  TensorMap clean = load_safetensors(torch_file());
  const TensorMap expected = twin_after_loading(clean);
  clean.at("plane.1.num_batches_tracked") = scalar<int64_t>(700);
  for (const char* prefix : {"module.", "_orig_mod.", "_orig_mod.module.", "module._orig_mod."}) {
    TensorMap wrapped;
    for (const auto& [name, x] : clean) wrapped[prefix + name] = x;
    CHECK(have_same_bits(twin_after_loading(wrapped), expected));
  }
  clean.erase("plane.1.num_batches_tracked");
  clean["line._orig_mod.bias"] = clean.at("line.bias");
  CHECK_REFUSED(twin_after_loading(clean), "'line.bias' twice");
  clean.erase("line.bias");
  CHECK(have_same_bits(twin_after_loading(clean), expected));
}

TEST_CASE("state dict: a model's own \"module\" keeps its name") {
  const TemporaryFolder folder;
  ParameterStore store = new_store();
  const Linear layer(store.root() / "module", 2, 1, {.bias = false});
  save_safetensors(folder / "model", {{"module.weight", tensor<float>({1, 2}, {1, 2})}});
  load_state_dict(folder / "model", store);
  CHECK(has_same_bits(layer.weight().value(), tensor<float>({1, 2}, {2, 1})));
}

TEST_CASE("state dict: any float is cast to the store's dtype") {
  for (const DType dtype : {DType::f16, DType::bf16, DType::f64}) {
    TensorMap tensors = load_safetensors(torch_file());
    tensors.at("head.bias") = cast(tensor<float>({0.5F, -3}), dtype);
    CHECK(has_same_bits(twin_after_loading(tensors).at("head.bias"), tensor<float>({0.5F, -3})));
  }
  TorchTwin wide{.store = new_store(0, DType::f64)};
  load_state_dict(torch_file(), wide.store);
  CHECK(has_same_bits(wide.store.at("head.bias").value(),
                      cast(load_safetensors(torch_file()).at("head.bias"), DType::f64)));
}

TEST_CASE("state dict: every mismatch is listed, and nothing is loaded") {
  TensorMap tensors = load_safetensors(torch_file());
  tensors.erase("line.bias");
  tensors["extra.num_batches_tracked"] = scalar<int64_t>(1);
  tensors.at("volume.bias") = tensor<int64_t>({1, 2});
  const TemporaryFolder folder;
  save_safetensors(folder / "model", tensors);
  TorchTwin twin{.classes = 3};
  const TensorMap before = twin.store.values();
  CHECK_REFUSED(load_state_dict(folder / "model", twin.store), folder / "model", "5 mismatches",
                "'line.bias' is missing", "'extra.num_batches_tracked' is unexpected",
                "'volume.bias' is i64[2]", "'head.weight' is f32[2,4] but should be f32[3,4]");
  CHECK(have_same_bits(twin.store.values(), before));
  CHECK_REFUSED(load_state_dict(source_path("tests/io/fixtures/pickled.pt"), twin.store), "pickled",
                "save_file");
}

TEST_CASE("state dict: a skipped head keeps its values") {
  TorchTwin twin{.classes = 3};
  TensorMap expected = twin_after_loading(load_safetensors(torch_file()));
  for (const char* name : {"head.weight", "head.bias"})
    expected[name] = twin.store.at(name).value();
  load_state_dict(torch_file(), twin.store, {.skip = {"head"}});
  CHECK(have_same_bits(twin.store.values(), expected));
  CHECK_REFUSED(load_state_dict(torch_file(), twin.store, {.skip = {"hea"}}), "skip 'hea'");
  CHECK_REFUSED(load_state_dict(torch_file(), twin.store, {.skip = {""}}), "skip ''");
}

TEST_CASE("state dict: a part of a file goes into a store, and a file into a part of one") {
  const TensorMap whole = twin_after_loading(load_safetensors(torch_file()));
  ParameterStore small = new_store();
  const Linear alone(small.root(), 4, 4);
  load_state_dict(torch_file(), small, {.from = "text.1"});
  CHECK(has_same_bits(alone.weight().value(), whole.at("text.1.weight")));

  ParameterStore large = new_store(1);
  const TorchTwin backbone{large, large.root() / "backbone", 3};
  const Linear beside(large.root() / "backbone2", 4, 4);
  TensorMap expected = large.values();
  for (const auto& [name, x] : whole) {
    if (is_floating(x.dtype()) && !name.starts_with("head")) expected.at("backbone." + name) = x;
  }
  load_state_dict(torch_file(), large, {.skip = {"head"}, .into = "backbone"});
  CHECK(have_same_bits(large.values(), expected));
  load_state_dict(torch_file(), large, {.from = "text.1.", .into = "backbone2."});
  CHECK(has_same_bits(beside.weight().value(), whole.at("text.1.weight")));

  const TensorMap before = large.values();
  CHECK_REFUSED(load_state_dict(torch_file(), large, {.from = "tex"}), "from 'tex'");
  CHECK_REFUSED(load_state_dict(torch_file(), large, {.into = "back"}), "under 'back'");
  CHECK_REFUSED(load_state_dict(torch_file(), large, {.from = "head", .into = "backbone2"}),
                "'backbone2.weight' is f32[2,4]");
  CHECK(have_same_bits(large.values(), before));
}

TEST_CASE("state dict: renames take the longest match at each end, once") {
  const TensorMap clean = load_safetensors(torch_file());
  const TemporaryFolder folder;
  TensorMap foreign;
  for (const auto& [name, x] : clean) {
    std::string other = name;
    if (name.starts_with("line.")) other = "volume" + name.substr(4);
    if (name.starts_with("volume.")) other = "line" + name.substr(6);
    if (name.starts_with("head.")) other = "line.fc" + name.substr(4);
    if (other.ends_with(".bias")) other.replace(other.size() - 4, 4, "beta");
    foreign["module.net._orig_mod." + other] = x;
  }
  foreign["module.step"] = scalar(1);
  save_safetensors(folder / "model", foreign);
  StateDictOptions options{
      .rename = {{"line", "volume"}, {"volume", "line"}, {"line.fc", "head"}, {".beta", ".bias"}}};
  for (const char* from : {"net", "module.net", "module.net._orig_mod"}) {
    TorchTwin twin;
    options.from = from;
    load_state_dict(folder / "model", twin.store, options);
    CHECK(have_same_bits(twin.store.values(), twin_after_loading(clean)));
  }

  TorchTwin twin;
  const auto load = [&](const std::string& old_part, const std::string& new_part) {
    load_state_dict(torch_file(), twin.store, {.rename = {{old_part, new_part}}});
  };
  CHECK_REFUSED(load("hea", "x"), "rename 'hea'", "no tensor");
  CHECK_REFUSED(load(".gamma", ".weight"), "rename '.gamma'");
  CHECK_REFUSED(load("head", "line"), "'line.bias' twice", "'head.bias'");
  CHECK(have_same_bits(twin.store.values(), TorchTwin().store.values()));
}

TEST_CASE("a store loads its own layout in part, renamed or cast, only when it is told to") {
  const TorchTwin source{.store = new_store(1, DType::f64)};
  const TensorMap values = source.store.values();
  TorchTwin twin{.classes = 3};
  const TensorMap before = twin.store.values();
  CHECK_REFUSED(twin.store.load(values, {.skip = {"head"}}), "'line.bias' is f64[3]");
  CHECK_REFUSED(twin.store.load(values, {.cast = true}), "'head.bias' is f32[2]");
  CHECK_REFUSED(twin.store.load(values, {.skip = {"hea"}, .cast = true}), "skip 'hea'");
  CHECK_REFUSED(twin.store.load({{"bias", Tensor()}}, {.into = "head", .cast = true}),
                "'head.bias' is missing");
  CHECK(have_same_bits(twin.store.values(), before));

  twin.store.load(values, {.skip = {"head"}, .cast = true});
  for (const auto& [name, x] : twin.store.values()) {
    CHECK(has_same_bits(x, cast((name.starts_with("head") ? before : values).at(name), x.dtype())));
  }
  ParameterStore other = new_store(0, DType::f64);
  const Linear square(other.root() / "square", 4, 4);
  other.load(values, {.skip = {"0", "2"}, .from = "text", .rename = {{"1", "square"}}});
  CHECK(has_same_bits(square.weight().value(), values.at("text.1.weight")));
}

TEST_CASE("a load that would overflow, or skip everything, is refused") {
  ParameterStore store = new_store();
  const Parameter w = store.root().parameter("w", 2, Init::constant(1));
  CHECK_REFUSED(store.load({{"w", tensor({1.0, 1e300})}}, {.cast = true}), "'w'",
                "too large for f32");
  CHECK_REFUSED(store.load(store.values(), {.skip = {"w"}}), "skip", "no tensor");
  const auto [parameter, role, trainable, frozen] = store.entries().front();
  CHECK(has_values(parameter.value(), {1, 1}));
  store.load({{"w", tensor<double>({-INFINITY, 1e-300})}}, {.cast = true});
  CHECK(has_same_bits(w.value(), tensor<float>({-INFINITY, 0})));
}

/// No shape of it shows its layout.
ParameterStore square_model(uint64_t seed) {
  const ParameterStore store = new_store(seed);
  const Scope scope = store.root();
  const Sequential net{Conv(scope / "conv", 3, 3, {.window = 3}), BatchNorm(scope / "norm", 3),
                       ConvTranspose(scope / "up", 3, 3, {.window = 3}), Linear(scope / "fc", 3, 3),
                       Embedding(scope / "table", 3, 3)};
  return store;
}

TensorMap after_load_state_dict(const std::string& path, ParameterStore store = square_model(9)) {
  load_state_dict(path, store);
  return store.values();
}

TensorMap after_store_load(const TensorMap& tensors, ParameterStore store = square_model(9)) {
  store.load(tensors);
  return store.values();
}

TEST_CASE("layout: either loader reads either saver's file, also after it has been copied") {
  const TemporaryFolder folder;
  const ParameterStore model = square_model(1);
  save_safetensors(folder / "spool", model.values());
  save_state_dict(folder / "pytorch", model);
  save_state_dict(folder / "other format", model, {{"format", "mine"}});
  save_safetensors(folder / "stale format", model.values(), {{"format", "pt"}});
  for (const char* name : {"spool", "pytorch", "other format", "stale format"}) {
    const auto [tensors, metadata] = load_safetensors_with_metadata(folder / name);
    save_safetensors(folder / "bare copy", tensors);
    save_safetensors(folder / "whole copy", tensors, metadata);
    CHECK(read_file(folder / "whole copy") == read_file(folder / name));
    save_npz(folder / "npz", tensors);
    save_safetensors(folder / "through npz", load_npz(folder / "npz"));
    for (const char* copy : {name, "bare copy", "through npz"}) {
      INFO(std::string(name), ", ", std::string(copy));
      CHECK(have_same_bits(after_load_state_dict(folder / copy), model.values()));
      CHECK(have_same_bits(after_store_load(load_safetensors(folder / copy)), model.values()));
    }
  }
}

TEST_CASE("layout: a model with random state and PyTorch's own file pass either loader") {
  const TemporaryFolder folder;
  const TensorMap expected = after_load_state_dict(torch_file(), TorchTwin().store);
  CHECK(have_same_bits(after_store_load(load_safetensors(torch_file()), TorchTwin().store),
                       expected));
  const TorchTwin other{.store = new_store(5)};
  save_safetensors(folder / "model", other.store.values());
  CHECK(have_same_bits(after_load_state_dict(folder / "model", TorchTwin().store),
                       other.store.values()));
}

TEST_CASE("layout: each weight takes its own into any map") {
  const TemporaryFolder folder;
  const ParameterStore model = square_model(1);
  save_state_dict(folder / "model", model);
  const std::map<std::string, Tensor> file = load_safetensors(folder / "model");
  CHECK(have_same_bits(after_store_load(file), model.values()));
  TensorMap mixed = model.values();
  mixed["fc.weight"] = file.at("fc.weight");
  CHECK(have_same_bits(after_store_load(mixed), model.values()));

  TensorMap by_hand;
  for (const auto& entry : model.entries())
    by_hand[entry.parameter.name()] = entry.parameter.value();
  save_safetensors(folder / "model", by_hand);
  CHECK(have_same_bits(after_load_state_dict(folder / "model"), model.values()));
}

TEST_CASE("layout: a file with no record is in the layout of its loader") {
  const TemporaryFolder folder;
  const ParameterStore model = square_model(1);
  const auto strip = [&] {
    TensorMap bare;
    for (const auto& [name, x] : load_safetensors(folder / "model")) bare[name] = detach(x);
    save_safetensors(folder / "model", bare);
  };
  save_state_dict(folder / "model", model);
  strip();
  save_safetensors(folder / "model", load_safetensors(folder / "model"));
  CHECK(have_same_bits(after_load_state_dict(folder / "model"), model.values()));
  save_safetensors(folder / "model", model.values());
  strip();
  CHECK(have_same_bits(after_store_load(load_safetensors(folder / "model")), model.values()));
}

TEST_CASE("layout: edited weights go to the other loader only if a shape shows their layout") {
  const TemporaryFolder folder;
  const ParameterStore model = square_model(1);
  save_state_dict(folder / "model", model);
  TensorMap tensors = load_safetensors(folder / "model");
  tensors["fc.bias"] = tensors["fc.bias"] * 1;
  CHECK(have_same_bits(after_store_load(tensors), model.values()));
  tensors["fc.weight"] = tensors["fc.weight"] * 1;
  CHECK_REFUSED(after_store_load(tensors), "edited", "spool_layout");
  save_safetensors(folder / "model", tensors);
  CHECK(have_same_bits(after_load_state_dict(folder / "model"), model.values()));
  CHECK_REFUSED(after_store_load(load_safetensors(folder / "model")), "edited");
  save_safetensors(folder / "model", tensors, {{"spool_layout", "pytorch"}});
  CHECK(have_same_bits(after_store_load(load_safetensors(folder / "model")), model.values()));

  const auto oblong_model = [](uint64_t seed) {
    const ParameterStore store = new_store(seed);
    const Sequential net{Linear(store.root() / 0, 2, 3), Linear(store.root() / 1, 3, 3)};
    return store;
  };
  save_state_dict(folder / "model", oblong_model(1));
  TensorMap scaled = load_safetensors(folder / "model");
  TensorMap converted = scaled;
  for (const char* name : {"0.weight", "1.weight"}) {
    scaled[name] = scaled[name] * 1;
    converted[name] = transpose(converted[name], {1, 0});
  }
  CHECK(have_same_bits(after_store_load(scaled, oblong_model(2)), oblong_model(1).values()));
  CHECK(have_same_bits(after_store_load(converted, oblong_model(2)), oblong_model(1).values()));
}

TEST_CASE("state dict: a checkpoint is named for what it is") {
  const TemporaryFolder folder;
  save_checkpoint(folder / "run", square_model(1));
  CHECK_REFUSED(after_load_state_dict(folder / "run"), "is a checkpoint", "load_checkpoint");
}

TEST_CASE("state dict: a role that does not fit its entry is refused") {
  const ParameterStore store = new_store();
  store.root().parameter("w", 3, Init::constant(0), {.role = Role::linear_weight});
  const TemporaryFolder folder;
  CHECK_REFUSED(save_state_dict(folder / "model", store), "w: ", "two dims", "[3]");
}

}  // namespace
}  // namespace spool::testing
