#include <spool/spool.h>

#include "tests/support/check.h"
#include "tests/support/paths.h"

namespace spool::testing {

TEST_CASE("a run resumes in the other precision only with allow_new_settings") {
  const TemporaryFolder folder;
  const std::string path = folder / "run.safetensors";
  ParameterStore exact;
  ParameterStore rounding({.precision = Precision::bf16});
  exact.root().parameter("w", {2}, Init::constant(1));
  rounding.root().parameter("w", {2}, Init::constant(2));
  const CheckpointOptions run{.optimizers = {Adam()}};

  save_checkpoint(path, rounding, run);
  load_checkpoint(path, rounding, run);
  CHECK_REFUSED(load_checkpoint(path, exact, run), "precision was bf16", "now f32");
  CHECK(has_values(exact.at("w").value(), {1, 1}));

  SUBCASE("when allowed") {
    load_checkpoint(path, exact, {.optimizers = {Adam()}, .allow_new_settings = true});
  }
  SUBCASE("the store alone resumes nothing") { load_checkpoint(path, exact); }
  SUBCASE("a file without the setting is f32") {
    SafetensorsContents file = load_safetensors_with_metadata(path);
    REQUIRE(file.metadata.erase("precision") == 1);
    save_safetensors(path, file.tensors, file.metadata);
    CHECK_REFUSED(load_checkpoint(path, rounding, run), "precision was f32", "now bf16");
    load_checkpoint(path, exact, run);
  }
  CHECK(has_values(exact.at("w").value(), {2, 2}));
}

}  // namespace spool::testing
