option(SPOOL_FUZZ "Link the file readers with libFuzzer, which needs clang" OFF)
if(NOT TARGET spool_data OR NOT TARGET spool_onnx)
  return()
endif()

# Every build compiles the harness, so that it keeps up with the library.
add_library(fuzz_harness OBJECT fuzz_readers.cpp readers.cpp data_readers.cpp onnx_reader.cpp
  portable_backend.cpp)
spool_test_options(fuzz_harness)
target_compile_features(fuzz_harness PRIVATE cxx_std_20)
set(include_dirs ${spool_include_dirs} ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/data/include
  ${PROJECT_SOURCE_DIR}/onnx/include)
target_include_directories(fuzz_harness PRIVATE ${include_dirs})
target_link_libraries(fuzz_harness PRIVATE fmt::fmt)
if(NOT SPOOL_FUZZ)
  return()
endif()

# The library again, without the tuned kernels: no reader needs them, and they are slow to compile.
add_executable(fuzz_readers $<TARGET_OBJECTS:fuzz_harness>
  ${PROJECT_SOURCE_DIR}/devices/cpu/parallel.cpp)
foreach(folder IN LISTS spool_modules ITEMS data onnx devices/portable)
  spool_sources_of(${folder} sources)
  target_sources(fuzz_readers PRIVATE ${sources})
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${folder})
endforeach()
set_target_properties(fuzz_readers PROPERTIES UNITY_BUILD_MODE GROUP)
target_compile_features(fuzz_readers PRIVATE cxx_std_20)
target_include_directories(fuzz_readers PRIVATE ${include_dirs})
target_include_directories(fuzz_readers SYSTEM
  PRIVATE ${spool_header_only_dirs} ${SPOOL_FAST_FLOAT_INCLUDE_DIR})
# So that a small input has many pieces.
target_compile_definitions(fuzz_readers PRIVATE SPOOL_CSV_PIECE_BYTES=64 ONNX_ML=1 ONNX_NAMESPACE=onnx)
target_link_libraries(fuzz_readers
  PRIVATE ${spool_private_libraries} ${spool_data_libraries} ${spool_onnx_libraries}
  Eigen3::Eigen nlohmann_json::nlohmann_json)
target_compile_options(fuzz_readers PRIVATE -fsanitize=fuzzer)
target_link_options(fuzz_readers PRIVATE -fsanitize=fuzzer)
