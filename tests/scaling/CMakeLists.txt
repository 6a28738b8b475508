add_executable(scaling_estimate main.cpp estimate.cpp $<TARGET_OBJECTS:spool_objects>)
# Optimised, since its own time counts as serial.
spool_compile_options(scaling_estimate)
target_link_libraries(scaling_estimate PRIVATE spool_objects)
# Sends the kernels' calls of cpu::run_in_parallel to estimate.cpp.
target_link_options(scaling_estimate PRIVATE
  LINKER:--wrap=_ZN5spool3cpu15run_in_parallelEllNS_6detail11FunctionRefIFvllEEE)

add_test(NAME scaling_estimate COMMAND scaling_estimate 16 32 --eager)
set_tests_properties(scaling_estimate PROPERTIES
  PASS_REGULAR_EXPRESSION "\n +[1-9][0-9]+ [ .0-9]+ total\n.*on 32 cores is at most [0-9]")
