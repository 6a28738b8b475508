// A cuDNN that lacks one of its libraries.
#include <dlfcn.h>

#include <filesystem>

#include "tests/devices/cuda/module/h100.h"
#include "tests/support/check.h"

namespace spool::testing {
namespace {

namespace fs = std::filesystem;

// The next test runs this one in processes of their own.
TEST_CASE("this cuDNN plans a common convolution") {
  CHECK(plan_conv(common_problem(kernels::ConvPass::forward), h100()).has_value());
}

TEST_CASE("without any one of its libraries, cuDNN plans or the error names that library") {
  Dl_info cudnn{};
  REQUIRE(dladdr(dlsym(RTLD_DEFAULT, "cudnnGetVersion"), &cudnn) != 0);
  std::vector<fs::path> files;
  for (const fs::path& file : fs::directory_iterator(fs::path(cudnn.dli_fname).parent_path())) {
    if (file.filename().string().starts_with("libcudnn")) files.push_back(fs::absolute(file));
  }
  const char* const inherited = std::getenv("LD_LIBRARY_PATH");

  int refusals = 0;
  for (const fs::path& library : files) {
    const std::string name = library.filename();
    if (!name.starts_with("libcudnn_") || !name.ends_with(".so.9")) continue;
    const TemporaryFolder folder;
    for (const fs::path& file : files) {
      // An empty file stops the loader, which would otherwise search on and find the real one.
      if (file.filename().string().starts_with(library.stem().string())) {
        write_file(folder / file.filename(), "");
      } else {
        fs::create_symlink(file, folder / file.filename());
      }
    }
    const std::string script =
        "LD_LIBRARY_PATH='" + folder.path() + ':' + (inherited ? inherited : "") + "' '" +
        build_path("bin/cuda_module_tests") + "' '--test-case=this cuDNN plans*' 2>&1";
    std::FILE* const child = popen(script.c_str(), "r");
    REQUIRE(child);
    std::string output;
    for (int letter = 0; (letter = std::fgetc(child)) != EOF;) output += static_cast<char>(letter);
    const bool planned = pclose(child) == 0;
    INFO(name, ": ", output);
    CHECK(output.find(planned ? " 1 passed" : "installation is broken: " + name) !=
          std::string::npos);
    refusals += !planned;
  }
  CHECK(refusals > 0);
}

TEST_CASE("a status that blames the installation is an error, and no mere refusal") {
  cuda::load_cudnn();
  for (const cudnnStatus_t status :
       {CUDNN_STATUS_NOT_SUPPORTED_INCOMPATIBLE_CUDA_DRIVER,
        CUDNN_STATUS_NOT_SUPPORTED_INCOMPATIBLE_CUDART, CUDNN_STATUS_NOT_SUPPORTED_ARCH_MISMATCH,
        CUDNN_STATUS_NOT_SUPPORTED_RUNTIME_PREREQUISITE_MISSING,
        CUDNN_STATUS_NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE,
        CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH}) {
    CHECK_REFUSED(cuda::is_supported(status, "a call"), cudnnGetErrorString(status),
                  "installation");
  }
  CHECK_FALSE(cuda::is_supported(CUDNN_STATUS_NOT_SUPPORTED_SHAPE, "a call"));
}

}  // namespace
}  // namespace spool::testing
