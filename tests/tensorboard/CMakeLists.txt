add_executable(log_steps log_steps.cpp)
spool_test_options(log_steps)
target_link_libraries(log_steps PRIVATE spool::spool)

if(SPOOL_PYTHON)
  add_test(NAME tensorboard_reads COMMAND ${SPOOL_PYTHON}
    ${CMAKE_CURRENT_SOURCE_DIR}/read_live.py $<TARGET_FILE:log_steps>)
  set_tests_properties(tensorboard_reads PROPERTIES SKIP_RETURN_CODE 77)
endif()
