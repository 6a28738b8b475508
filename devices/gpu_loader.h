// Finds the CUDA module when a GPU is first named, so that other programs never load its libraries.
#pragma once

#include <string>

#include "devices/gpu.h"

namespace spool::kernels {

/// Loads the CUDA module, and starts and checks the GPU, on first use. Throws to say what is
/// missing or which op is wrong.
Gpu& gpu_backend(int index);

/// Makes `gpu` the backend of its device for good. Tests add their simulator this way. One that is
/// not `trusted` is checked on first use, as a real one is.
void attach_gpu(Gpu& gpu, bool trusted = true);

/// Runs a few tiny kernels on a GPU that nobody has used yet. Describes the first result that is
/// not the CPU's, or returns an empty string. It leaves no trace in any statistics or PathLog.
std::string first_wrong_result(Gpu& gpu);

/// Loads the module at `path` for good, or throws to say which library it lacks.
const GpuModule& load_gpu_module(const std::string& path);

}  // namespace spool::kernels
