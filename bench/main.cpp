#include <spool/runtime.h>

#include <CLI/CLI.hpp>
#include <iostream>

#include "bench/ceilings.h"
#include "bench/report.h"

int main(int argc, char** argv) {
  bench::Settings settings;
  settings.workloads = SPOOL_WORKLOADS;
  int threads = 0;
  bool avx2 = false;
  std::string precision = "f32";

  CLI::App app("Times workloads: each op with its gradients, training steps and inference.");
  app.add_option("NAME", settings.names, "Workloads to run; all of them unless given");
  app.add_option("--workloads", settings.workloads, "A JSON file like bench/workloads.json");
  app.add_option("--device", settings.device, "cpu, cuda or cuda:N");
  app.add_option("--threads", threads, "CPU threads; every core unless given");
  app.add_option("--precision", precision, "What products may round their operands to")
      ->check(CLI::IsMember({"f32", "bf16"}));
  app.add_option("--seconds", settings.seconds, "How long to repeat each workload")
      ->check(CLI::Range(0.0, 3600.0));
  app.add_flag("--eager", settings.eager, "Compile no workload");
  app.add_flag("--avx2", avx2, "Use nothing wider than AVX2");
  auto* json = app.add_flag("--json", settings.json, "Print one object: name to median ms");
  auto* profile = app.add_flag("--profile", settings.profile, "Print each op's share of the time")
                      ->excludes(json);
  app.add_option("--dump", settings.dump, "Save one workload's inputs and results as safetensors")
      ->excludes(json, profile);
  CLI11_PARSE(app, argc, argv);

  try {
    if (avx2) bench::hold_to_avx2();
    if (precision == "bf16") settings.precision = spool::Precision::bf16;
    spool::set_num_threads(threads);
    bench::report(settings);
  } catch (const spool::Error& error) {
    std::cerr << "spool_bench: " << error.what() << '\n';
    return 1;
  }
}
