find_package(CLI11 REQUIRED)

# Builds the sources of a folder into a program of the same name, against the public API only.
function(spool_add_example name)
  file(GLOB sources CONFIGURE_DEPENDS ${name}/*.cpp)
  add_executable(${name} ${sources})
  spool_compile_options(${name})
  target_link_libraries(${name} PRIVATE spool::spool ${ARGN})
endfunction()

# These check their own results.
foreach(name atrous curve_fit custom_op)
  spool_add_example(${name})
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES LABELS examples)
endforeach()
spool_add_example(inception_pooling CLI11::CLI11)
add_test(NAME inception_pooling COMMAND inception_pooling --batch 1 --repeats 1)
set_tests_properties(inception_pooling PROPERTIES LABELS examples)

spool_add_example(gan)
spool_add_example(inception CLI11::CLI11 $<TARGET_NAME_IF_EXISTS:spool::distributed>
  $<TARGET_NAME_IF_EXISTS:spool::onnx>)
target_compile_definitions(inception PRIVATE INCEPTION_WITH_MPI=$<TARGET_EXISTS:spool::distributed>
  INCEPTION_WITH_ONNX=$<TARGET_EXISTS:spool::onnx>)
spool_add_example(minimal)
spool_add_example(transformer CLI11::CLI11)

if(TARGET spool::data)
  spool_add_example(resnet18 CLI11::CLI11 spool::data)
  spool_add_example(tabular CLI11::CLI11 spool::data)
  if(TARGET spool::onnx)
    spool_add_example(fine_tune CLI11::CLI11 spool::data spool::onnx)
  endif()
endif()
