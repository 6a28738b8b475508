find_package(CLI11 REQUIRED)

add_executable(spool_bench main.cpp ceilings.cpp inference_workload.cpp op_workloads.cpp report.cpp
  spec.cpp timing.cpp training_workloads.cpp)
spool_compile_options(spool_bench)
target_include_directories(spool_bench PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(spool_bench
  PRIVATE spool::spool CLI11::CLI11 fmt::fmt hwy::hwy nlohmann_json::nlohmann_json Threads::Threads)
# It includes itself once for each instruction set.
set_source_files_properties(ceilings.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
  COMPILE_DEFINITIONS "${spool_simd_targets}")
set_source_files_properties(main.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
  COMPILE_OPTIONS -O0 COMPILE_DEFINITIONS "SPOOL_WORKLOADS=\"${CMAKE_CURRENT_SOURCE_DIR}/workloads.json\"")

if(TARGET spool::data)
  add_executable(loading_bench loading.cpp)
  spool_compile_options(loading_bench)
  target_compile_options(loading_bench PRIVATE -O0)  # Its time is spent in the library.
  target_link_libraries(loading_bench PRIVATE spool::data CLI11::CLI11)
endif()

if(TARGET spool::onnx)
  add_executable(imported_bench imported.cpp timing.cpp)
  spool_compile_options(imported_bench)
  target_compile_options(imported_bench PRIVATE -O0)
  target_include_directories(imported_bench PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(imported_bench PRIVATE spool::onnx CLI11::CLI11)
endif()

if(SPOOL_BUILD_TESTS)
  set(tiny --seconds 0 --json --workloads ${PROJECT_SOURCE_DIR}/tests/bench/tiny_workloads.json)
  add_test(NAME spool_bench COMMAND spool_bench ${tiny})
  add_test(NAME spool_bench_eager COMMAND spool_bench ${tiny} --eager max_pool mlp chain)
  add_test(NAME spool_bench_unknown_name COMMAND spool_bench conv_9x9)
  set_tests_properties(spool_bench spool_bench_eager PROPERTIES
    PASS_REGULAR_EXPRESSION "^\\{\"max_pool\":[0-9].*\"chain\":[0-9.e-]+\\}")
  set_tests_properties(spool_bench_unknown_name PROPERTIES
    PASS_REGULAR_EXPRESSION "no workload named conv_9x9")
endif()
