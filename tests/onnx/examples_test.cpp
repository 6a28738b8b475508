#include "tests/examples/workspace.h"
#include "tests/onnx/models.h"

namespace spool::testing {
namespace {

TEST_CASE("inception's ONNX file gives its test accuracy") {
  const Workspace space(32);
  const std::string flags = "--epochs 8 --batch-size 8 --save-onnx net.onnx";
  CHECK(space.train(flags).last_line() == "test accuracy 1.0000");
  const OnnxModel net = load_onnx(space.path("net.onnx"), ParameterStore().root());
  const Tensor images = unsqueeze(load_idx(space.path("data/t10k-images-idx3-ubyte")), -1);
  CHECK(has_values(argmax(net(images, Mode::eval), 1), {0, 1, 0, 1}));
  space.check_refused(flags, {"--save-onnx net.onnx", "it exists"});
  space.check_refused("--save-onnx a --save-weights a", {"the same file"});
}

TEST_CASE("fine_tune gives a classifier a head for the classes of a folder") {
  namespace fs = std::filesystem;
  const TemporaryFolder folder;
  for (const char* name : {"cats", "dogs"}) {
    fs::create_directories(folder / "pictures/" + name);
    fs::copy(source_path("tests/data/image/fixtures/progressive.jpg"), folder / "pictures/" + name);
  }
  const std::string command =
      "fine_tune '" + pytorch_file("convnet.new_whole") + "' pictures new.onnx";
  const Finished run = Process(command, folder.path()).wait();
  REQUIRE_MESSAGE(run.status == 0, run.output);
  CHECK(run.output.ends_with("cats\ndogs\n"));
  const ParameterStore store;
  load_onnx(pytorch_file("convnet.new_whole"), store.root() / "old");
  CHECK(load_onnx(folder / "new.onnx", store.root())(ones({5, 3, 8, 8}), Mode::eval).shape() ==
        Shape(5, 2));
  const Tensor change =
      store.at("body.stem.0.weight").value() - store.at("old.stem.0.weight").value();
  CHECK(max(abs(change)).item() > 0);
  CHECK(max(abs(change)).item() < 0.01);
  CHECK(Process(command, folder.path()).wait().status != 0);
}

}  // namespace
}  // namespace spool::testing
