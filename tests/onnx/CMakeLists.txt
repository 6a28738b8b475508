# For its parser of ONNX's text format.
spool_find_library(onnx onnx/defs/parser.h)
spool_add_test_folder(onnx_tests . spool_onnx_objects spool::libonnx gpu_simulator)
if(TARGET fine_tune)
  target_sources(onnx_tests PRIVATE ${PROJECT_SOURCE_DIR}/tests/examples/process.cpp)
  add_dependencies(onnx_tests fine_tune inception)
else()
  set_source_files_properties(examples_test.cpp PROPERTIES HEADER_FILE_ONLY ON)
endif()

if(SPOOL_PYTHON)
  foreach(name node_tests random_nodes exports pytorch_files)
    add_test(NAME onnx_${name} COMMAND ${SPOOL_PYTHON} -B
      ${CMAKE_CURRENT_SOURCE_DIR}/python/${name}.py $<TARGET_FILE:onnx_tests>)
    set_tests_properties(onnx_${name} PROPERTIES SKIP_RETURN_CODE 77)
  endforeach()
endif()
