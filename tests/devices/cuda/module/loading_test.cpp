#include <dlfcn.h>
#include <spool/runtime.h>

#include "devices/gpu_loader.h"
#include "tests/support/check.h"

namespace spool::testing {
namespace {

TEST_CASE("the module is found and loads, and only a driver or a GPU can then be missing") {
  const DeviceStatus status = device_status(Device::cuda());
  INFO(status.description);
  CHECK(status.available == (gpu_count() > 0));
  if (status.available) {
    CHECK(status.description.find("cuDNN") != std::string::npos);
  } else {
    CHECK(status.description.find("driver") != std::string::npos);
    CHECK_REFUSED(zeros({1}, {.device = Device::cuda()}), "cuda:0", status.description);
  }
}

// Otherwise the module would follow the settings of a second copy of Spool.
TEST_CASE("a test program exports its own Spool to the module") {
  CHECK(dlsym(RTLD_DEFAULT, "_ZN5spool7kernels8settingsEv") ==
        reinterpret_cast<void*>(&kernels::settings));
}

}  // namespace
}  // namespace spool::testing
