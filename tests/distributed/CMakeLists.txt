# Every rank of a job runs these tests together.
file(GLOB sources CONFIGURE_DEPENDS ranks/*.cpp)
add_library(rank_cases OBJECT ${sources})
spool_test_options(rank_cases)
target_link_libraries(rank_cases PUBLIC spool_distributed_objects test_support)
add_executable(rank_tests)
target_link_libraries(rank_tests PRIVATE rank_cases spool_distributed_objects)
add_test(NAME rank_tests_alone COMMAND rank_tests)

execute_process(COMMAND ${MPIEXEC_EXECUTABLE} --version OUTPUT_VARIABLE launcher ERROR_QUIET)
if(NOT launcher MATCHES "Open MPI|OpenRTE")
  message(STATUS "Spool: no tests of several ranks, for want of Open MPI's mpirun")
  return()
endif()
set(mpirun ${PROJECT_BINARY_DIR}/bin/mpirun-local)
configure_file(mpirun-local.in ${mpirun} @ONLY)
add_test(NAME rank_tests_2 COMMAND ${mpirun} 2 shared-memory $<TARGET_FILE:rank_tests>)
add_test(NAME rank_tests_3 COMMAND ${mpirun} 3 shared-memory $<TARGET_FILE:rank_tests>)
add_test(NAME rank_tests_tcp COMMAND ${mpirun} 2 tcp $<TARGET_FILE:rank_tests>)

# On one real GPU, and on a simulated one for each rank.
add_test(NAME gpu_rank_tests COMMAND with_gpu ${mpirun} 1 shared-memory $<TARGET_FILE:rank_tests>)
set_tests_properties(gpu_rank_tests PROPERTIES SKIP_RETURN_CODE 77 LABELS gpu)
add_executable(simulated_rank_tests)
spool_test_options(simulated_rank_tests)
target_link_libraries(simulated_rank_tests
  PRIVATE rank_cases spool_distributed_objects gpu_simulator)
if(spool_with_nccl)
  target_sources(simulated_rank_tests PRIVATE nccl/simulated_nccl.cpp)
  target_include_directories(simulated_rank_tests SYSTEM
    PRIVATE ${SPOOL_NCCL_INCLUDE_DIR} ${CUDAToolkit_INCLUDE_DIRS})
endif()
add_test(NAME simulated_rank_tests COMMAND ${mpirun} 3 shared-memory
  $<TARGET_FILE:simulated_rank_tests> "--test-suite-exclude=full size")
set_tests_properties(simulated_rank_tests PROPERTIES
  LABELS distributed ENVIRONMENT SPOOL_TEST_DEVICE=cuda:1000)

# These start jobs, and watch them from outside.
spool_add_test_folder(distributed_tests . EXCEPT demo|nccl|ranks|failing_job|threaded_job)
target_sources(distributed_tests PRIVATE ../examples/process.cpp)
foreach(job IN ITEMS failing_job threaded_job)
  add_executable(${job} ${job}/main.cpp)
  spool_test_options(${job})
  target_link_libraries(${job} PRIVATE spool::distributed)
  add_dependencies(distributed_tests ${job})
endforeach()
target_link_libraries(threaded_job PRIVATE MPI::MPI_CXX Threads::Threads)
if(spool_with_nccl)
  add_dependencies(distributed_tests simulated_rank_tests)
  target_compile_definitions(distributed_tests PRIVATE SPOOL_WITH_NCCL)
endif()
if(SPOOL_BUILD_EXAMPLES)
  target_sources(distributed_tests PRIVATE demo/inception_test.cpp)
  add_dependencies(distributed_tests inception)
endif()

set_tests_properties(rank_tests_alone rank_tests_2 rank_tests_3 rank_tests_tcp distributed_tests
  PROPERTIES LABELS distributed)
