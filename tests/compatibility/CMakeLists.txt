# What a release promises to keep working: see docs/compatibility.md. Add files here; edit none.
foreach(name signals unet oscillator checkpoint_v1 checkpoint_v2 checkpoint_v3 event_log_v1)
  add_executable(compatibility_${name} ${name}.cpp)
  spool_test_options(compatibility_${name})
  target_link_libraries(compatibility_${name} PRIVATE spool::spool)
  add_test(NAME compatibility_${name} COMMAND compatibility_${name} ${CMAKE_CURRENT_SOURCE_DIR})
endforeach()

if(TARGET spool::onnx)
  add_executable(compatibility_onnx_v1 onnx_v1.cpp)
  spool_test_options(compatibility_onnx_v1)
  target_link_libraries(compatibility_onnx_v1 PRIVATE spool::onnx)
  add_test(NAME compatibility_onnx_v1 COMMAND compatibility_onnx_v1 ${CMAKE_CURRENT_SOURCE_DIR})
endif()

add_test(NAME compatibility_unedited COMMAND sha256sum --check pinned.sha256
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
