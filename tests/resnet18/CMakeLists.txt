if(NOT TARGET resnet18)
  add_test(NAME resnet18_tests COMMAND ${CMAKE_COMMAND} -E echo "skipped: resnet18 was not built")
  set_tests_properties(resnet18_tests PROPERTIES SKIP_REGULAR_EXPRESSION skipped)
  return()
endif()

add_executable(resnet18_tests resnet18_test.cpp ${PROJECT_SOURCE_DIR}/tests/examples/process.cpp)
spool_test_options(resnet18_tests)
target_link_libraries(resnet18_tests PRIVATE test_support spool_data_objects)
add_dependencies(resnet18_tests resnet18)

add_test(NAME resnet18_tests COMMAND resnet18_tests --test-case-exclude=pretrained*)
# These need what scripts/fetch-resnet18 downloads.
add_test(NAME resnet18_pretrained COMMAND resnet18_tests --test-case=pretrained*)
set_tests_properties(resnet18_pretrained PROPERTIES SKIP_RETURN_CODE 77)
