# What a release promises to keep working: see docs/compatibility.md. Add files here; edit none.
foreach(name signals unet oscillator checkpoint_v1 checkpoint_v2 checkpoint_v3 event_log_v1)
  add_executable(compatibility_${name} ${name}.cpp)
  spool_test_options(compatibility_${name})
  target_link_libraries(compatibility_${name} PRIVATE spool::spool)
  add_test(NAME compatibility_${name} COMMAND compatibility_${name} ${CMAKE_CURRENT_SOURCE_DIR})
endforeach()

add_test(NAME compatibility_unedited COMMAND sha256sum --check pinned.sha256
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
