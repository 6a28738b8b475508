# GPUs simulated on the host, which need no toolkit. Objects, because they attach themselves.
set(devices ${PROJECT_SOURCE_DIR}/devices)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS
  simulator/*.cpp ${devices}/cuda/kernels/*.cpp ${devices}/portable/*.cpp)
add_library(gpu_simulator OBJECT ${sources})
spool_compile_options(gpu_simulator)
target_compile_definitions(gpu_simulator PRIVATE SPOOL_GPU_KERNELS)
set_target_properties(gpu_simulator PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
target_link_libraries(gpu_simulator PUBLIC case_runner test_support)

spool_add_test_folder(cuda_tests . EXCEPT module|programs|runtime|simulator gpu_simulator)

# A module that needs a libcudnn which the dynamic loader cannot find.
file(CONFIGURE OUTPUT empty.cpp CONTENT "")
add_library(cudnn_absent SHARED ${CMAKE_CURRENT_BINARY_DIR}/empty.cpp)
add_library(lacks_cudnn MODULE ${CMAKE_CURRENT_BINARY_DIR}/empty.cpp)
target_link_options(lacks_cudnn PRIVATE LINKER:--no-as-needed)
target_link_libraries(lacks_cudnn PRIVATE cudnn_absent)
set_target_properties(cudnn_absent lacks_cudnn PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR} SKIP_BUILD_RPATH ON)
add_dependencies(cuda_tests lacks_cudnn)

if(TARGET spool_cuda)
  # A test program holds Spool's objects, and the module must use those, not libspool's.
  target_link_options(test_support INTERFACE LINKER:--export-dynamic)
  spool_add_test_folder(cuda_module_tests module
    gpu_simulator spool_cuda_host nlohmann_json::nlohmann_json)
  # The benchmark's own code builds the workloads whose convolutions are planned.
  set(bench ${PROJECT_SOURCE_DIR}/bench)
  target_sources(cuda_module_tests PRIVATE
    ${bench}/op_workloads.cpp ${bench}/spec.cpp ${bench}/training_workloads.cpp)
  target_compile_definitions(cuda_module_tests PRIVATE SPOOL_GPU_KERNELS)
  add_dependencies(cuda_module_tests spool_cuda)

  # The module's host code without the CUDA runtime and cuBLAS, so that a call which the stand-in
  # lacks does not link.
  spool_add_test_folder(cuda_runtime_tests runtime gpu_simulator ${SPOOL_CUDNN_LIBRARY})
  target_sources(cuda_runtime_tests PRIVATE
    ${devices}/cuda/module.cpp $<TARGET_OBJECTS:spool_cuda_host>)
  target_compile_definitions(cuda_runtime_tests PRIVATE SPOOL_GPU_KERNELS)
  # The real cuDNN must not find the stand-in.
  set_target_properties(cuda_runtime_tests PROPERTIES CXX_VISIBILITY_PRESET hidden)
  target_include_directories(cuda_runtime_tests SYSTEM PRIVATE
    ${SPOOL_CUDNN_INCLUDE_DIR} ${SPOOL_CUBLAS_INCLUDE_DIR} ${CUDAToolkit_INCLUDE_DIRS})
  foreach(call IN ITEMS CreateDescriptor DestroyDescriptor SetAttribute GetAttribute Finalize)
    target_link_options(cuda_runtime_tests PRIVATE LINKER:--wrap=cudnnBackend${call})
  endforeach()
endif()

# The same programs on a real GPU. Without one, CTest reports these as skipped.
add_executable(with_gpu programs/with_gpu.cpp)
spool_test_options(with_gpu)
target_link_libraries(with_gpu PRIVATE spool::spool)

function(spool_add_gpu_test name program)
  add_test(NAME gpu_${name} COMMAND with_gpu $<TARGET_FILE:${program}> ${ARGN})
  set_tests_properties(gpu_${name} PROPERTIES SKIP_RETURN_CODE 77 LABELS gpu)
endfunction()

file(GLOB case_files CONFIGURE_DEPENDS ../../cases/*.jsonl)
spool_add_gpu_test(cases run_cases --device cuda ${case_files})
foreach(program IN ITEMS cuda_tests registry_tests autograd_tests ops_tests graph_tests nn_tests examples_tests)
  if(TARGET ${program})
    spool_add_gpu_test(${program} ${program})
  endif()
endforeach()

# And on the simulator.
foreach(program IN ITEMS registry_tests autograd_tests ops_tests graph_tests nn_tests)
  target_link_libraries(${program} PRIVATE gpu_simulator)
  add_test(NAME simulated_${program} COMMAND ${program} "--test-suite-exclude=full size")
  set_tests_properties(simulated_${program} PROPERTIES ENVIRONMENT SPOOL_TEST_DEVICE=cuda:1000)
endforeach()

if(TARGET spool_cuda AND SPOOL_SHARED AND SPOOL_INSTALL)
  add_test(NAME cuda_moved_prefix COMMAND ${CMAKE_COMMAND} -DBUILD=${PROJECT_BINARY_DIR}
    -DRUN_CASES=$<TARGET_FILE:run_cases> -DWITH_GPU=$<TARGET_FILE:with_gpu>
    -P ${CMAKE_CURRENT_SOURCE_DIR}/moved_prefix.cmake)
endif()
